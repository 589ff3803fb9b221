package cache

import "iter"

// list is a doubly linked list. Unlike container/list, it uses links that are
// part of its items, so adding one allocates nothing.
type list[T any] struct{ first, last *link[T] }

type link[T any] struct {
	prev, next *link[T]
	item       *T // nil while the link is in no list
}

func (l *list[T]) push(k *link[T], item *T) {
	*k = link[T]{prev: l.last, item: item}
	if l.last == nil {
		l.first = k
	} else {
		l.last.next = k
	}
	l.last = k
}

// front returns the first item, or nil.
func (l *list[T]) front() *T {
	if l.first == nil {
		return nil
	}
	return l.first.item
}

// remove does nothing if k is in no list.
func (l *list[T]) remove(k *link[T]) {
	if k.item == nil {
		return
	}
	if k.prev == nil {
		l.first = k.next
	} else {
		k.prev.next = k.next
	}
	if k.next == nil {
		l.last = k.prev
	} else {
		k.next.prev = k.prev
	}
	*k = link[T]{}
}

// all yields the items in order. The one just yielded may be removed.
func (l *list[T]) all() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for k := l.first; k != nil; {
			item := k.item
			if k = k.next; !yield(item) {
				return
			}
		}
	}
}

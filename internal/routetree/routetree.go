// Package routetree matches requests to patterns of http.ServeMux.
//
// A ServeMux only checks the patterns. Its own matching redirects, allocates and takes
// two to five times as long, and one ServeMux cannot share the patterns of another.
package routetree

import (
	"cmp"
	"net/http"
)

// Tree maps patterns to values, with one level for each step. The zero Tree is empty,
// and a nil one can be read and extended. Once built, it is safe for concurrent use.
type Tree[V any] struct {
	children  map[string]*Tree[V] // by step
	base      *Tree[V]            // the tree that this one extends, which has the other children
	one, rest *Tree[V]            // the children for the wildcards, to spare each request their lookup

	// These are set if a pattern ends here.
	pattern *Pattern
	value   *V
}

// Extend returns a tree with the patterns of t. It shares them, and adding to it leaves t as it is.
func (t *Tree[V]) Extend() *Tree[V] {
	if t == nil {
		return new(Tree[V])
	}
	return &Tree[V]{base: t, one: t.one, rest: t.rest, pattern: t.pattern, value: t.value}
}

func (t *Tree[V]) child(step string) *Tree[V] {
	for ; t != nil; t = t.base {
		if child := t.children[step]; child != nil {
			return child
		}
	}
	return nil
}

// Put gives p a value, in place of any that it had. If p conflicts with another pattern, the
// tree also needs their overlap, or a request that matches both may get either value.
func (t *Tree[V]) Put(p Pattern, value *V) {
	for _, step := range p.steps {
		if t.children == nil {
			t.children = map[string]*Tree[V]{}
		}
		if t.children[step] == nil {
			t.children[step] = t.child(step).Extend()
			t.one, t.rest = t.child(anyOne), t.child(anyRest)
		}
		t = t.children[step]
	}
	t.pattern, t.value = &p, value
}

// allChildren yields the children of t by step, with those that it shares.
func (t *Tree[V]) allChildren(yield func(string, *Tree[V]) bool) {
	for layer := t; layer != nil; layer = layer.base {
		for step, child := range layer.children {
			if child == t.child(step) && !yield(step, child) {
				return
			}
		}
	}
}

// Match returns the value of the most specific pattern that matches req, or nil.
func (t *Tree[V]) Match(req *http.Request) *V {
	if t == nil {
		return nil // before the path is split, since most hosts have no routes
	}
	steps := append(make([]string, 0, 12), cmp.Or(req.Method, http.MethodGet))
	if req.URL.RawPath != "" { // a segment may hold an escaped slash
		return t.findMethod(split(steps, req.URL.EscapedPath(), true))
	}
	return t.findMethod(split(steps, req.URL.Path, false))
}

// Covering returns the value of the most specific pattern that matches all that p does, or nil.
func (t *Tree[V]) Covering(p Pattern) *V { return t.findMethod(p.steps) }

// findMethod tries the method itself, then GET for a HEAD, and then any method.
func (t *Tree[V]) findMethod(steps []string) *V {
	method, path := steps[0], steps[1:]
	value := t.child(method).find(path)
	if value == nil && method == http.MethodHead {
		value = t.child(http.MethodGet).find(path)
	}
	if value == nil {
		value = t.child(anyOne).find(path)
	}
	return value
}

// find tries the more specific branch first. With no conflicts, its first match is the best.
func (t *Tree[V]) find(steps []string) (value *V) {
	if t == nil {
		return nil
	}
	if len(steps) == 0 {
		return t.value
	}
	step := steps[0]
	if step != anyOne && step != anyRest {
		value = t.child(step).find(steps[1:])
	}
	if value == nil && step != "" && step != anyRest {
		value = t.one.find(steps[1:])
	}
	if value == nil && t.rest != nil {
		value = t.rest.value
	}
	return value
}

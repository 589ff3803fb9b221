// Package routetree matches requests to patterns of http.ServeMux.
//
// A ServeMux only checks the patterns. Its own matching redirects, allocates and takes
// two to five times as long, and one ServeMux cannot share the patterns of another.
package routetree

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
)

// Tree maps patterns to values, with one level for each step. The zero Tree is empty,
// and a nil one can be read and extended. Once built, it is safe for concurrent use.
type Tree[V any] struct {
	children  map[string]*Tree[V] // by step
	base      *Tree[V]            // the tree that this one extends, which has the other children
	one, rest *Tree[V]            // the children for the wildcards, to spare each request their lookup

	// These are set if a pattern ends here.
	text    string
	foreign bool
	value   *V
}

// Extend returns a tree with the patterns of t. It shares them, and adding to it leaves t as it is.
func (t *Tree[V]) Extend() *Tree[V] {
	if t == nil {
		return new(Tree[V])
	}
	return &Tree[V]{base: t, one: t.one, rest: t.rest, text: t.text, foreign: t.foreign, value: t.value}
}

func (t *Tree[V]) child(step string) *Tree[V] {
	for ; t != nil; t = t.base {
		if child := t.children[step]; child != nil {
			return child
		}
	}
	return nil
}

// ErrIgnored is the conflict of a foreign pattern. The tree goes without it, and that is no reason to refuse the others.
var ErrIgnored = errors.New("it is ignored")

// Add gives p a value, in place of any that it had. It fails if some request
// would match p and another pattern, and neither is more specific.
func (t *Tree[V]) Add(p Pattern, value *V) error {
	for method, paths := range t.allChildren {
		if wider, narrower := includes(p.steps[0], method), includes(method, p.steps[0]); method == p.steps[0] || wider || narrower {
			if err := paths.conflict(p, p.steps[1:], wider, narrower); err != nil {
				return err
			}
		}
	}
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
	t.text, t.foreign, t.value = p.Text, p.Foreign, value
	return nil
}

// includes reports whether the method wide matches more than narrow does, and all of that.
func includes(wide, narrow string) bool {
	getForHead := wide == http.MethodGet && narrow == http.MethodHead
	return getForHead || (wide == anyOne && narrow != anyOne)
}

// conflict compares p with each pattern under t that shares a request with it. Steps is what is
// left of p. The flags say whether p was the wider of the two at some earlier step, or the narrower.
func (t *Tree[V]) conflict(p Pattern, steps []string, wider, narrower bool) error {
	if t == nil {
		return nil
	}
	if len(steps) == 0 {
		switch {
		case t.text == "" || t.text == p.Text || wider != narrower:
			return nil
		case p.Foreign:
			return fmt.Errorf("%w: %q matches some of the same requests, and neither is more specific", ErrIgnored, t.text)
		case t.foreign:
			return nil
		}
		return askServeMux(t.text, p.Text) // for its explanation
	}
	step, after := steps[0], steps[1:]
	err := t.rest.conflict(p, nil, wider, narrower || step != anyRest)
	switch {
	case step == "": // a final slash, which anyOne does not match
		err = cmp.Or(err, t.child(step).conflict(p, after, wider, narrower))
	case step != anyOne && step != anyRest:
		err = cmp.Or(err, t.child(step).conflict(p, after, wider, narrower), t.one.conflict(p, after, wider, true))
	case step == anyOne || narrower: // anyRest covers all that lies below, unless p was narrower before it
		for other, child := range t.allChildren {
			switch {
			case err != nil || other == anyRest:
			case step == anyRest: // it takes this step as its last, or goes on
				err = cmp.Or(child.conflict(p, nil, true, narrower), child.conflict(p, steps, true, narrower))
			case other != "":
				err = child.conflict(p, after, wider || other != anyOne, narrower)
			}
		}
	}
	return err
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

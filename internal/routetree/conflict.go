package routetree

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
)

// Two patterns conflict if some request matches both, and neither is more specific: "POST /" and "/export/".

// A conflict with a foreign pattern is no reason to refuse the others.
var (
	// ErrIgnored is the conflict of a foreign pattern that is being added. The tree goes without it.
	ErrIgnored = errors.New("it is ignored")
	// ErrAmbiguous is a conflict with a foreign pattern that the tree has already. It keeps both.
	ErrAmbiguous = errors.New("it may lose requests")
)

// Add is [Tree.Put] for a pattern that must not conflict with any other.
func (t *Tree[V]) Add(p Pattern, value *V) (err error) {
	const conflict = "%w: %q matches some of the same requests, and neither is more specific"
	for _, other := range t.conflicts(p) {
		switch {
		case p.Foreign:
			return fmt.Errorf(conflict, ErrIgnored, other.Text)
		case !other.Foreign:
			if err := askServeMux(other.Text, p.Text); err != nil { // for its explanation
				return err
			}
		case err == nil && !slices.Equal(p.steps, other.steps): // or else p takes its place
			err = fmt.Errorf(conflict, ErrAmbiguous, other.Text)
		}
	}
	t.Put(p, value)
	return err
}

// Overlaps returns, for each pattern that conflicts with p, a pattern with no Text for the requests that match both.
func (t *Tree[V]) Overlaps(p Pattern) (overlaps []Pattern) {
	for _, other := range t.conflicts(p) {
		overlaps = append(overlaps, Pattern{steps: narrowest(p.steps, other.steps)})
	}
	return overlaps
}

// narrowest returns the more specific of a and b at each step. Some request must match both.
func narrowest(a, b []string) (steps []string) {
	for i := range a {
		switch {
		case a[i] == anyRest:
			return append(steps, b[i:]...)
		case b[i] == anyRest:
			return append(steps, a[i:]...)
		case a[i] == anyOne, i == 0 && includes(a[i], b[i]):
			steps = append(steps, b[i])
		default:
			steps = append(steps, a[i])
		}
	}
	return steps
}

// includes reports whether the method wide matches more than narrow does, and all of that.
func includes(wide, narrow string) bool {
	getForHead := wide == http.MethodGet && narrow == http.MethodHead
	return getForHead || (wide == anyOne && narrow != anyOne)
}

// conflicts returns the patterns that conflict with p.
func (t *Tree[V]) conflicts(p Pattern) (found []*Pattern) {
	visit := func(other *Pattern) {
		if other.Text != p.Text {
			found = append(found, other)
		}
	}
	for method, paths := range t.allChildren {
		if wider, narrower := includes(p.steps[0], method), includes(method, p.steps[0]); method == p.steps[0] || wider || narrower {
			paths.compare(p.steps[1:], wider, narrower, visit)
		}
	}
	return found
}

// compare visits the patterns under t that conflict with one of which steps is left.
// The flags say whether that one was the wider of the two at some earlier step, or the narrower.
func (t *Tree[V]) compare(steps []string, wider, narrower bool, visit func(*Pattern)) {
	if t == nil {
		return
	}
	if len(steps) == 0 {
		if t.pattern != nil && wider == narrower {
			visit(t.pattern)
		}
		return
	}
	step, after := steps[0], steps[1:]
	t.rest.compare(nil, wider, narrower || step != anyRest, visit)
	switch {
	case step == "": // a final slash, which anyOne does not match
		t.child(step).compare(after, wider, narrower, visit)
	case step != anyOne && step != anyRest:
		t.child(step).compare(after, wider, narrower, visit)
		t.one.compare(after, wider, true, visit)
	case step == anyOne || narrower: // anyRest covers all that lies below, unless it was narrower before
		for other, child := range t.allChildren {
			switch {
			case other == anyRest:
			case step == anyRest: // it takes this step as its last, or goes on
				child.compare(nil, true, narrower, visit)
				child.compare(steps, true, narrower, visit)
			case other != "":
				child.compare(after, wider || other != anyOne, narrower, visit)
			}
		}
	}
}

package telemetry

import (
	"strings"
	"sync"
)

// Other is the label that names share once a [Labels] is full.
const Other = "other"

// Labels gives the first names that it meets a label of their own, and keeps a value
// for each label. It is safe for concurrent use.
type Labels[V any] struct {
	Most int // how many names get a label, beside those that are exempt
	New  func(label string) V

	values sync.Map // label to V

	mu    sync.Mutex // held to give a label
	given int
}

// Of returns the value for name's label. An exempt name always has its own.
func (l *Labels[V]) Of(name string, exempt bool) V {
	if v, ok := l.values.Load(name); ok {
		return v.(V)
	}
	label := strings.ToValidUTF8(name, "\uFFFD")
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, known := l.values.Load(label); !known && !exempt {
		if l.given++; l.given > l.Most {
			label = Other
		}
	}
	v, ok := l.values.Load(label)
	if !ok {
		v = l.New(label)
		l.values.Store(strings.Clone(label), v)
	}
	return v.(V)
}

// All yields the value of each label.
func (l *Labels[V]) All(yield func(V) bool) {
	l.values.Range(func(_, v any) bool { return yield(v.(V)) })
}

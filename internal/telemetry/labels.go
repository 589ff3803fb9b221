package telemetry

import (
	"strings"
	"sync"
	"sync/atomic"
	"unicode/utf8"
)

// Other is the label that names share once a [Labels] is full.
const Other = "other"

// Labels gives the first names that it meets a label of their own, and keeps a value
// for each label. It is safe for concurrent use.
type Labels[V any] struct {
	Most int // how many names get a label, beside those that are exempt
	New  func(label string) V

	values sync.Map    // label to V
	full   atomic.Bool // once it is set, a name with no label takes no lock either

	mu    sync.Mutex // held to give a label
	given int
}

// Of returns the value for name's label. An exempt name always has its own.
func (l *Labels[V]) Of(name string, exempt bool) V {
	full := l.full.Load()
	v, ok := l.values.Load(name)
	if !ok && full && !exempt && utf8.ValidString(name) {
		v, ok = l.values.Load(Other)
	}
	if ok {
		return v.(V)
	}
	label := strings.Clone(strings.ToValidUTF8(name, "\uFFFD")) // name may be part of a long URL
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, known := l.values.Load(label); !known && !exempt {
		if l.given++; l.given > l.Most {
			label = Other
			l.full.Store(true)
		}
	}
	if v, ok = l.values.Load(label); !ok {
		v = l.New(label)
		l.values.Store(label, v)
	}
	return v.(V)
}

// All yields the value of each label.
func (l *Labels[V]) All(yield func(V) bool) {
	l.values.Range(func(_, v any) bool { return yield(v.(V)) })
}

package telemetry

import (
	"strings"
	"sync"
)

// Other is the label that names share once a [Labels] is full.
const Other = "other"

// Labels gives the first names that it meets a label of their own. It is safe for concurrent use.
type Labels struct {
	Most int // how many names get a label, beside those that are exempt

	given sync.Map   // each label, under itself
	mu    sync.Mutex // held to give a label
	asked int        // how many times a name with no label has asked for one
}

// Of returns the label of name. An exempt name always has its own.
func (l *Labels) Of(name string, exempt bool) string {
	if label, ok := l.given.Load(name); ok {
		return label.(string)
	}
	label := Text(name)
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, known := l.given.Load(label); !known && !exempt {
		if l.asked++; l.asked > l.Most {
			label = Other
		}
	}
	kept, known := l.given.Load(label)
	if !known {
		kept = strings.Clone(label) // name may be part of a long URL
		l.given.Store(kept, kept)
	}
	return kept.(string)
}

// All yields each label that has been given.
func (l *Labels) All(yield func(string) bool) {
	l.given.Range(func(label, _ any) bool { return yield(label.(string)) })
}

// Text returns s as valid UTF-8, which a label must be.
func Text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// OneIf counts a condition: it returns 1 if that holds, and otherwise 0.
func OneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

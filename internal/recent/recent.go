// Package recent has a map that forgets keys which have long been unused.
package recent

// Map is sure to keep the size keys that were used last, and keeps up to twice as
// many. The zero Map is empty. It is not safe for concurrent use.
//
// A key that is used goes into young. When young is full it replaces old, whose keys are forgotten.
type Map[K comparable, V any] struct{ young, old map[K]V }

// Get returns the value of key, which counts as a use.
func (m *Map[K, V]) Get(key K, size int) (V, bool) {
	value, ok := m.young[key]
	if !ok {
		if value, ok = m.old[key]; ok {
			m.Put(key, value, size)
		}
	}
	return value, ok
}

// Put sets the value of key.
func (m *Map[K, V]) Put(key K, value V, size int) {
	if _, ok := m.young[key]; !ok && (m.young == nil || len(m.young) >= size) {
		m.old, m.young = m.young, map[K]V{}
	}
	m.young[key] = value
}

// Delete removes key, if it is there.
func (m *Map[K, V]) Delete(key K) {
	delete(m.young, key)
	delete(m.old, key)
}

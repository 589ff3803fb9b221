package follow

// generation is how many of the most recently used keys are sure to be kept. Up to twice as many may be.
const generation = 2048

// recent is a map that forgets keys which have long been unused. A key that is used
// goes into young. When young is full it replaces old, whose keys are forgotten.
type recent[K comparable, V any] struct{ young, old map[K]V }

func (r *recent[K, V]) get(key K) (V, bool) {
	value, ok := r.young[key]
	if !ok {
		if value, ok = r.old[key]; ok {
			r.put(key, value)
		}
	}
	return value, ok
}

func (r *recent[K, V]) put(key K, value V) {
	if r.young == nil || len(r.young) >= generation {
		r.old, r.young = r.young, map[K]V{}
	}
	r.young[key] = value
}

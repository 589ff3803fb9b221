package hosttable

import "slices"

// Repin asks each value again whether it is pinned.
func (t *Table[V]) Repin() {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := slices.Concat(t.pinned, t.ring)
	t.pinned, t.ring = nil, nil
	for _, e := range all {
		if e.Value.Pinned() {
			t.pinned = append(t.pinned, e)
		} else {
			t.ring = append(t.ring, e)
		}
	}
}

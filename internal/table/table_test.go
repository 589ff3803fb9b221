package table_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/table"
)

func use(t *table.Table[int, int], from, to int) {
	for key := from; key < to; key++ {
		t.Add(key, func() int { return key }).Release()
	}
}

func TestNewKeyCostsLittleWhileAllOthersAreBusy(t *testing.T) {
	const capacity = 10_000
	busy, asked := true, 0
	keys := &table.Table[int, int]{Capacity: capacity, Busy: func(int) bool { asked++; return busy }}
	use(keys, 0, capacity+100)
	assert.Len(t, keys.All(), capacity+100)
	assert.LessOrEqual(t, asked, 100*128)

	busy = false
	use(keys, -3, 0)
	assert.Len(t, keys.All(), capacity, "the table shrinks once its values are idle")
}

func TestEvictionSparesKeysThatArePinnedInUseOrUsedLately(t *testing.T) {
	const pinned, held, regular = -1, -2, -3
	var evicted []int
	keys := &table.Table[int, int]{Capacity: 8, Pinned: func(v int) bool { return v == pinned }, Evicted: func(v int) { evicted = append(evicted, v) }}
	use(keys, regular, 0)
	keys.Acquire(held)
	for key := range 10 {
		keys.Acquire(regular).Release()
		use(keys, key, key+1)
	}
	assert.Equal(t, []int{0, 1, 2, 3}, evicted)
	assert.Nil(t, keys.Acquire(0))
	assert.Len(t, keys.AllPinned(), 1)

	keys.Pinned = nil
	keys.Repin()
	assert.Empty(t, keys.AllPinned())
	assert.Len(t, keys.All(), 9)
}

package hosttable_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/hosttable"
)

// hosts is the value of every entry. It counts how often the table asks about one.
type hosts struct {
	busy  bool
	asked int
}

func (*hosts) Pinned() bool { return false }
func (h *hosts) Busy() bool { h.asked++; return h.busy }

func TestNewHostCostsLittleWhileAllOthersAreBusy(t *testing.T) {
	const capacity = 10_000
	all := &hosts{busy: true}
	table := hosttable.New(capacity, func(hostname.Addr) *hosts { return all })
	use := func(from, to int) {
		for i := from; i < to; i++ {
			table.Acquire(hostname.Addr{Name: strconv.Itoa(i)}).Release()
		}
	}
	use(0, capacity+100)
	assert.Len(t, table.All(), capacity+100)
	assert.LessOrEqual(t, all.asked, 100*128)

	all.busy = false
	use(0, capacity+100) // so that each has been used lately
	use(-3, 0)
	assert.Len(t, table.All(), capacity, "the table shrinks once its hosts are idle")
}

func TestEvictionSparesHostsInUseAndThoseUsedLately(t *testing.T) {
	table := hosttable.New(8, func(hostname.Addr) *hosts { return new(hosts) })
	held, regular := table.Acquire(hostname.Addr{Name: "held"}), table.Acquire(hostname.Addr{Name: "regular"})
	regular.Release()
	for i := range 100 {
		table.Acquire(hostname.Addr{Name: "regular"}).Release()
		table.Acquire(hostname.Addr{Name: strconv.Itoa(i)}).Release()
	}
	assert.Same(t, held, table.Acquire(hostname.Addr{Name: "held"}))
	assert.Same(t, regular, table.Acquire(hostname.Addr{Name: "regular"}))
}

package follow

import (
	"slices"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/recent"
)

// remembered is how many of the latest entries of each kind a Table is sure to keep.
const remembered = 2048

// Table holds what all the hosts of a client have said of their quotas, within one
// bound. It holds hashes, and no credential or path. The zero Table is empty.
type Table struct {
	mu     sync.Mutex
	inUse  map[accountKey]*account          // held by a call
	kept   recent.Map[accountKey, *account] // those of which the server has spoken
	scopes recent.Map[uint64, scope]        // by route
	pauses recent.Map[uint64, time.Time]    // by owner: the end of a pause of all its scopes
}

type accountKey struct{ owner, scope, resource uint64 }

// acquire finds or adds an account, which the caller must release.
func (t *Table) acquire(key accountKey) *account {
	t.mu.Lock()
	defer t.mu.Unlock()
	a, ok := t.inUse[key]
	if !ok {
		if a, ok = t.kept.Get(key, remembered); !ok {
			a = newAccount(key)
		}
		if t.inUse == nil {
			t.inUse = map[accountKey]*account{}
		}
		t.inUse[key] = a
	}
	a.users++
	return a
}

// release forgets a after its last user, unless the server has spoken of it.
func (t *Table) release(a *account) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a.users--; a.users == 0 {
		delete(t.inUse, a.key)
		if a.informed() {
			t.kept.Put(a.key, a, remembered)
		}
	}
}

// scopeOf returns the scope of the last of routes that has one.
func (t *Table) scopeOf(routes []uint64) scope {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, route := range slices.Backward(routes) {
		if s, ok := t.scopes.Get(route, remembered); ok {
			return s
		}
	}
	return scope{}
}

func (t *Table) setScope(routes []uint64, s scope) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, route := range routes {
		t.scopes.Put(route, s, remembered)
	}
}

func (t *Table) globalPause(owner uint64) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	until, _ := t.pauses.Get(owner, remembered)
	return until
}

func (t *Table) pauseGlobally(owner uint64, until time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if earlier, _ := t.pauses.Get(owner, remembered); until.After(earlier) {
		t.pauses.Put(owner, until, remembered)
	}
}

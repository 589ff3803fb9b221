package resilienthttp

import (
	"time"

	"github.com/resilienthttp/resilienthttp/transport"
)

// Reload replaces every policy with those of opts, as given to [New]. If [Validate]
// would fail, it returns that error and changes nothing. Either way it tells the
// client's observers, which stay those given to New: any in opts are ignored.
//
// Calls in flight end under the policy that they began with, and count against the
// new limits. All state stays: open breakers, slots in use, spent tokens, forced
// modes, the level and the stale cache. But a breaker closes if its endpoints have changed.
func (t *Transport) Reload(opts ...Option) error {
	before := t.rules.Load()
	rules, err := newRules(collect(opts))
	if err == nil {
		err = rules.bind(t.base)
	}
	if err != nil {
		t.failure.Store(&reloadFailure{err, time.Now()})
		t.observers.reloaded(transport.ReasonError)
		t.observers.log(func(l logObserver) { l.notReloaded(before, err) })
		return err
	}
	for s, changes := range t.swap(rules) {
		for _, change := range changes {
			s.Note(nil, change)
		}
	}
	t.failure.Store(nil)
	t.observers.reloaded(transport.ReasonApplied)
	t.observers.log(func(l logObserver) { l.reloaded(before, &rules) })
	return nil
}

type reloadFailure struct {
	err error
	at  time.Time
}

// swap puts each host under its new rule. A host that is added meanwhile either
// finds the new rules, or is in the table before that is listed.
// It returns the changes of state that each host has to report.
func (t *Transport) swap(rules rules) map[*service][]transport.Event {
	t.swapping.Lock()
	defer t.swapping.Unlock()
	t.rules.Store(&rules)
	changes := map[*service][]transport.Event{}
	for _, e := range t.hosts.All() {
		changes[e.Value] = t.adopt(e.Value, rules.match(e.Value.addr))
	}
	t.hosts.Repin()
	return changes
}

package resilienthttp

import (
	"slices"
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
	before, o := t.rules.Load(), collect(opts)
	partial := o.keep(before)
	rules, err := newRules(o)
	if err == nil {
		err = rules.bind(t.base)
	}
	if err != nil {
		t.failure.Store(&reloadFailure{err, time.Now()})
		t.observers.reloaded(transport.ReasonError)
		t.observers.log(func(l *logObserver) { l.notReloaded(before, err) })
		return err
	}
	changes, ok := t.swap(&rules, before, partial)
	if !ok {
		return t.Reload(opts...)
	}
	for s, changes := range changes {
		for _, change := range changes {
			s.Note(nil, change)
		}
	}
	t.failure.Store(nil)
	t.observers.reloaded(transport.ReasonApplied)
	t.observers.log(func(l *logObserver) { l.reloaded(before, &rules) })
	return nil
}

// keep is for a reload by policyfile.Watch, and reports whether o is one. It adds to o the edits that
// the client has now, less two kinds: those of the file's last version, whose place the new
// version takes, and those for a policy that Watch's own options edit, so that no edit runs twice.
func (o *options) keep(now *rules) bool {
	at := slices.IndexFunc(o.edits, func(e edit) bool { return e.inFile() && e.file.Watched })
	if at < 0 {
		return false
	}
	given, fromFile := o.edits[:at], o.edits[at:]
	lastVersion := fromFile[0].file.Replaces(now.files)
	replaced := map[target]bool{}
	for _, e := range given {
		replaced[target{e.name(), e.inCode()}] = true
	}
	o.edits = slices.Clone(given)
	for _, e := range now.edits {
		if e.inFile() && e.file == lastVersion {
			o.edits, fromFile = append(o.edits, fromFile...), nil
		} else if !replaced[target{e.name(), e.inCode()}] {
			o.edits = append(o.edits, e)
		}
	}
	o.edits = append(o.edits, fromFile...)
	return true
}

type reloadFailure struct {
	err error
	at  time.Time
}

// swap puts each host under its new rule. A host that is added meanwhile either
// finds the new rules, or is in the table before that is listed.
// It returns the changes of state that each host has to report.
//
// If partial, the rules keep edits from before, and swap does nothing and returns false once another reload has replaced those.
func (t *Transport) swap(rules, before *rules, partial bool) (map[*service][]transport.Event, bool) {
	t.swapping.Lock()
	defer t.swapping.Unlock()
	if partial && t.rules.Load() != before {
		return nil, false
	}
	t.rules.Store(rules)
	changes := map[*service][]transport.Event{}
	for _, e := range t.hosts.All() {
		changes[e.Value] = t.adopt(e.Value, rules.match(e.Value.addr))
	}
	t.hosts.Repin()
	return changes, true
}

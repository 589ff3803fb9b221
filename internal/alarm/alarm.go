// Package alarm runs the few alarms of one attempt on a single timer, because a
// timer is the largest cost of a healthy call.
package alarm

import (
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

// A timer that fires more than Pause late shows that the process was stopped, as by
// a debugger or a frozen container. Answers may be waiting unread, so no alarm rings
// for as long again, up to longestGrace.
const (
	Pause        = time.Second
	longestGrace = 30 * time.Second
)

// Alarm is something to do at a set time.
type Alarm interface {
	// Ring returns when to ring again, or mono.Never. It runs under the Timer's
	// lock, so it must not block, run a user's code or use the Timer.
	Ring(now mono.Time) (next mono.Time)
}

// Slot is the place of one alarm in a [Timer].
type Slot int

// The slots.
const (
	Limit   Slot = iota // for a timeout
	Overdue             // for sending a second request
	slots

	Whole = Overdue // for the limit on a whole body, which begins when nothing can be overdue any more
)

// Timer holds an alarm for each Slot. The zero value is ready to use.
//
// Moving an alarm to a later time leaves the underlying timer alone. That timer
// then fires early, finds nothing due and sets itself again.
type Timer struct {
	mu      sync.Mutex
	timer   *time.Timer
	due     mono.Time // when timer fires; zero while it is not set
	stopped bool
	alarms  [slots]entry
}

type entry struct {
	alarm Alarm
	at    mono.Time
}

// Set puts a in the slot, to ring at the given time. When Set returns, the alarm
// that was in the slot is not ringing and will not ring.
func (t *Timer) Set(slot Slot, a Alarm, at, now mono.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.alarms[slot] = entry{a, at}
	t.fireBy(at, now)
}

// Clear empties the slot, with the same promise as Set.
func (t *Timer) Clear(slot Slot) { t.Set(slot, nil, mono.Never, 0) }

// Stop silences every alarm for good.
func (t *Timer) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stopped = true; t.timer != nil {
		t.timer.Stop()
	}
}

func (t *Timer) fireBy(at, now mono.Time) {
	switch {
	case t.stopped, at == mono.Never, t.due != 0 && t.due <= at:
		return
	case t.timer == nil:
		t.timer = time.AfterFunc(at.Sub(now), t.fire)
	default:
		t.timer.Reset(at.Sub(now))
	}
	t.due = at
}

func (t *Timer) fire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := mono.Now()
	var quietUntil mono.Time
	if late := now.Sub(t.due); t.due != 0 && late > Pause {
		quietUntil = now.Add(min(late, longestGrace))
	}
	t.due = 0
	for i := range t.alarms {
		if e := &t.alarms[i]; e.alarm != nil && !t.stopped {
			if e.at = max(e.at, quietUntil); e.at <= now {
				e.at = e.alarm.Ring(now)
			}
			t.fireBy(e.at, now)
		}
	}
}

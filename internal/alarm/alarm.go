// Package alarm runs the few alarms of one attempt on a single timer, and hands that
// on to a later attempt. Setting and stopping a timer is a large cost of a healthy call.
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
	Overdue             // for sending a hedge
	slots

	Whole = Overdue // for the limit on a whole body, which begins when nothing can be overdue any more
)

// Timer holds an alarm for each Slot, from [Start] until [Timer.Stop].
type Timer struct {
	clock *clock
	turn  uint64 // in which the clock is this Timer's
}

// clock is a runtime timer and the alarms that it rings.
//
// The timer is never moved to a later time. It fires early instead, finds nothing due and
// sets itself again. So an attempt that takes over a running clock seldom has to touch it.
type clock struct {
	mu      sync.Mutex
	turn    uint64
	timer   *time.Timer
	due     mono.Time // when timer fires; zero while it is not set
	alarms  [slots]entry
	virtual bool // timer belongs to a synctest bubble, and cannot be used outside it
}

type entry struct {
	alarm Alarm
	at    mono.Time
}

// clocks holds those with no alarms. Their timers may still fire once, to no effect.
var clocks = sync.Pool{New: func() any { return new(clock) }}

// Start returns a Timer with no alarms, and the present time.
func Start() (Timer, mono.Time) {
	now, virtual := mono.Read()
	if virtual {
		return Timer{clock: &clock{virtual: true}}, now
	}
	c := clocks.Get().(*clock)
	return Timer{c, c.turn}, now
}

// Set puts a in the slot, to ring at the given time. When Set returns, the alarm
// that was in the slot is not ringing and will not ring. After Stop it does nothing.
func (t Timer) Set(slot Slot, a Alarm, at, now mono.Time) {
	c := t.clock
	c.mu.Lock()
	if c.turn == t.turn {
		if c.due < now && c.alarms == [slots]entry{} {
			c.due = 0 // the timer is late from a pause before this turn, which earns no grace
		}
		c.alarms[slot] = entry{a, at}
		c.fireBy(at, now)
	}
	c.mu.Unlock()
}

// Clear empties the slot, with the same promise as Set.
func (t Timer) Clear(slot Slot) { t.Set(slot, nil, mono.Never, 0) }

// Stop silences every alarm for good. It may be called more than once.
func (t Timer) Stop() {
	c := t.clock
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.turn != t.turn {
		return
	}
	c.turn, c.alarms = c.turn+1, [slots]entry{}
	if !c.virtual {
		clocks.Put(c)
	} else if c.timer != nil {
		c.timer.Stop()
	}
}

func (c *clock) fireBy(at, now mono.Time) {
	switch {
	case at == mono.Never, c.due != 0 && c.due <= at:
		return
	case c.timer == nil:
		c.timer = time.AfterFunc(at.Sub(now), c.fire)
	default:
		c.timer.Reset(at.Sub(now))
	}
	c.due = at
}

func (c *clock) fire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := mono.Now()
	var quietUntil mono.Time
	if late := now.Sub(c.due); c.due != 0 && late > Pause {
		quietUntil = now.Add(min(late, longestGrace))
	}
	c.due = 0
	for i := range c.alarms {
		if e := &c.alarms[i]; e.alarm != nil {
			if e.at = max(e.at, quietUntil); e.at <= now {
				e.at = e.alarm.Ring(now)
			}
			c.fireBy(e.at, now)
		}
	}
}

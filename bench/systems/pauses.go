package systems

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// coldStart is a host that stops when it is idle. The next request starts it, and
// meanwhile its gateway either keeps requests waiting or turns them away.
func coldStart(d dice) world {
	const visits, idle = 10, time.Minute
	boot, call, meanwhile := d.lasting(500*ms, 20*sec), d.lasting(20*ms, 300*ms), pick(d, letIn, letIn, unavailable, throttled)
	users := crowd{rate: d.between(.5, 10), span: 30 * sec}
	pool := capacity{workers: workersFor(users.rate, call, d.between(2, 20)), finishes: d.chance(.5)}
	deadline := pick(d, 0, 60*sec, 30*sec, 10*sec)
	about := fmt.Sprintf("%.1f/s of %v; %v; deadline %v | starts in %v, meanwhile %v", users.rate, call, pool, deadline, boot, meanwhile)
	return world{about: about, play: func(s *stage) {
		last, ready := -idle, new(atomic.Int64)
		s.add("function", &host{capacity: pool, watched: true,
			door: func(v visit) reply {
				if v.at-last >= idle {
					ready.Store(int64(v.at + boot))
				}
				if last = v.at; v.at < time.Duration(ready.Load()) {
					return meanwhile
				}
				return letIn
			},
			handle: func(ctx context.Context, v visit) reply {
				return worked(ctx, max(time.Duration(ready.Load())-s.now(), 0)+v.about(call))
			},
		})
		s.runVisits(users, visits, 5*idle, s.process().reads("function", deadline))
	}}
}

// cycle is a trouble that takes up the end of every round.
type cycle struct{ well, ill time.Duration }

func (c cycle) String() string { return fmt.Sprintf("for %v after every %v", c.ill, c.well) }

// left returns how much of the trouble is left at a time, or 0 if there is none.
func (c cycle) left(at time.Duration) time.Duration {
	if into := at % (c.well + c.ill); into >= c.well {
		return c.well + c.ill - into
	}
	return 0
}

// stretch returns how long work takes from a time, if it stands still in the trouble.
func (c cycle) stretch(at, work time.Duration) time.Duration {
	stopped := c.left(at)
	into := (at + stopped) % (c.well + c.ill)
	stops := int64((into + work) / c.well)
	return stopped + work + time.Duration(stops)*c.ill
}

// gcPauses is a host that stands still now and then, and loses nothing.
func gcPauses(d dice) world {
	stop, call := d.lasting(300*ms, 8*sec), d.lasting(10*ms, 200*ms)
	c := cycle{max(times(stop, d.between(3, 10)), 5*sec).Round(ms), stop}
	users := crowd{span: 4*(c.well+c.ill) + c.well}
	users.rate = d.between(1000, 4000) / users.span.Seconds()
	pool, deadline := drawCapacity(d, workersFor(users.rate, call, d.between(1.5, 8))), deadlineFor(d, call)
	return world{about: fmt.Sprintf("%v of %v; %v; deadline %v | stops %v", users, call, pool, deadline, c), play: func(s *stage) {
		s.add("api", &host{capacity: pool, watched: true, handle: func(ctx context.Context, v visit) reply {
			return worked(ctx, c.stretch(s.now(), v.about(call)))
		}})
		s.run(users, s.process().reads("api", deadline))
	}}
}

// flapping is a host that keeps going down and coming back.
func flapping(d dice) world {
	c, failure := cycle{d.lasting(sec, 20*sec), d.lasting(500*ms, 15*sec)}, pick(d, quickFailure(d), quickFailure(d), hangs)
	call := d.lasting(10*ms, 200*ms)
	users, deadline := crowd{span: 6 * (c.well + c.ill)}, deadlineFor(d, call)
	users.rate = d.between(400, 3000) / users.span.Seconds()
	if d.chance(.3) {
		users = users.asCrew(d, call)
	}
	return world{about: fmt.Sprintf("%v of %v; deadline %v | %v %v", users, call, deadline, failure, c), play: func(s *stage) {
		s.add("api", &host{handle: works(call), watched: true, door: func(v visit) reply {
			if c.left(v.at) > 0 {
				return failure
			}
			return letIn
		}})
		s.run(users, s.process().reads("api", deadline))
	}}
}

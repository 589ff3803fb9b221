package systems

import (
	"context"
	"fmt"
	"math"
	"time"
)

// site is a server with a bounded pool, whose pages make their calls through the client under test.
type site struct {
	users     crowd
	pool      capacity
	own, call time.Duration
	page      time.Duration // in all, while the system is well
	timeout   time.Duration // of a call; 0 leaves only the page's cancellation
	patience  time.Duration // of a user
}

func drawSite(d dice, trigger period, calls int) site {
	w := site{
		users: crowd{rate: d.between(10, 120) / math.Sqrt(float64(calls)), span: trigger.to + 15*sec},
		own:   d.lasting(20*ms, 200*ms), call: d.lasting(5*ms, 40*ms),
		timeout: pick(d, 0, 250*ms, 500*ms, sec, 2*sec, 5*sec), patience: d.lasting(3*sec, 10*sec),
	}
	w.page = w.own + time.Duration(calls)*w.call
	w.pool = drawCapacity(d, max(4, workersFor(w.users.rate, w.page, d.between(2, 20))))
	return w
}

func (w site) String() string {
	busy := w.users.rate * w.page.Seconds()
	return fmt.Sprintf("%v; %v, %.1f busy; timeout %v, patience %v", w.users, w.pool, busy, w.timeout, w.patience)
}

// play serves each page with what page makes of the job.
func (w site) play(s *stage, page func(context.Context, program, int) reply) {
	server := s.process()
	s.add("site", &host{capacity: w.pool, handle: func(ctx context.Context, v visit) reply {
		pause(ctx, v.about(w.own))
		return page(ctx, server, v.job)
	}})
	s.run(w.users, s.browser().reads("site", w.patience))
}

// badShard is a page that needs a store, of which one shard or tenant fails every time.
func badShard(d dice) world {
	o := outage{drawTrigger(d, 15*sec, 45*sec), pick(d, unavailable, unavailable, badGateway, broken, hangs), 1}
	w, shards, named := drawSite(d, o.period, 1), d.count(2, 16), d.chance(.5)
	about := fmt.Sprintf("%v | 1 of %d shards (named in the URL: %v) %v", w, shards, named, o)
	return world{about: about, trigger: o.period, play: func(s *stage) {
		shardOf := func(job int) int { return int(luck(s.seed, uint64(job)) * float64(shards)) }
		s.add("store", &host{handle: works(w.call), watched: true, door: func(v visit) reply {
			if shardOf(v.job) != 0 {
				return letIn
			}
			return o.door(v)
		}})
		w.play(s, func(ctx context.Context, server program, job int) reply {
			if named {
				return server.fetch(ctx, fmt.Sprintf("http://store/tenants/%d/items/%d", shardOf(job), job), job, w.timeout)
			}
			return server.get(ctx, "store", job, w.timeout)
		})
	}}
}

// dispatcher is workers that take jobs for many hosts from one queue, as a crawler
// or a feed reader does. One host is down. A job is served if it is done in time.
func dispatcher(d dice) world {
	o := outage{drawTrigger(d, 15*sec, 60*sec), pick(d, quickFailure(d), quickFailure(d), quickFailure(d), hangs), 1}
	users, hosts, call := crowd{rate: d.between(10, 60), span: o.to + 20*sec}, d.count(2, 12), d.lasting(50*ms, 400*ms)
	pool := capacity{workers: max(4, workersFor(users.rate, call, d.between(1.5, 8))), finishes: true}
	timeout, inTime := pick(d, 5*sec, 10*sec, 30*sec), d.lasting(5*sec, 30*sec)
	about := fmt.Sprintf("%v of %v; %v; timeout %v, due in %v | 1 of %d hosts %v", users, call, pool, timeout, inTime, hosts, o)
	return world{about: about, trigger: o.period, play: func(s *stage) {
		s.add("host0", &host{door: o.door, handle: works(call), watched: true})
		for i := 1; i < hosts; i++ {
			s.add(fmt.Sprint("host", i), &host{handle: works(call)})
		}
		workers := s.process()
		s.add("queue", &host{capacity: pool, handle: func(ctx context.Context, v visit) reply {
			if workers.get(ctx, fmt.Sprint("host", int(v.fate(2)*float64(hosts))), v.job, timeout) != ok {
				return broken
			}
			return ok
		}})
		s.run(users, s.browser().reads("queue", inTime))
	}}
}

// optional is a page that is served with or without its extras, such as recommendations.
func optional(w site, o outage, calls int) world {
	return world{about: fmt.Sprintf("%v; %d calls a page | %v", w, calls, o), trigger: o.period, play: func(s *stage) {
		s.add("extras", &host{door: o.door, handle: works(w.call), watched: true})
		w.play(s, func(ctx context.Context, server program, job int) reply {
			for i := range calls {
				server.get(ctx, "extras", job*calls+i, w.timeout)
			}
			return ok
		})
	}}
}

func drawOptional(d dice, failure reply, share float64, calls int) (site, outage) {
	o := outage{drawTrigger(d, 5*sec, 45*sec), failure, share}
	return drawSite(d, o.period, calls), o
}

func optionalDown(d dice) world {
	w, o := drawOptional(d, quickFailure(d), 1, 1)
	return optional(w, o, 1)
}

func optionalFlaky(d dice) world {
	w, o := drawOptional(d, quickFailure(d), d.between(.2, .9), 1)
	return optional(w, o, 1)
}

func optionalHangs(d dice) world {
	w, o := drawOptional(d, hangs, pick(d, 1, 1, d.between(.5, .95)), 1)
	return optional(w, o, 1)
}

// optionalList asks for the extras of each row of a page in turn.
func optionalList(d dice) world {
	calls := d.count(2, 10)
	w, o := drawOptional(d, quickFailure(d), 1, calls)
	return optional(w, o, calls)
}

// optionalDeploy starts the server during the outage, behind a balancer that brings it up to its load gradually.
func optionalDeploy(d dice) world {
	w, o := drawOptional(d, quickFailure(d), 1, 1)
	o.from, w.users.ramp = 0, d.lasting(2*sec, 30*sec)
	return optional(w, o, 1)
}

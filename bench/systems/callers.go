package systems

import (
	"context"
	"fmt"
	"time"
)

// failover is a caller that tries one host and then another, under one deadline.
// Where the first may hang, the caller gives it only a part of that time.
func failover(d dice) world {
	o := outage{drawTrigger(d, 5*sec, 45*sec), pick(d, quickFailure(d), quickFailure(d), quickFailure(d), hangs), 1}
	call := d.lasting(10*ms, 200*ms)
	deadline, firstGets := max(times(call, d.between(4, 100)), 300*ms).Round(ms), time.Duration(0)
	if o.failure == hangs || d.chance(.3) {
		firstGets = deadline / 2
	}
	users := crowd{rate: d.between(5, 80), span: o.to + 10*sec}
	if d.chance(.4) {
		users = users.asCrew(d, call)
	}
	// A nearer second host, or a copy on disk, can be quicker than the first.
	second := times(call, d.between(.3, 2)).Round(ms)
	about := fmt.Sprintf("%v; hosts take %v and %v; deadline %v, the first gets %v | %v", users, call, second, deadline, firstGets, o)
	return world{about: about, trigger: o.period, play: func(s *stage) {
		s.add("first", &host{door: o.door, handle: works(call), watched: true})
		s.add("second", &host{handle: works(second)})
		caller := s.process()
		s.run(users, func(job int) bool {
			ctx, cancel := within(context.Background(), deadline)
			defer cancel()
			return caller.get(ctx, "first", job, firstGets) == ok || caller.get(ctx, "second", job, 0) == ok
		})
	}}
}

// sdk has retries of its own above the client: doubling delays with jitter, or the wait that the host asks for.
type sdk struct {
	attempts          int
	base, most        time.Duration
	perTry, wholeCall time.Duration // 0 is no limit
}

func drawSDK(d dice) sdk {
	return sdk{
		attempts: pick(d, 3, 3, 4, 5, 10), base: pick(d, 50*ms, 100*ms, 500*ms, sec), most: pick(d, 5*sec, 20*sec),
		perTry: pick(d, 0, 2*sec, 10*sec), wholeCall: pick(d, 0, 10*sec, 30*sec),
	}
}

func (k sdk) String() string {
	return fmt.Sprintf("%d attempts from %v, %v each, %v in all", k.attempts, k.base, k.perTry, k.wholeCall)
}

func (k sdk) reads(p program, host string) task {
	return func(job int) bool {
		ctx, cancel := within(context.Background(), k.wholeCall)
		defer cancel()
		for try := 0; ; try++ {
			r := p.get(ctx, host, job, k.perTry)
			delay := times(min(k.base<<try, k.most), .5+luck(p.stage.seed, uint64(job), uint64(try))/2)
			if r == ok || try+1 == k.attempts || !pause(ctx, max(delay, min(r.retryAfter, k.most))) {
				return r == ok
			}
		}
	}
}

// sdkRetries is an SDK whose host, with a bounded pool, fails for a while.
func sdkRetries(d dice) world {
	o := outage{drawTrigger(d, sec, 25*sec), quickFailure(d), pick(d, 1, 1, d.between(.2, .9))}
	k, call := drawSDK(d), d.lasting(20*ms, 300*ms)
	users := crowd{rate: d.between(3, 60), span: o.to + 30*sec}
	pool := drawCapacity(d, workersFor(users.rate, call, d.between(1.4, 8)))
	if d.chance(.3) {
		users = users.asCrew(d, call)
	}
	return world{about: fmt.Sprintf("%v of %v; %v; %v | %v", users, call, k, pool, o), trigger: o.period, play: func(s *stage) {
		s.add("api", &host{capacity: pool, door: o.door, handle: works(call), watched: true})
		s.run(users, k.reads(s.process(), "api"))
	}}
}

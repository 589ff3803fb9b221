package systems

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// script returns a task that starts a new process, which makes calls one after another and needs them all.
func script(s *stage, host string, calls int, timeout time.Duration) task {
	return func(job int) bool {
		p := s.process()
		for i := range calls {
			if p.get(context.Background(), host, job*calls+i, timeout) != ok {
				return false
			}
		}
		return true
	}
}

// smallProcesses is many short processes, such as functions or CI steps, on one host that slows down.
func smallProcesses(d dice) world {
	slow, calls, call := slowdown{drawTrigger(d, 5*sec, 20*sec), d.between(2, 8)}, d.count(1, 5), d.lasting(50*ms, 400*ms)
	rate := d.between(15, 45)
	users, timeout := crowd{rate: rate / float64(calls), span: slow.to + 40*sec}, deadlineFor(d, call)
	pool := drawCapacity(d, workersFor(rate, call, d.between(1.25, 2.5)))
	about := fmt.Sprintf("%v processes of %d calls of %v; %v; timeout %v | %v", users, calls, call, pool, timeout, slow)
	return world{about: about, trigger: slow.period, play: func(s *stage) {
		s.add("api", &host{capacity: pool, handle: slow.works(s, call), watched: true})
		s.run(users, script(s, "api", calls, timeout))
	}}
}

// commandLine is a tool that a person runs now and then, against a host that is flaky or down.
func commandLine(d dice) world {
	o := outage{period{0, 200 * sec}, pick(d, quickFailure(d), quickFailure(d), hangs), pick(d, 1, d.between(.01, .3), d.between(.01, .3))}
	users, calls, call := crowd{rate: .25, span: 400 * sec}, d.count(1, 20), d.lasting(30*ms, 500*ms)
	timeout := pick(d, 0, 10*sec, 30*sec)
	return world{about: fmt.Sprintf("%d calls of %v; timeout %v | %v", calls, call, timeout, o), play: func(s *stage) {
		s.add("api", &host{door: o.door, handle: works(call), watched: true})
		s.run(users, script(s, "api", calls, timeout))
	}}
}

// readiness is processes that each poll a host of their own until it has started. A job
// begins when the host is ready, so its time is how long the poller takes to notice.
func readiness(d dice) world {
	const pollers = 12
	boot, interval, notYet := d.lasting(2*sec, 90*sec), d.lasting(50*ms, 2*sec), pick(d, refused, refused, unavailable)
	perTry, giveUp, path := pick(d, 0, sec, 5*sec), times(boot, d.between(1.5, 4)).Round(ms), pick(d, "/healthz", "/v1/status")
	about := fmt.Sprintf("polls %s every %v, %v each, for %v | %v for about %v", path, interval, perTry, giveUp, notYet, boot)
	return world{about: about, play: func(s *stage) {
		var boots [pollers]outage
		for i := range boots {
			boots[i] = outage{period{0, times(boot, .6+.8*luck(s.seed, uint64(i)))}, notYet, 1}
			s.add(fmt.Sprint("host", i), &host{door: boots[i].door, handle: works(5 * ms), watched: true})
		}
		var wg sync.WaitGroup
		defer wg.Wait()
		for i, booting := range boots {
			wg.Go(func() {
				s.record(i, booting.to, poll(s.process(), fmt.Sprint("http://host", i, path), interval, perTry, giveUp))
			})
		}
	}}
}

func poll(p program, url string, interval, perTry, giveUp time.Duration) bool {
	ctx, cancel := within(context.Background(), giveUp)
	defer cancel()
	for p.fetch(ctx, url, 0, perTry) != ok {
		if !pause(ctx, interval) {
			return false
		}
	}
	return true
}

// neverReady polls a fixed number of times for a host that does not start. Only the wait can differ.
func neverReady(d dice) world {
	tries, interval, notYet := d.count(10, 200), d.lasting(50*ms, 2*sec), pick(d, refused, refused, unavailable)
	perTry := pick(d, 0, sec, 5*sec)
	return world{about: fmt.Sprintf("%d polls, %v apart, %v each | %v", tries, interval, perTry, notYet), play: func(s *stage) {
		s.add("api", &host{door: func(visit) reply { return notYet }, watched: true})
		p := s.process()
		for range tries {
			p.fetch(context.Background(), "http://api/healthz", 0, perTry)
			time.Sleep(interval)
		}
		s.record(0, 0, false)
	}}
}

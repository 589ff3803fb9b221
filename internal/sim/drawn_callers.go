package sim

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A playing is one contender's run through a drawn world.
type playing struct {
	*world
	plan     DrawnWorld
	servers  []*server           // one for each replica
	clients  []http.RoundTripper // one for each process
	repeated atomic.Int64        // keyless POSTs that reached the host more than once
}

// play makes every call of the world in virtual time, and returns the records.
func (d DrawnWorld) play(t *testing.T, c Contender) (p *playing) {
	simulate(t, Plain, Standard(), d.Seed, func(w *world) {
		running, shutDown := context.WithCancel(context.Background())
		defer shutDown()
		p = &playing{world: w, plan: d}
		for plan := d.server; len(p.servers) < max(d.replicas, 1); {
			if p.servers = append(p.servers, newServer(running, plan)); !d.strikesAll {
				plan.trouble = trouble{}
			}
		}
		for range d.processes {
			p.clients = append(p.clients, c(network{p}))
		}
		var crowds sync.WaitGroup
		for i, c := range d.crowds {
			crowds.Go(func() { p.drive(c, i) })
		}
		crowds.Wait()
	})
	return p
}

// drive makes the calls of the n-th crowd at its pace, and waits for them. No two
// calls start at the same instant, where the scheduler would choose their order.
func (p *playing) drive(c crowd, n int) {
	const apart = time.Microsecond
	call := func(i int) { p.task(c, strconv.Itoa((n+1)*100_000+i)) }
	dice := p.dice(fmt.Sprint("crowd ", n))
	time.Sleep(c.from + scale(apart, dice.Float64()))

	var callers sync.WaitGroup
	defer callers.Wait()
	if c.pace == loopPace {
		workList(c.size, c.calls, func(i int) {
			if i < c.size {
				time.Sleep(time.Duration(i+1) * apart) // a worker's first call
			}
			call(i)
			time.Sleep(c.rest)
		})
		return
	}
	gap := c.over / time.Duration(c.calls)
	for i := range c.calls {
		callers.Go(func() { call(i) })
		switch {
		case c.pace == openPace:
			time.Sleep(scale(gap, dice.ExpFloat64()))
		case (i+1)%c.size == 0:
			time.Sleep(gap * time.Duration(c.size))
		default:
			time.Sleep(apart)
		}
	}
}

// An errand is one call to one route, over all its attempts. It travels in the
// request's context, which is how the network knows what is being asked.
type errand struct {
	route
	id     string      // unique in the world, and the same for every contender
	inner  func() bool // makes the nested calls, if there are any
	dialed atomic.Int64
	landed atomic.Int64 // attempts that reached the host
}

type errandKey struct{}

// task makes one of a crowd's calls, and records it. A nested call is one task:
// it is answered only if its inner calls are, all within one deadline.
func (p *playing) task(c crowd, id string) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel() // even with no deadline: failsafe keeps a goroutine until the context ends
	if c.deadline > 0 {
		ctx, cancel = context.WithTimeout(ctx, c.deadline)
		defer cancel()
	}
	dice := p.dice(id)
	client := p.clients[dice.IntN(len(p.clients))]
	e := &errand{route: chooseRoute(dice, c.routes), id: id}
	if c.nesting != "" {
		e.route, e.inner = c.outer, func() bool {
			round := e.landed.Load() // a repeated outer call makes new inner calls
			for step := range c.inner {
				id := fmt.Sprintf("%s%d%d", id, round, step)
				if p.send(ctx, client, &errand{route: chooseRoute(p.dice(id), c.routes), id: id}) != http.StatusOK {
					return false
				}
			}
			return true
		}
	}

	start := p.now()
	status := p.send(ctx, client, e)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls = append(p.calls, record{string(e.verb), e.path, start, p.now(), status})
}

func chooseRoute(dice *rand.Rand, routes []route) route {
	left := dice.Float64() * totalWeight(routes)
	for _, r := range routes[1:] {
		if left -= r.weight; left < 0 {
			return r
		}
	}
	return routes[0]
}

// send returns the status of an answer that was read to its end, or else zero.
func (p *playing) send(ctx context.Context, client http.RoundTripper, e *errand) int {
	resp, err := client.RoundTrip(e.request(ctx, p.plan.urls))
	if err != nil {
		return 0
	}
	defer resp.Body.Close()
	if e.streamed && resp.StatusCode == http.StatusOK {
		if _, err := io.CopyN(io.Discard, resp.Body, int64(len(payload))); err != nil || !e.inner() {
			return 0
		}
	}
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return 0
	}
	return resp.StatusCode
}

func (e *errand) request(ctx context.Context, style urlStyle) *http.Request {
	method, body := http.MethodGet, io.Reader(nil)
	if e.verb != plainGet {
		method, body = http.MethodPost, strings.NewReader(`{"id":`+e.id+`}`)
	}
	req, err := http.NewRequestWithContext(context.WithValue(ctx, errandKey{}, e), method, e.url(style), body)
	if err != nil {
		panic(err) // the generator is miswritten
	}
	if e.verb == keyedPost {
		req.Header.Set("Idempotency-Key", e.id)
	}
	return req
}

func (e *errand) url(style urlStyle) string {
	url := api + e.path
	switch {
	case e.saysWait:
		return fmt.Sprintf("%s?after=%s&wait=%.0fs", url, e.id, e.latency.Seconds())
	case e.longPoll:
		return url + "?after=" + e.id
	case style == numberInPath:
		return url + "/" + e.id
	case style == wordInPath:
		return url + "/" + digitsToLetters.Replace(e.id)
	case style == numberInQuery:
		return url + "?id=" + e.id
	}
	return url
}

var digitsToLetters = strings.NewReplacer("0", "o", "1", "l", "2", "n", "3", "e", "4", "r", "5", "s", "6", "i", "7", "t", "8", "a", "9", "m")

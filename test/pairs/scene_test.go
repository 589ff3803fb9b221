package pairs_test

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"
)

const ms = time.Millisecond

// scene is a host, the calls to it, and the numbers that the features are given. All times count from its start.
type scene struct {
	settings
	calls []*call
}

type settings struct {
	latency time.Duration
	fault   fault

	reloads    []time.Duration
	limitsFrom int   // with reloads, the one that first sets a rate or a number of slots; 0 if those are set from the start
	slots      []int // of the host: at first, and after each reload
	routeSlots int   // always fewer than the host's
	rate       float64
	burst      int
}

// fault is what goes wrong with the requests that are sent within a span of time.
type fault struct {
	how         string // "503", "429", "refused", "reset" or "hang"; empty for a healthy host
	only        string // if set, the one tenant or endpoint that it strikes
	from, until time.Duration
}

const (
	hostName = "api.test"
	flood    = "ann" // the tenant that makes most calls
	// A slow call's first request takes this many times the host's latency.
	slowdown = 10
)

var endpoints = []string{"one.test", "two.test"}

type dice struct{ *rand.Rand }

func pick[T any](d dice, values ...T) T { return values[d.IntN(len(values))] }

func (d dice) between(least, most time.Duration) time.Duration {
	return least + time.Duration(d.Int64N(int64(most-least)))
}

// drawScene gives each pair scenes of its own. The calls come in bursts for some seconds, which
// overfill every limit. Long after those and the fault, a few lone reads follow.
func drawScene(seed uint64, pair string) scene {
	const busy = 6 * time.Second
	d := dice{rand.New(rand.NewPCG(seed, uint64(crc32.ChecksumIEEE([]byte(pair)))))}
	s := scene{settings: settings{
		latency: d.between(20*ms, 150*ms), fault: d.fault(seed, busy),
		slots: []int{5 + d.IntN(8)}, routeSlots: 3 + d.IntN(2), rate: pick(d, 15.0, 40), burst: pick(d, 1, 5),
	}}
	for range 4 {
		s.reloads, s.slots = append(s.reloads, d.between(0, busy)), append(s.slots, 5+d.IntN(8))
	}
	slices.Sort(s.reloads)
	s.limitsFrom = pick(d, 0, 1, 2)
	for len(s.calls) < 100 {
		begins := d.between(0, busy)
		for range pick(d, 1, 1, 3, 10, 30) {
			begins += pick(d, 0, d.between(0, s.latency/4))
			s.add(d.call(begins, s.latency))
		}
	}
	for i := range 25 { // enough to earn a hedge
		s.add(&call{method: http.MethodGet, path: "/items/0", tenant: flood, begins: time.Hour + time.Duration(2*i)*time.Second})
	}
	s.last().slow = true
	return s
}

func (s *scene) add(c *call) {
	c.id, c.page = len(s.calls), fmt.Sprint(c.method, " ", c.path, " for ", c.tenant)
	s.calls = append(s.calls, c)
}

// last returns the last of the lone reads, which is slow.
func (s *scene) last() *call { return s.calls[len(s.calls)-1] }

// fault goes by the seed, so that any six seeds in a row have each extent of fault.
func (d dice) fault(seed uint64, busy time.Duration) fault {
	f := fault{how: pick(d, "503", "429", "refused", "reset", "hang"), from: d.between(0, busy/2)}
	f.until = f.from + pick(d, 300*ms, 3*time.Second, time.Minute)
	switch seed % 6 {
	case 0, 1:
		return fault{}
	case 2:
		f.only = flood
	case 3:
		f.only, f.how = endpoints[0], "refused"
	}
	return f
}

// call draws a read of one of a few pages, or a POST with no key. No POST outdates a page.
func (d dice) call(begins, latency time.Duration) *call {
	c := &call{
		method: http.MethodGet, path: fmt.Sprint("/items/", d.IntN(4)), tenant: pick(d, flood, flood, flood, "bob", "cat"),
		begins: begins, slow: d.IntN(10) == 0,
	}
	if d.IntN(6) == 0 {
		c.method, c.path = http.MethodPost, "/orders"
	}
	if c.exports = d.IntN(3) == 0; c.exports {
		c.path = "/export" + c.path
	}
	switch d.IntN(12) {
	case 0:
		c.cancel = d.between(ms, 5*latency)
	case 1:
		c.deadline = d.between(ms, 20*latency)
	}
	return c
}

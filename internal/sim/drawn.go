package sim

import (
	"fmt"
	"strings"
	"time"
)

// A DrawnWorld is a host, its callers and a fault, all drawn from a seed by
// [Draw]. It is only a description, so it can be played any number of times.
type DrawnWorld struct {
	Seed int
	Kind WorldKind

	span      time.Duration // about how long a plain client takes over the calls
	processes int           // each has a client of its own
	urls      urlStyle
	crowds    []crowd // the first makes the ordinary calls, and a kind may add more
	server    serverPlan

	replicas   int  // each plays server; zero is a host without any
	strikesAll bool // the trouble is on every replica, and not only the first
}

// A route is one endpoint of the host.
type route struct {
	verb    verb
	path    string
	latency time.Duration // the mean; for a long poll, the longest that it is held
	weight  float64       // how often it is called, against the crowd's other routes

	longPoll bool // it waits for an event, and takes none of the server's workers
	saysWait bool // the long poll's query tells how long it may be held
	streamed bool // its answer is long, and of unknown length
}

type verb string

const (
	plainGet    verb = "GET"
	keylessPost verb = "POST"
	keyedPost   verb = "keyed POST"
)

// A urlStyle is where a call's item appears in its URL.
type urlStyle string

const (
	numberInPath  urlStyle = "/123"
	wordInPath    urlStyle = "/word"
	numberInQuery urlStyle = "?id=123"
	notInURL      urlStyle = "no id"
)

// A crowd is a set of callers who behave alike. It makes the same calls
// whatever the client, so a loop that is refused quickly uses up its list.
type crowd struct {
	routes   []route
	calls    int
	deadline time.Duration // zero is none

	pace       pace
	from, over time.Duration // when open and bursty callers start, and for how long they come
	size       int           // the workers of a loop, or the calls in a burst
	rest       time.Duration // a loop worker's pause between calls

	// With nesting, each call goes to outer, and makes inner calls to the routes.
	nesting nesting
	outer   route
	inner   int
}

type pace string

const (
	openPace  pace = "open"   // calls arrive at random, whatever the answers
	loopPace  pace = "loop"   // each worker makes its next call when its last has ended
	burstPace pace = "bursts" // calls arrive in equal batches
)

// A nesting is how a call comes to depend on other calls to the same host.
type nesting string

const (
	// holdingBody makes the inner calls while the outer response is half read.
	holdingBody nesting = "holding the body of"
	// calledBack makes them before the outer response comes: the host has called
	// the program back, and waits for it.
	calledBack nesting = "called back during"
)

// A serverPlan is one server's capacity, and what goes wrong with that server.
type serverPlan struct {
	capacity capacity
	workers  int     // unless the capacity is ample
	jitter   float64 // the standard deviation of the logarithm of a latency
	trouble  trouble
}

type capacity string

const (
	ample      capacity = "ample"
	queueing   capacity = "queueing"   // drops the work of a caller who has left
	backlogged capacity = "backlogged" // queues too, but does that work all the same
	shedding   capacity = "shedding"   // answers 503 when as many wait as it has workers
)

// A trouble is a fault that lasts for part of a world. The zero value is none.
type trouble struct {
	from, to time.Duration
	under    string  // it strikes only the paths with this prefix
	slowdown float64 // multiplies latencies, unless zero
	share    float64 // of the attempts, which fail with the symptom
	symptom  symptom
}

type symptom string

const (
	answers503  symptom = "503"
	answers500  symptom = "500"
	refusesDial symptom = "refused dial"
	hangs       symptom = "hang"
)

func (tr trouble) isOutage() bool { return tr.share == 1 && tr.under == "" }

// String describes the world in one line.
func (d DrawnWorld) String() string {
	parts := []string{fmt.Sprintf("seed %d, %s, %v, URLs %s", d.Seed, d.Kind, brief(d.span), d.urls)}
	for _, c := range d.crowds {
		parts = append(parts, c.String())
	}
	server := string(d.server.capacity)
	if d.server.capacity != ample {
		server += fmt.Sprintf(", %d workers", d.server.workers)
	}
	if d.replicas > 0 {
		server += fmt.Sprintf(" on each of %d replicas, fault on all: %t", d.replicas, d.strikesAll)
	}
	return strings.Join(append(parts, server, d.server.trouble.String()), " | ")
}

func (c crowd) String() string {
	text := fmt.Sprintf("%d calls, %s", c.calls, c.pace)
	if c.pace == openPace {
		text += fmt.Sprintf(" at %.0f/s", float64(c.calls)/c.over.Seconds())
	} else {
		text += fmt.Sprintf(" of %d", c.size)
	}
	if c.from > 0 {
		text += fmt.Sprintf(" from %v", brief(c.from))
	}
	if c.deadline > 0 {
		text += fmt.Sprintf(", deadline %v", brief(c.deadline))
	}
	if c.nesting != "" {
		text += fmt.Sprintf(", %d more while %s %v", c.inner, c.nesting, c.outer)
	}
	var routes []string
	for _, r := range c.routes[:min(len(c.routes), 4)] {
		routes = append(routes, fmt.Sprintf("%.0f%% %v", 100*r.weight/totalWeight(c.routes), r))
	}
	if len(routes) < len(c.routes) {
		routes = append(routes, "...") // further tenants, who are alike
	}
	return text + ": " + strings.Join(routes, ", ")
}

func (r route) String() string {
	path := r.path
	if r.saysWait {
		path += "?wait"
	}
	return fmt.Sprintf("%s %s %v", r.verb, path, brief(r.latency))
}

func (tr trouble) String() string {
	when := fmt.Sprintf("from %v to %v", brief(tr.from), brief(tr.to))
	switch {
	case tr.slowdown > 0:
		return fmt.Sprintf("%.1f times slower %s", tr.slowdown, when)
	case tr.share > 0:
		return fmt.Sprintf("%s for %.0f%% of %s/* %s", tr.symptom, 100*tr.share, tr.under, when)
	}
	return "no fault"
}

// brief rounds a duration for reading.
func brief(d time.Duration) time.Duration {
	if d < second {
		return d.Round(ms)
	}
	return d.Round(100 * ms)
}

package property_test

import (
	"math"
	"math/rand/v2"
	"net/http"
	"time"
)

// scene is a host, what goes wrong with it, and the program that calls it.
type scene struct {
	seed      uint64
	span      time.Duration // calls start within it, and the phases divide it evenly
	endpoints []endpoint
	phases    []phase
	callers   []caller
	patience  time.Duration
	conflicts float64 // the share of repeated keys that get a 409, since the first request is still running
}

// endpoint is one sort of request.
type endpoint struct {
	method         string
	key, condition string // the names of the headers that it sets, if any
	body           string // "", "replayable" or "one-shot"
	url            string // {n} stands for the call's number, and {word} for that in letters
	latency        time.Duration
	slowShare      float64 // of the answers, which take 30 times as long
}

// phase is a stretch of time in which the host behaves in one way.
type phase struct {
	trouble  string
	share    float64 // of the requests or items that fail, if only some do
	capacity int     // of an overloaded host
	failures []failure
}

// failure is one way for a request to fail.
type failure struct {
	how        string // "status", "refused", "reset" or "hang"
	status     int
	retryAfter string        // the header, or "date" for one that is a few seconds away
	takes      time.Duration // zero for as long as an answer
	bodyTakes  time.Duration
}

// caller is one part of the program.
type caller struct {
	manner         string // "open loop", "workers" or "burst"
	calls, workers int
	begins, pause  time.Duration // of a burst or of workers
	deadline       time.Duration // zero for none
}

// dice draws the parts of a scene. Unlike rapid, it does not favour small values,
// and a host is put under strain only by large ones.
type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func pick[T any](d dice, values ...T) T { return values[d.IntN(len(values))] }

// several draws from one to most things.
func several[T any](d dice, most int, draw func() T) []T {
	all := make([]T, 1+d.IntN(most))
	for i := range all {
		all[i] = draw()
	}
	return all
}

// between makes each order of magnitude equally likely.
func between[T int | float64 | time.Duration](d dice, least, most T) T {
	return T(float64(least) * math.Pow(float64(most)/float64(least), d.Float64()))
}

func drawScene(seed uint64) scene {
	d := newDice(seed, 0)
	latency := between(d, ms, pick(d, 200*ms, time.Minute))
	s := scene{seed: seed, span: max(between(d, 4*time.Second, 5*time.Minute), 4*latency), conflicts: pick(d, 0, 0.3)}
	s.endpoints = several(d, 4, func() endpoint { return d.endpoint(latency) })
	s.phases = append(several(d, 4, d.phase), d.phase())
	if d.IntN(4) > 0 { // otherwise the client may never have seen the host well
		s.phases[0].trouble = "none"
	}
	s.callers = several(d, 3, func() caller { return d.caller(s.span, latency) })
	return s
}

func drawPatientScene(seed uint64) scene {
	s := drawScene(seed)
	s.patience = between(newDice(seed, 1), 100*ms, 20*time.Minute)
	for i := range s.callers { // each of these calls makes more attempts
		s.callers[i].calls /= 2
	}
	return s
}

func (d dice) endpoint(latency time.Duration) endpoint {
	e := endpoint{
		method:    pick(d, "GET", "GET", "GET", "HEAD", "POST", "POST", "PATCH", "PUT", "PUT", "DELETE"),
		url:       pick(d, "/rpc", "/items/{n}", "/search?q={n}", "/users/{word}/keys", "/{word}", "/a/{n}/b/{word}?c={n}"),
		latency:   between(d, latency/3, latency*3),
		slowShare: pick(d, 0, 0, 0.02, 0.2),
	}
	if !e.reads() {
		e.key = pick(d, "", "", "", "Idempotency-Key", "X-Idempotency-Key")
		e.condition = pick(d, "", "", "", "If-Match", "If-None-Match", "If-Unmodified-Since")
		e.body = pick(d, "", "replayable", "replayable", "one-shot")
	}
	return e
}

func (e endpoint) reads() bool { return e.method == http.MethodGet || e.method == http.MethodHead }

func (d dice) phase() phase {
	return phase{
		trouble:  pick(d, "none", "outage", "outage", "outage", "some requests", "some requests", "some items", "one URL", "sheds", "queues"),
		share:    between(d, 0.02, 0.9),
		capacity: between(d, 1, 30),
		failures: several(d, 3, d.failure),
	}
}

func (d dice) failure() failure {
	return failure{
		how:        pick(d, "status", "status", "status", "status", "status", "refused", "reset", "hang"),
		status:     pick(d, 403, 408, 409, 429, 429, 429, 500, 502, 503, 503, 503, 504),
		retryAfter: pick(d, "", "", "", "", "", "0", "1", "3", "120", "date"),
		takes:      pick(d, 0, ms, between(d, ms, time.Minute)),
		bodyTakes:  pick(d, 0, 0, between(d, ms, time.Minute)),
	}
}

func (d dice) caller(span, latency time.Duration) caller {
	c := caller{
		manner:   pick(d, "open loop", "open loop", "workers", "workers", "burst"),
		calls:    between(d, 40, 400),
		workers:  between(d, 1, 64),
		begins:   time.Duration(d.Int64N(int64(span / 2))),
		deadline: pick(d, 0, 0, between(d, latency, 100*latency), between(d, time.Second, 2*time.Minute)),
	}
	c.pause = pick(d, 0, span*time.Duration(c.workers)/time.Duration(c.calls))
	if c.manner == "burst" && d.IntN(8) == 0 {
		c.calls = 1200
	}
	return c
}

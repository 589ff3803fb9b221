package balance

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/evidence"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// An endpoint rests for shortestRest, and twice as long each time that it fails
// again, up to longestRest. After longestRest without a rest it starts afresh.
const (
	shortestRest = 250 * time.Millisecond
	longestRest  = 10 * time.Second
)

// endpoint is where an attempt goes. The state's lock guards all but the first group of fields.
type endpoint struct {
	source *source
	pin    dial.Pin
	label  string // the address of pin, if its name has several
	seed   uint64 // for affinity
	doubt  stack.Doubt
	bodies openBodies

	weight float64
	bit    stack.Endpoints

	inFlight  int       // attempts that await their headers
	lastPick  int       // the number of its latest attempt, among those of the host
	answerDue mono.Time // by when some attempt in flight should have been answered; zero if unknown

	// These are totals, for metrics.
	attempts, failures, answers int
	answerTime                  time.Duration

	kinds      map[*evidence.Kind]kindRecord // a host has a bounded number of kinds
	lastResult mono.Time                     // when it last had a result that counted, good or bad
	goodSent   mono.Time                     // when the newest attempt that had a good answer was sent
	streak     int                           // the failure streak: slow or failed results in a row
	badShare   float64                       // the failure rate, slow results included, as a moving average over about 32

	hung    bool // its latest attempt to end took all the time that its call had
	resting bool
	rest    time.Duration // the length of its latest rest
	restEnd mono.Time
}

// kindRecord is how an endpoint has lately answered one kind of request.
type kindRecord struct {
	latency  time.Duration // of its latest good answer
	refusals int           // failures and error statuses since then
	refused  mono.Time     // when the latest of those came
}

// openBodies counts the response bodies that an endpoint is still sending.
type openBodies struct{ atomic.Int32 }

// BodyEnded implements stack.Hook.
func (b *openBodies) BodyEnded(*stack.Tail, transport.Class) { b.Add(-1) }

// load returns how many requests e is working on.
func (e *endpoint) load() int { return e.inFlight + int(e.bodies.Load()) }

// name returns how e is shown: as its address, its listed URL, or the name of the host.
func (e *endpoint) name(host string) string {
	if from := e.source; from.host != "" {
		host = from.scheme + "://" + from.host + from.rawPrefix
	}
	return cmp.Or(e.label, host)
}

// IsEndpoint implements stack.Source.
func (*endpoint) IsEndpoint() {}

// clearlySlower returns the latency that is clearly slower than usual. The floor
// keeps the jitter of a quick host, such as 4 ms against 1 ms, from counting.
func clearlySlower(usual time.Duration) time.Duration { return 3*usual + 10*time.Millisecond }

// begin counts an attempt in flight. Usual is the host's latency for its kind, or 0 if that is unknown.
func (e *endpoint) begin(now mono.Time, usual time.Duration) {
	e.inFlight++
	if due := now.Add(clearlySlower(usual)); usual > 0 && (e.answerDue == 0 || due < e.answerDue) {
		e.answerDue = due
	}
}

// stalled reports whether e has gone quiet with requests in flight. That shows a
// hang long before any of them times out, so few calls are lost to it.
func (e *endpoint) stalled(now mono.Time) bool { return e.answerDue != 0 && now > e.answerDue }

// startRest begins a rest. If escalate is set and the last rest was recent, the new rest is twice as long.
func (e *endpoint) startRest(now mono.Time, escalate bool) {
	if !escalate || !e.resting && now.Sub(e.restEnd) > longestRest {
		e.rest = 0
	}
	e.rest = min(max(2*e.rest, shortestRest), longestRest)
	e.resting, e.restEnd = true, now.Add(e.rest)
	e.source.lookup.stale = true
	e.source.state.listResting()
}

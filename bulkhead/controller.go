package bulkhead

import (
	"math"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/evidence"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	// A proven limit that no call has needed for this long says nothing of the host any more.
	proofLasts = time.Minute
	// soonestReview is the least time between two checks that a proven limit has not stalled.
	soonestReview = 100 * time.Millisecond
)

// sample is the result of one attempt.
type sample struct {
	kind        sampleKind
	concurrency int // attempts in flight when this attempt was sent, itself included
	ahead       int // attempts sent before it that were still in flight when it ended
	ended       mono.Time
	took        time.Duration
	// allowed is the time that its call had in all.
	allowed time.Duration
}

type sampleKind uint8

const (
	uninformative sampleKind = iota
	answered
	timedOut
	shed // a 503
	otherResponse
)

func (s *sample) sent() mono.Time { return s.ended.Add(-s.took) }

// controller sets the limit on calls that await their headers. Many calls in flight
// are no sign of trouble, since a slow host needs them. So the limit is the most allowed,
// unless a rule has proved that the host cannot take more. The limit is then called proven.
//
// Each of the two rules watches for one kind of loss that too many calls in flight can cause.
// Once it has seen that loss it steers the limit, until it finds that a limit does not help.
type controller struct {
	limit, most int
	adaptive    bool

	queueing queueing
	shedding shedding
	provenBy transport.RuleName // empty unless the limit is proven
	needed   mono.Time          // when a proven limit last held calls back

	latency  evidence.Mean
	answers  int // since the last review
	reviewed mono.Time
}

func (c *controller) configure(cfg Config) {
	if most := cfg.hardLimit(); cfg.Adaptive != c.adaptive || most != c.most {
		c.most, c.adaptive, c.provenBy = most, cfg.Adaptive, ""
		c.limit, c.queueing = most, queueing{adaptive: cfg.Adaptive}
	}
}

func (c *controller) proven() bool { return c.provenBy != "" }

// observe takes in one attempt. Demand is the number of calls that await their headers or a slot.
func (c *controller) observe(s sample, demand int) {
	if s.kind == answered {
		c.latency.Add(s.took, evidence.UsualAnswers)
		c.answers++
	}
	c.queueing.learn(s)
	if !c.proven() {
		c.seekProof(s)
		return
	}
	saturated := demand >= c.limit
	if saturated {
		c.needed = s.ended
	}
	if c.provenBy == transport.RuleQueueing {
		c.limit = c.queueing.steer(s, saturated)
	} else {
		c.limit = c.shedding.steer(s, c.limit, saturated)
	}
	if c.limit == 0 || c.limit >= c.most {
		c.lift()
	}
	c.expire(s.ended)
}

// lift gives up any proof, and with it the lower limit.
func (c *controller) lift() { c.provenBy, c.limit = "", c.most }

// seekProof asks each rule whether s completes its proof.
func (c *controller) seekProof(s sample) {
	if limit := c.queueing.prove(s); limit > 0 {
		c.provenBy, c.limit, c.needed = transport.RuleQueueing, limit, s.ended
	} else if limit := c.shedding.prove(s); limit > 0 {
		c.provenBy, c.limit, c.needed = transport.RuleShedding, limit, s.ended
	}
}

// expire lifts a proven limit that no call has needed for a long time.
func (c *controller) expire(now mono.Time) {
	if now.Sub(c.needed) >= proofLasts {
		c.lift()
	}
}

// maxWait returns how long a call may wait for a slot. Under an adaptive limit that has
// lowered the latency, that is the time of one answer, so that admitted calls stay quick.
func (c *controller) maxWait() time.Duration {
	if c.adaptive && c.provenBy == transport.RuleQueueing && c.queueing.current.helped {
		return c.latency.Value
	}
	return math.MaxInt64
}

// startReview begins a period in which answers are counted, for reviewStall.
func (c *controller) startReview() { c.answers, c.reviewed = 0, mono.Now() }

// reviewAt returns when that period ends.
func (c *controller) reviewAt() mono.Time {
	if !c.proven() {
		return mono.Never
	}
	return c.reviewed.Add(max(2*c.latency.Value, soonestReview))
}

// reviewStall ends the period if that is due, and reports whether the proven limit has stalled.
// In twice the latency, 40 slots should yield 80 answers. With under 20, the slots are
// held by calls that hang, or that wait for calls of their own.
func (c *controller) reviewStall() bool {
	if mono.Now() < c.reviewAt() {
		return false
	}
	stalled := 2*c.answers < c.limit
	c.startReview()
	if stalled && c.provenBy == transport.RuleShedding {
		c.lift() // a mistake here costs only a few 503s
	}
	return stalled
}

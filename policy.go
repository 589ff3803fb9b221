package resilienthttp

import (
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/resilienthttp/resilienthttp/balance"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/coalesce"
	"github.com/resilienthttp/resilienthttp/deadline"
	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/resume"
	"github.com/resilienthttp/resilienthttp/retry"
	"github.com/resilienthttp/resilienthttp/timeout"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Policy is how one host is called. A field left as it is found is automatic or
// has a safe default; a number that you set is obeyed to the letter.
//
// Edit single fields. A Config that you replace whole loses its defaults.
type Policy struct {
	Timeout  timeout.Config
	Limiter  limiter.Config
	Bulkhead bulkhead.Config
	Breaker  breaker.Config
	Retry    retry.Config
	Balance  balance.Config
	Fallback fallback.Config
	Deadline deadline.Config
	Resume   resume.Config
	Coalesce coalesce.Config

	// Patience is how long after its start a call would rather wait than fail, within its
	// deadline. The default is 0, which fails fast. Set it for a batch job.
	//
	// Until then a call waits in place of each refusal: at an open breaker, for a slot, for
	// a rate limit and for a Retry-After. While the host is down or throttling, a call that is
	// safe to resend also goes past Retry.MaxAttempts. A call that gets a plain 500, or
	// fails while others succeed, has only its usual attempts.
	//
	// A MaxAttempts, MaxRetryAfter or MaxWait that differs from its default wins for its own layer.
	Patience time.Duration

	// MaxConnectionAge is how long a connection may take new requests, less up to a tenth
	// at random. A busy client then follows DNS, and finds new replicas. Requests in flight
	// run to their end. The default is 0, which sets no limit.
	//
	// Like Timeout.Connect, it needs our base transport: a nil next, or [transport.NewBase].
	// Over any other it does nothing.
	MaxConnectionAge time.Duration

	// ObserveOnly makes the client act as a plain one, and only report what the rest of the policy
	// would have done. Each call is sent once, and is never delayed, cut, refused, shared or given a
	// substitute. It still goes to an endpoint of Balance, and through WrapAttempt.
	//
	// So this also drops your own rate limits, timeouts and failover, and whatever
	// [Transport.SetLevel] or [Transport.SetBreaker] would refuse.
	ObserveOnly bool

	// Classify says what the result of an attempt means to the layers. The
	// default is [transport.Classify].
	Classify transport.Classifier

	// WrapAttempt, if set, wraps the transport underneath, for code that must see
	// each attempt: signing, logging or tracing. [New] and [Transport.Reload] call it once for each
	// host pattern and route. The transport that it returns is below every layer, and can learn
	// from [AttemptNumber] which attempt it is given.
	//
	// Like any transport of your own, it may add credentials, which bears on what
	// the stale cache stores; see [fallback.AsServerAllows].
	WrapAttempt func(next http.RoundTripper) http.RoundTripper

	// Partition, if set, says which tenant a request is for. Each key has a breaker of
	// its own and a fair share of the slots and tokens: four fifths of what the others
	// leave. The empty key has the host's breaker. A client remembers 16,384 keys, and
	// they are never logged or made labels. It is called from many goroutines.
	Partition func(*http.Request) string

	// Priority is how much the host matters, for the degradation level and for
	// readiness. The default is [degrade.Standard].
	Priority degrade.Priority
}

func defaultPolicy() Policy {
	return Policy{
		Timeout:  timeout.DefaultConfig(),
		Limiter:  limiter.DefaultConfig(),
		Bulkhead: bulkhead.DefaultConfig(),
		Breaker:  breaker.DefaultConfig(),
		Retry:    retry.DefaultConfig(),
		Balance:  balance.DefaultConfig(),
		Fallback: fallback.DefaultConfig(),
		Deadline: deadline.DefaultConfig(),
		Classify: transport.Classify,
	}
}

func (p *Policy) validate() error {
	return errors.Join(
		p.Timeout.Validate(),
		p.Limiter.Validate(),
		p.Bulkhead.Validate(),
		p.Breaker.Validate(),
		p.Retry.Validate(),
		p.Balance.Validate(),
		p.Fallback.Validate(),
		p.Deadline.Validate(),
		config.Span("Patience", p.Patience),
		config.Span("MaxConnectionAge", p.MaxConnectionAge),
		config.Check(p.Classify != nil, "Classify", "nil", "a function"),
		config.Check(p.Priority >= degrade.Optional && p.Priority <= degrade.Critical,
			"Priority", p.Priority, "degrade.Optional, Standard or Critical"),
	)
}

// clone returns a copy that can be edited without changing p.
func (p *Policy) clone() Policy {
	c := *p
	c.Limiter.Windows = slices.Clone(p.Limiter.Windows)
	c.Balance.Endpoints, c.Balance.Backup = slices.Clone(p.Balance.Endpoints), slices.Clone(p.Balance.Backup)
	c.Balance.Weights = maps.Clone(p.Balance.Weights)
	return c
}

// longestWait returns the longest wait that the user has allowed, or 0 if none is above its default.
func (p *Policy) longestWait() time.Duration {
	wait := p.Breaker.MaxWait
	if p.Limiter.MaxWait > limiter.DefaultConfig().MaxWait {
		wait = max(wait, p.Limiter.MaxWait)
	}
	if p.Retry.MaxRetryAfter > retry.DefaultConfig().MaxRetryAfter {
		wait = max(wait, p.Retry.MaxRetryAfter)
	}
	return wait
}

package resilienthttp

import (
	"crypto/sha256"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/balance"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/coalesce"
	"github.com/resilienthttp/resilienthttp/deadline"
	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/routetree"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/resume"
	"github.com/resilienthttp/resilienthttp/retry"
	"github.com/resilienthttp/resilienthttp/timeout"
	"github.com/resilienthttp/resilienthttp/transport"
)

// service is what the client knows of one name and port. It lasts as long as the
// host is remembered, whatever becomes of its policy.
type service struct {
	stack.Service
	*scope
	addr hostname.Addr

	retry    stack.Configurable[retry.Config]
	coalesce stack.Layer[coalesce.Config]
	resume   stack.Layer[resume.Config]
	tenants  stack.PerTenant[struct{}] // only counts them
	plan     atomic.Pointer[plan]

	mu     sync.Mutex        // held to configure, and for the fields below
	routes map[string]*scope // by the Key of the route's pattern, so it outlasts a reload
	mode   breaker.Mode
}

// scope is the state of the layers that a route can have beside its host's.
type scope struct {
	pattern  routetree.Pattern // zero for a host
	breaker  stack.Breaker[breaker.Config, breaker.Mode]
	limiter  stack.Limiter[limiter.Config]
	bulkhead stack.Bulkhead[bulkhead.Config, bulkhead.Stats]
	balance  stack.Balancer[balance.Config]
	target   *balance.Config // where its calls went under the latest policy
}

// newService runs under the host table's lock, so it may report nothing.
func (t *Transport) newService(addr hostname.Addr) *service {
	s := &service{
		scope:    t.newScope(),
		addr:     addr,
		retry:    stack.NewLayer[stack.Configurable[retry.Config]](),
		coalesce: stack.NewLayer[stack.Layer[coalesce.Config]](),
		resume:   stack.NewLayer[stack.Layer[resume.Config]](),
	}
	s.Name = addr.String()
	t.adopt(s, t.rules.Load().match(addr))
	t.controls.apply(s)
	s.Listener, s.Followers = t.listener, t.observers.followers()
	return s
}

func (t *Transport) newScope() *scope {
	return &scope{
		breaker:  stack.NewLayer[stack.Breaker[breaker.Config, breaker.Mode]](),
		limiter:  t.limiter.Sibling(),
		bulkhead: stack.NewLayer[stack.Bulkhead[bulkhead.Config, bulkhead.Stats]](),
		balance:  stack.NewLayer[stack.Balancer[balance.Config]](),
	}
}

// compile returns the chain of r, which has been configured. It changes no state.
//
// The layer packages join from the outermost to the innermost, each at the places that package stack lists.
// Resuming and coalescing come last, since they go by the settings of retries and of the stale cache.
func (t *Transport) compile(s *service, r *route) *stack.Route {
	p := &r.policy
	ch := &stack.Chain{
		Pattern: r.label.route.Text, Patience: p.Patience, ObserveOnly: p.ObserveOnly,
		Base: r.base, Opaque: r.opaque(), Classify: p.Classify,
	}
	ch.Successor = func(req *http.Request) *stack.Route { return t.successor(s, r, req) }
	if p.Partition != nil {
		ch.Partition = func(req *http.Request) *stack.TenantEntry { return t.tenant(s, p.Partition(req)) }
	}
	t.cache.Join(p.Fallback, ch)
	ch.AddCall(stack.AtShed, t.controls.shed(p.Priority))
	stack.NewLayer[stack.Layer[timeout.Config]]().Join(p.Timeout, ch)
	r.breaker.Join(p.Breaker, ch)
	for _, l := range r.limits { // a route's come first, so that its flood spends nothing of the host's
		l.limiter.Join(*l.pace, ch)
		l.bulkhead.Join(*l.room, ch)
	}
	s.retry.Join(p.Retry, ch)
	r.balance.Join(p.Balance, ch)
	ch.AddAttempt(stack.AtBalance, limitConnectionAge(p.MaxConnectionAge))
	ch.AddAttempt(stack.AtNumber, numberAttempts(p))
	if !p.ObserveOnly {
		stack.NewLayer[stack.Layer[deadline.Config]]().Join(p.Deadline, ch)
		s.resume.Join(p.Resume, ch)
		s.coalesce.Join(p.Coalesce, ch)
	}
	return stack.NewRoute(&s.Service, ch)
}

// limitConnectionAge returns the layer that tells the base transport of MaxConnectionAge, or nil if that is off.
func limitConnectionAge(age time.Duration) stack.AttemptLayer {
	if age == 0 {
		return nil
	}
	return func(next stack.Sender) stack.Sender {
		return func(a stack.Attempt) stack.Result {
			a.Req = a.Req.WithContext(dial.WithMaxAge(a.Req.Context(), age))
			return next(a)
		}
	}
}

// tenant acquires the tenant of s that has the given key.
func (t *Transport) tenant(s *service, key string) *stack.TenantEntry {
	if len(key) > 2*sha256.Size {
		sum := sha256.Sum256([]byte(key))
		key = string(sum[:])
	}
	if entry := t.tenants.Acquire(stack.TenantKey{Service: &s.Service, Key: key}); entry != nil {
		return entry
	}
	return t.tenants.Add(stack.TenantKey{Service: &s.Service, Key: strings.Clone(key)}, func() *stack.Tenant {
		tenant := &stack.Tenant{Keyless: key == ""}
		s.tenants.Of(tenant, func() (none struct{}) { return none })
		return tenant
	})
}

// setMode gives every breaker of s the mode, and returns the states of the host's own before and after.
func (s *service) setMode(mode breaker.Mode) (from, to transport.BreakerState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mode = mode
	for _, route := range s.routes {
		route.breaker.SetMode(mode)
	}
	return s.breaker.SetMode(mode)
}

func (s *service) policy() *Policy { return &s.plan.Load().policy }

func (s *service) named() bool { return s.Named.Load() }

// busy reports whether a response body still holds a slot of s.
func (s *service) busy() bool { return s.bulkhead.Stats().InFlight > 0 }

package resilienthttp

import (
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/deadline"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/retry"
	"github.com/resilienthttp/resilienthttp/timeout"
)

// host is the stack for one name and port.
type host struct {
	*stack.Host
	addr     hostname.Addr
	policy   *Policy
	breaker  *breaker.Transport
	bulkhead *bulkhead.Transport
}

// newHost builds the stack. Each decorator gives two layers, and one that is
// switched off is nil and left out.
func (t *Transport) newHost(addr hostname.Addr) *host {
	rule := t.rules.match(addr)
	p := &rule.policy
	s := stack.NewHost(t.base)
	s.Name, s.Named, s.Classify, s.Patience, s.Cache = addr.String(), rule.exact(), p.Classify, p.patience(), t.cache

	h := &host{Host: s, addr: addr, policy: p}
	h.breaker, h.bulkhead = breaker.New(s, use(p.Breaker)), bulkhead.New(s, use(p.Bulkhead))
	t.controls.apply(h)
	s.Observer = t.observer // only now: the host table is locked, so nothing may be reported

	respond, stale := stack.Split(fallback.New(s, use(p.Fallback)))
	totalTimeout, attemptTimeout := stack.Split(timeout.New(s, use(p.Timeout)))
	paceCalls, paceWire := stack.Split(limiter.New(s, use(p.Limiter)))
	retries, traceDelivery := stack.Split(retry.New(s, use(p.Retry)))
	_, sendDeadline := stack.Split(deadline.New(s, use(p.Deadline)))
	refuseEarly, circuit := stack.Split(h.breaker)
	slots, measureLoad := stack.Split(h.bulkhead)

	s.Chain(
		observeCalls(s), // sees what the caller gets
		respond, stale,  // cover every failure and refusal below
		t.controls.shed(p.Priority),
		totalTimeout, // its time includes the waits below
		refuseEarly,  // so that no call waits for a host that is down
		paceCalls,    // before slots, so that waiting for a token holds none
		slots,
		circuit, // counts a call once, after its retries
		retries, // the layers below run for each attempt
		paceWire,
		measureLoad,
		sendDeadline, // after every wait, and above the attempt's own copy of the request
		attemptTimeout,
		traceDelivery,
	)
	return h
}

// use returns the edit that makes a decorator's Config cfg.
func use[C any](cfg C) func(*C) { return func(c *C) { *c = cfg } }

// Pinned implements hosttable.Value.
func (h *host) Pinned() bool { return h.Named }

// Busy implements hosttable.Value. A response body that holds a slot keeps its host.
func (h *host) Busy() bool { return h.bulkhead.Stats().InFlight > 0 }

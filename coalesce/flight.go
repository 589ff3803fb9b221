package coalesce

import (
	"context"
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/identity"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/internal/timelimit"
	"github.com/resilienthttp/resilienthttp/transport"
)

// flight is one request and the calls that wait for it: the leader, whose request it
// copies, and the followers. It runs on a goroutine of its own and under nobody's
// deadline, until the last of them has left.
type flight struct {
	*layer
	key    key
	ctx    detached
	cancel context.CancelCauseFunc

	// These are guarded by the state's lock.
	waiting    int // how many calls, the leader included
	leaderLeft bool
	wanted     bool // a second call has come, whether or not it waits

	done     chan struct{} // closed when the fields below are final
	req      *http.Request
	result   stack.Result // the leader's alone, unless it is shared
	shared   bool
	content  []byte
	varied   identity.Digest // of req, by the response's Vary
	panicked any
}

func newFlight(l *layer, k key, req *http.Request) *flight {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(req.Context()))
	return &flight{layer: l, key: k, ctx: detached{ctx}, cancel: cancel, waiting: 1, done: make(chan struct{})}
}

// detached is the context of a flight. If the last call left for lack of time, Err
// reports a deadline, so that a host which hangs is still blamed.
type detached struct{ context.Context }

func (d detached) Err() error {
	if neterr.IsTimeout(context.Cause(d.Context)) {
		return context.DeadlineExceeded
	}
	return d.Context.Err()
}

// mayAnswer is what the leader's fallback said when the flight began.
type mayAnswer bool

func (m mayAnswer) MayAnswer(*http.Request) bool { return bool(m) }

// start sends a copy of the leader's call, which holds nothing that ends with that call.
func (f *flight) start(c stack.Call) {
	f.req = c.Req.Clone(f.ctx)
	f.req.Cancel = nil //nolint:staticcheck // http.Client.Timeout sets it
	c.Fallback = mayAnswer(c.MayGetFallback())
	route := c.Route()
	go func() {
		defer f.land()
		defer func() { f.panicked = recover() }() // for the leader to raise
		id := identity.Of(f.req)
		f.result = route.Run(func(own stack.Call) stack.Result {
			own.LeaderDue = c.Deadline
			c.Origin, c.Req, c.Deadline, c.Total = own.Origin, own.Req, mono.Never, 0
			return f.next(c)
		}, f.req)
		f.shared = f.readForSharing(&id)
	}()
}

// closeToNewcomers needs the lock.
func (f *flight) closeToNewcomers() {
	if f.flights[f.key] == f {
		delete(f.flights, f.key)
	}
}

// land hands the result to the calls that are still waiting.
func (f *flight) land() {
	f.mu.Lock()
	f.closeToNewcomers()
	close(f.done)
	ownerless := f.leaderLeft && !f.shared
	f.mu.Unlock()
	if ownerless && f.result.Resp != nil {
		f.result.Resp.Body.Close()
	}
}

func (f *flight) landed() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

// leave takes a call off the flight, and reports false if the result has come after all.
// Nobody may join afterwards, or newcomers could keep a request that hangs alive for ever.
func (f *flight) leave(leads bool, why error) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.landed() {
		return false
	}
	f.closeToNewcomers()
	f.leaderLeft = f.leaderLeft || leads
	if f.waiting--; f.waiting == 0 {
		f.cancel(why)
	}
	return true
}

// await returns the result of c, whose request is id.
func (f *flight) await(c stack.Call, id *identity.Identity, leads bool) stack.Result {
	began := mono.Now()
	f.sleep(&c)
	if !leads {
		c.Waited(began, transport.ReasonShared, transport.Rule{})
	}
	if !f.landed() {
		if stopped := c.Stopped(); f.leave(leads, stopped.Err) {
			return stopped
		}
	}
	switch {
	case leads && f.shared:
		return f.copyFor(c, f.result.Sends)
	case leads:
		return f.handOver(c)
	case f.shared && f.variedIn(id) != f.varied:
		f.remember(hint{vary: f.vary()})
	case stack.MayPass(f.result.Class) && c.PatienceLeft() > 0: // c would still rather wait than fail
	case f.shared:
		c.Note(transport.Event{Kind: transport.KindCoalesced, Reason: transport.ReasonShared})
		return f.copyFor(c, 0)
	}
	if r, reloaded := c.TurnBack(); reloaded { // under the new policy the calls can share a request again
		return r
	}
	c.Note(transport.Event{Kind: transport.KindCoalesced, Reason: transport.ReasonNotShared})
	return f.next(c)
}

// sleep waits for the result, within the time limit of c. A shared request has no watchdog
// that would know of an automatic limit, so it is here that such a limit gets its overtime.
func (f *flight) sleep(c *stack.Call) {
	var overtime stack.Overtime
	defer overtime.End()
	for c.Sleep(mono.Until(c.Deadline), f.done) && !f.landed() && c.Automatic > 0 {
		longer := overtime.Ask(c.Origin, c.Total, timelimit.Long)
		if longer == 0 {
			return
		}
		c.Deadline, c.Total = c.Start.Add(longer), longer
	}
}

// variedIn returns a digest of the headers of the request id that the response's Vary names.
func (f *flight) variedIn(id *identity.Identity) identity.Digest {
	if f.result.Resp == nil {
		return identity.Digest{}
	}
	return id.Varied(f.result.Resp.Header["Vary"])
}

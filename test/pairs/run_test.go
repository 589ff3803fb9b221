package pairs_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

const (
	callHeader   = "X-Request-Id" // the cache key leaves it out, so calls can share an answer
	tenantHeader = "X-Tenant"
)

// call is one RoundTrip: what was drawn, and then what came of it.
type call struct {
	id                   int
	method, path, tenant string
	page                 string // those three together, which is also the content of the right answer
	exports, slow        bool   // exports says that the path is under /export/
	begins               time.Duration
	cancel, deadline     time.Duration // after it begins, or 0

	requests []*request
	ended    time.Duration
	got      stub.Result
}

func (c *call) String() string {
	return fmt.Sprintf("call %d (%s, from %v to %v, %d requests, status %d, error %v)",
		c.id, c.page, c.begins, c.ended, len(c.requests), c.got.Status, c.got.Err)
}

func (c *call) reads() bool    { return c.method == http.MethodGet }
func (c *call) mayLeave() bool { return c.cancel > 0 || c.deadline > 0 }
func (c *call) stale() bool    { return c.got.Resp != nil && fallback.IsStale(c.got.Resp) }
func (c *call) answered() bool {
	return c.got.Status == http.StatusOK && c.got.Err == nil && !c.stale()
}

// waitEnded returns when c was first sent, or ended without that.
func (c *call) waitEnded() time.Duration {
	if len(c.requests) == 0 {
		return c.ended
	}
	return min(c.requests[0].sent, c.ended)
}

// request is one attempt, as the host saw it.
type request struct {
	call        *call
	endpoint    string
	header      http.Header
	sent, ended time.Duration
	fault       string // how it failed, if it did
}

func (q *request) arrived() bool                  { return q.fault != "refused" }
func (q *request) inFlight(at time.Duration) bool { return q.sent <= at && at < q.ended }

// isHedge reports whether q was sent while an earlier request of its call was in flight.
func (q *request) isHedge() bool {
	earlier := q.call.requests[:slices.Index(q.call.requests, q)]
	return slices.ContainsFunc(earlier, func(e *request) bool { return e.inFlight(q.sent) })
}

// run plays a scene with a pair of features. It is the host too, and keeps the record that the checks read.
type run struct {
	scene
	pair       []feature
	client     *resilienthttp.Transport
	start      time.Time
	openBodies atomic.Int32

	mu       sync.Mutex
	requests []*request      // in the order of their sending
	failures []time.Duration // when a request met the fault, or was cut by a deadline
}

func (r *run) has(name string) bool {
	return slices.ContainsFunc(r.pair, func(f feature) bool { return f.name == name })
}

// healthyUntil reports whether nothing had failed by then.
func (r *run) healthyUntil(at time.Duration) bool {
	return len(r.failures) == 0 || at < r.failures[0]
}

// inFlight counts the requests that were in flight at a moment, of those that match.
func (r *run) inFlight(at time.Duration, matches func(*request) bool) int {
	return count(r.requests, func(q *request) bool { return q.inFlight(at) && matches(q) })
}

// version returns how many reloads there had been by then.
func (r *run) version(at time.Duration) int {
	if !r.has("reload") {
		return 0
	}
	n, _ := slices.BinarySearch(r.reloads, at+1)
	return n
}

// limitsBegin returns when the features' limits are first set.
func (r *run) limitsBegin() time.Duration {
	if !r.has("reload") || r.limitsFrom == 0 {
		return 0
	}
	return r.reloads[r.limitsFrom-1]
}

// limit is onHost for an edit that sets a limit.
func (r *run) limit(edit func(*policy)) option {
	if r.now() < r.limitsBegin() {
		return onHost(nil)
	}
	return onHost(edit)
}

func (r *run) now() time.Duration { return time.Since(r.start) }

func (r *run) options() resilienthttp.Option {
	// Without a Key, nothing that comes from a transport of our own would be stored or shared.
	trustHost := onHost(func(p *policy) { p.Fallback.Key = func(*http.Request) string { return "" } })
	return resilienthttp.WithOptions(trustHost, r.pair[0].option(r), r.pair[1].option(r))
}

func (r *run) play(t *testing.T) {
	r.start = time.Now()
	r.client = resilienthttp.New(stub.Func(r.serve), r.options())
	var wg sync.WaitGroup
	after := func(d time.Duration, f func()) { wg.Go(func() { time.Sleep(d); f() }) }
	if r.has("reload") {
		for _, at := range r.reloads {
			after(at, func() { assert.NoError(t, r.client.Reload(r.options())) })
		}
	}
	for _, c := range r.calls {
		after(c.begins, func() { r.perform(t, c) })
	}
	wg.Wait()
	synctest.Wait() // the loser of a hedge ends on another goroutine
}

func (r *run) perform(t *testing.T, c *call) {
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel) // no sooner, or it would tidy up after the client
	if c.cancel > 0 {
		time.AfterFunc(c.cancel, cancel)
	}
	if c.deadline > 0 {
		ctx, cancel = context.WithTimeout(ctx, c.deadline)
		t.Cleanup(cancel)
	}
	req := stub.Request(ctx, c.method, "https://"+hostName+c.path, "", callHeader, strconv.Itoa(c.id), tenantHeader, c.tenant)
	c.got = stub.Do(r.client, req)
	c.ended = r.now()
}

// serve is the host. It calls the trace hooks as net/http does, so the client can tell that a refused request never left.
func (r *run) serve(req *http.Request) (*http.Response, error) {
	q, takes := r.receive(req)
	defer func() { q.ended = r.now() }()
	if trace := httptrace.ContextClientTrace(req.Context()); trace != nil {
		trace.GetConn("")
		if q.arrived() {
			trace.GotConn(httptrace.GotConnInfo{})
		}
	}
	answer := stub.After(takes, stub.Reply(http.StatusOK, q.call.page, callHeader, strconv.Itoa(q.call.id)))
	if q.fault != "" {
		answer = faults[q.fault]
	}
	resp, err := answer(req)
	if errors.Is(err, context.DeadlineExceeded) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.failures = append(r.failures, r.now())
	}
	if err == nil {
		r.openBodies.Add(1)
		resp.Body = countedBody{resp.Body, &r.openBodies}
	}
	return resp, err
}

var faults = map[string]stub.Func{
	"503":     stub.After(5*ms, stub.Status(http.StatusServiceUnavailable)),
	"429":     stub.After(5*ms, stub.Status(http.StatusTooManyRequests, "Retry-After", "1")),
	"refused": stub.After(ms, stub.Fail(&net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED})),
	"reset":   stub.After(5*ms, stub.Reset()),
	"hang":    stub.Hang(),
}

// receive records req, and returns how long a good answer to it takes.
func (r *run) receive(req *http.Request) (q *request, takes time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	id, _ := strconv.Atoi(req.Header.Get(callHeader))
	c, f := r.calls[id], r.fault
	q = &request{call: c, endpoint: req.URL.Host, header: req.Header, sent: r.now()}
	r.requests, c.requests = append(r.requests, q), append(c.requests, q)

	exposed := f.only == "" || f.only == c.tenant || f.only == q.endpoint
	if exposed && f.from <= q.sent && q.sent < f.until {
		q.fault, r.failures = f.how, append(r.failures, q.sent)
	}
	if c.slow && len(c.requests) == 1 {
		return q, slowdown * r.latency
	}
	return q, r.latency
}

type countedBody struct {
	io.ReadCloser
	open *atomic.Int32
}

func (b countedBody) Close() error {
	b.open.Add(-1)
	return b.ReadCloser.Close()
}

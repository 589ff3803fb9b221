package systems

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/sim"
)

const (
	roundTrip = ms
	forever   = 10 * time.Minute // ends a request that nothing else would
)

// stage is one playing of one world with one client. It is also the network between the hosts.
type stage struct {
	seed  uint64
	urls  string // where a job's number appears: path, query or nowhere
	wrap  sim.Contender
	start time.Time
	hosts map[string]*host // complete before the first call

	mu   sync.Mutex
	jobs map[int]job
}

func newStage(w world, wrap sim.Contender) *stage {
	return &stage{seed: w.seed, urls: w.urls, wrap: wrap, start: time.Now(), hosts: map[string]*host{}, jobs: map[int]job{}}
}

func (s *stage) now() time.Duration { return time.Since(s.start) }

func (s *stage) add(name string, h *host) {
	h.tries, s.hosts[name] = map[int]uint64{}, h
}

// process starts a program that uses the client under test.
func (s *stage) process() program { return program{s, s.wrap(s)} }

// browser is an end user's own client, which is always plain.
func (s *stage) browser() program { return program{s, s} }

// jobKey carries the job beside the request, since a URL need not show it.
type jobKey struct{}

func (s *stage) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, h := req.Context(), s.hosts[req.URL.Host]
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	v := visit{job: ctx.Value(jobKey{}).(int), at: s.now(), origin: s.seed ^ hash(req.URL.Host)}
	r := h.arrive(&v)
	traceConnection(req, r != refused)
	switch r {
	case letIn:
		r = h.serve(ctx, v)
	case hangs:
		pause(ctx, forever)
	}
	switch {
	case !pause(ctx, roundTrip):
		return nil, context.Cause(ctx)
	case r == refused:
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	case r == hangs:
		return nil, io.ErrUnexpectedEOF
	}
	return r.response(req), nil
}

func traceConnection(req *http.Request, connects bool) {
	trace := httptrace.ContextClientTrace(req.Context())
	if trace != nil && trace.GetConn != nil {
		trace.GetConn(req.URL.Host)
	}
	if trace != nil && trace.GotConn != nil && connects {
		trace.GotConn(httptrace.GotConnInfo{})
	}
}

func (r reply) response(req *http.Request) *http.Response {
	header := http.Header{"Cache-Control": {"no-store"}} // so that no answer is a stale one
	if r.retryAfter > 0 {
		header.Set("Retry-After", strconv.Itoa(int((r.retryAfter+sec-1)/sec)))
	}
	return &http.Response{
		StatusCode: r.status, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Request: req,
		Header: header, Body: io.NopCloser(strings.NewReader("answer")), ContentLength: 6,
	}
}

// program is a process with one client, which all its calls share.
type program struct {
	stage  *stage
	client http.RoundTripper
}

// get reads a job's item from a host. A timeout of 0 leaves only that of ctx.
func (p program) get(ctx context.Context, host string, job int, timeout time.Duration) reply {
	url := "http://" + host + "/v1/items"
	switch p.stage.urls {
	case "path":
		url += "/" + strconv.Itoa(job)
	case "query":
		url += "?id=" + strconv.Itoa(job)
	}
	return p.fetch(ctx, url, job, timeout)
}

// fetch returns refused for any error.
func (p program) fetch(ctx context.Context, url string, job int, timeout time.Duration) reply {
	ctx, cancel := within(context.WithValue(ctx, jobKey{}, job), timeout)
	defer cancel()
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	resp, err := p.client.RoundTrip(req)
	if err != nil {
		return refused
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return refused
	}
	wait, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
	return reply{resp.StatusCode, time.Duration(wait) * sec}
}

// reads returns a task that is one call.
func (p program) reads(host string, timeout time.Duration) task {
	return func(job int) bool { return p.get(context.Background(), host, job, timeout) == ok }
}

func within(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}

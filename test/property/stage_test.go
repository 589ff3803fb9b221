package property_test

import (
	"cmp"
	"context"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// stage is the host of a scene. It behaves as net/http does, and writes down what it sees.
type stage struct {
	scene
	began time.Time
	busy  atomic.Int64 // requests that it is working on

	mu      sync.Mutex // for the fields below, and for the visits of each story
	stories []*story
	notices []notice
}

// story is one call, as its caller and the host saw it. Times count from the start of the scene.
type story struct {
	endpoint
	id         int
	start, end time.Duration // the end is when RoundTrip returned
	err        error
	visits     []*visit
}

// visit is one request.
type visit struct {
	sent, answered time.Duration
	over           time.Duration // when it failed, or its body was read or closed
	arrived        bool
	status         int           // 0 if there was no response
	asks           bool          // the response had a Retry-After
	asked          time.Duration // for so long
	slowBody       bool
}

type storyKey struct{}

const never = time.Duration(math.MaxInt64)

func (s *stage) now() time.Duration { return time.Since(s.began) }

func (s *stage) RoundTrip(req *http.Request) (resp *http.Response, err error) {
	call, v := req.Context().Value(storyKey{}).(*story), &visit{sent: s.now(), over: never}
	s.mu.Lock()
	repeat := len(call.visits) > 0 && call.visits[0].arrived
	call.visits = append(call.visits, v)
	d := newDice(s.seed, uint64(call.id+1)<<20+uint64(len(call.visits)))
	s.mu.Unlock()

	if req.Body != nil {
		defer req.Body.Close()
	}
	resp, err = s.serve(req, v, s.decide(d, call, repeat))
	if v.answered = s.now(); err != nil {
		s.finish(v)
	}
	return resp, err
}

func (s *stage) finish(v *visit) {
	s.mu.Lock()
	defer s.mu.Unlock()
	v.over = min(v.over, s.now())
}

// decide returns what the host does with a request of call. An answer is a failure with the status 200.
func (s *stage) decide(d dice, call *story, repeat bool) failure {
	if repeat && call.key != "" && d.Float64() < s.conflicts {
		return failure{how: "status", status: http.StatusConflict, takes: ms}
	}
	var p phase // the host is well once the scene is over
	if i := int(s.now() * time.Duration(len(s.phases)) / s.span); i < len(s.phases) {
		p = s.phases[i]
	}
	takes := between(d, call.latency*3/4, call.latency*4/3)
	if d.Float64() < call.slowShare {
		takes *= 30
	}
	load, fails := int(s.busy.Load())+1, false
	switch p.trouble {
	case "outage":
		fails = true
	case "some requests":
		fails = d.Float64() < p.share
	case "some items":
		fails = newDice(s.seed, uint64(call.id+1)<<20).Float64() < p.share
	case "one URL":
		fails = call.endpoint == s.endpoints[0] && (call.id == 0 || !strings.Contains(call.url, "{"))
	case "sheds":
		if load > p.capacity {
			return failure{how: "status", status: http.StatusServiceUnavailable, takes: ms}
		}
	case "queues":
		takes = max(takes, takes*time.Duration(load)/time.Duration(p.capacity))
	}
	if !fails {
		return failure{how: "status", status: http.StatusOK, takes: takes}
	}
	f := pick(d, p.failures...)
	f.takes = cmp.Or(f.takes, takes)
	return f
}

func (s *stage) serve(req *http.Request, v *visit, f failure) (*http.Response, error) {
	ctx := req.Context()
	if err := connect(ctx, step{Result: f.how, Delay: f.takes}); err != nil {
		return nil, err
	}
	v.arrived = true
	if req.Body != nil {
		if _, err := io.Copy(io.Discard, req.Body); err != nil {
			return nil, err
		}
	}
	s.busy.Add(1)
	defer s.busy.Add(-1)
	switch {
	case f.how == "hang":
		return stub.Hang()(req)
	case !stub.Sleep(ctx, f.takes):
		return nil, context.Cause(ctx)
	case f.how == "reset":
		return stub.Reset()(req)
	}
	page := &page{takes: f.bodyTakes, finish: func() { s.finish(v) }}
	page.ctx, page.cancel = context.WithCancel(ctx)
	resp := &http.Response{StatusCode: f.status, Header: http.Header{}, Request: req, Body: page, ContentLength: -1}
	v.status, v.slowBody, v.asks = f.status, f.bodyTakes > time.Second, f.retryAfter != ""
	if f.retryAfter == "date" {
		at := time.Now().Add(4 * time.Second).Truncate(time.Second)
		f.retryAfter, v.asked = at.UTC().Format(http.TimeFormat), time.Until(at)
	} else if seconds, err := strconv.Atoi(f.retryAfter); err == nil {
		v.asked = time.Duration(seconds) * time.Second
	}
	if v.asks {
		resp.Header.Set("Retry-After", f.retryAfter)
	}
	return resp, nil
}

// page is a response body that may be slow to come.
type page struct {
	ctx    context.Context
	cancel context.CancelFunc
	takes  time.Duration
	finish func()
}

func (p *page) Read(b []byte) (int, error) {
	defer p.finish()
	if !stub.Sleep(p.ctx, p.takes) {
		return 0, p.ctx.Err()
	}
	return copy(b, "."), io.EOF
}

func (p *page) Close() error {
	p.finish()
	p.cancel()
	return nil
}

// failed reports whether the host did anything but give its answer to the request.
func (v *visit) failed() bool {
	switch v.status {
	case http.StatusOK, http.StatusConflict:
		return false
	case http.StatusForbidden: // with a Retry-After, it is a throttle
		return v.asks
	}
	return true
}

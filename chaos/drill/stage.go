package drill

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/chaos"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/transport"
)

// stage is a new client over hosts in memory, one of which is under test.
type stage struct {
	t      *testing.T
	policy resilienthttp.Policy
	host   string   // the one under test
	others []string // one for each other policy
	client *resilienthttp.Transport
	faults *chaos.Transport

	mu       sync.Mutex
	requests int  // that have left the client
	once     bool // the fault ends after one request
	events   []transport.Event
}

func newStage(t *testing.T, policies map[string]resilienthttp.Policy, pattern string) *stage {
	s := &stage{t: t, policy: policies[pattern], host: hostFor(pattern), faults: chaos.New(healthyHost{})}
	opts := []resilienthttp.Option{resilienthttp.WithObserver(s)}
	for other, policy := range policies {
		use := func(p *resilienthttp.Policy) { *p = policy }
		if other == "" {
			opts = append(opts, resilienthttp.WithDefault(use))
		} else {
			opts = append(opts, resilienthttp.WithHost(other, use))
		}
		if other != pattern {
			s.others = append(s.others, hostFor(other))
		}
	}
	if pattern == "" {
		s.others = append(s.others, "second."+s.host)
	}
	slices.Sort(s.others)
	s.client = resilienthttp.New(s, opts...)
	return s
}

// hostFor returns a host that pattern matches, with a label and a port so odd
// that no more specific pattern will.
func hostFor(pattern string) string {
	const label, port = "under-drill.", 65535
	p, err := hostname.Parse(pattern)
	if err != nil { // the default's, which is empty
		p = hostname.Pattern{Name: "invalid", Wildcard: true}
	}
	if p.Wildcard {
		p.Name, p.Wildcard = label+p.Name, false
	}
	if p.Port == 0 {
		p.Port = port
	}
	return p.String()
}

// healthyHost answers every request at once, and offers its answer for reuse.
type healthyHost struct{}

func (healthyHost) RoundTrip(req *http.Request) (*http.Response, error) {
	return &http.Response{
		StatusCode: http.StatusOK, Header: http.Header{"Cache-Control": {"public, max-age=86400"}}, Request: req,
		Body: io.NopCloser(strings.NewReader("ok")), ContentLength: 2,
	}, nil
}

// RoundTrip is the wire under the client.
func (s *stage) RoundTrip(req *http.Request) (*http.Response, error) {
	s.mu.Lock()
	s.requests++
	if s.once {
		s.once = false
		defer s.inject()
	}
	s.mu.Unlock()
	return s.faults.RoundTrip(req)
}

// Observe keeps what the client says of its retries.
func (s *stage) Observe(e transport.Event) {
	if e.Kind == transport.KindRetry || e.Kind == transport.KindRetryWithheld {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.events = append(s.events, e)
	}
}

// inject makes faults strike every request to the host under test. With none, it is well.
func (s *stage) inject(faults ...chaos.Fault) {
	for i := range faults {
		faults[i].Host, faults[i].Rate = s.host, 1
	}
	if err := s.faults.Set(faults...); err != nil {
		s.t.Error(err)
	}
}

// pause waits long enough that the next call owes no wait to the rate limit.
func (s *stage) pause() { time.Sleep(s.pace()) }

func (s *stage) pace() time.Duration {
	const least, most = 100 * time.Millisecond, 24 * time.Hour
	var perRequest float64
	if rate := s.policy.Limiter.Rate; rate > 0 {
		perRequest = float64(time.Second) / rate
	}
	for _, w := range s.policy.Limiter.Windows {
		perRequest = max(perRequest, float64(w.Per)/float64(w.Count))
	}
	requests := min(s.policy.Retry.MaxAttempts, maxAttempts) + 1
	return max(least, time.Duration(min(perRequest*float64(requests), float64(most*maxAttempts))))
}

// state returns the state of the host under test.
func (s *stage) state() (state resilienthttp.HostState) {
	for _, h := range s.client.Hosts() {
		if h.Host == s.host || fmt.Sprint(h.Host, ":", h.Port) == s.host {
			state = h
		}
	}
	return state
}

// reply is what one call came to.
type reply struct {
	status   int
	stale    bool
	err      error
	took     time.Duration
	requests int // sent meanwhile, by this call or any other
}

func (r reply) fresh() bool { return r.status == http.StatusOK && !r.stale }

// call asks the host under test for a page, with no fallback to hide the result.
func (s *stage) call(ctx context.Context) reply {
	return s.get(resilienthttp.WithoutFallback(ctx), s.host)
}

func (s *stage) get(ctx context.Context, host string) reply {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+strings.ReplaceAll(host, "%", "%25")+"/items", nil)
	if err != nil {
		return reply{err: err}
	}
	var r reply
	start, before := time.Now(), s.sent()
	resp, err := s.client.RoundTrip(req)
	if err == nil {
		defer resp.Body.Close()
		r.status, r.stale = resp.StatusCode, fallback.IsStale(resp)
		_, err = io.Copy(io.Discard, resp.Body)
	}
	r.err, r.took, r.requests = err, time.Since(start), s.sent()-before
	return r
}

func (s *stage) sent() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests
}

package drill

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/chaos"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

// stage is a new client over hosts in memory, one of which is under test.
type stage struct {
	t            *testing.T
	policy       resilienthttp.Policy
	host         string           // the one under test
	others       []string         // a host for each of the other host patterns
	method, path string           // of the calls to host
	limits       []limiter.Config // the route's and the host's, which those calls must both pass
	client       *resilienthttp.Transport
	faults       *chaos.Transport

	requests atomic.Int32 // how many have left the client
	once     atomic.Bool  // the fault ends after one request
	open     atomic.Bool  // the breaker under test, which may be a route's own, is not closed
	uncached atomic.Bool  // the stale cache has passed over an answer as a health check's or a watch's
}

func newStage(t *testing.T, policies map[string]resilienthttp.Policy, pattern string) *stage {
	host, route, _ := strings.Cut(pattern, " ")
	s := &stage{t: t, policy: policies[pattern], host: hostFor(host), faults: chaos.New(healthyHost{})}
	s.method, s.path = requestFor(route)
	s.limits = []limiter.Config{s.policy.Limiter, policies[host].Limiter}
	opts := []resilienthttp.Option{resilienthttp.WithObserver(s)}
	for other, policy := range policies {
		use := func(p *resilienthttp.Policy) { *p = policy }
		switch {
		case other == "":
			opts = append(opts, resilienthttp.WithDefault(use))
		case !strings.Contains(other, " "):
			opts = append(opts, resilienthttp.WithHost(other, use))
		case other == pattern: // the other routes are left out, so that none takes its calls
			opts = append(opts, resilienthttp.WithRoute(host, route, use))
		}
		if other != host && !strings.Contains(other, " ") {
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

// requestFor returns a method and a path that route matches.
func requestFor(route string) (method, path string) {
	method, path, found := strings.Cut(route, " /")
	if path = "/" + path; !found || route[0] == '/' {
		method, path = http.MethodGet, cmp.Or(route, "/items")
	}
	segments := strings.Split(strings.TrimSuffix(path, "{$}"), "/")
	for i, segment := range segments {
		if strings.HasPrefix(segment, "{") {
			segments[i] = "1"
		} else if _, err := url.PathUnescape(segment); err != nil { // a pattern may have a bare %, but a URL may not
			segments[i] = url.PathEscape(segment)
		}
	}
	return method, strings.Join(segments, "/")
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
	if s.requests.Add(1); s.once.Swap(false) {
		defer s.inject()
	}
	return s.faults.RoundTrip(req)
}

// Observe follows the breaker and the stale cache.
func (s *stage) Observe(e transport.Event) {
	if e.Kind == transport.KindBreaker {
		s.open.Store(e.To != transport.BreakerClosed)
	} else if e.Reason == transport.ReasonHealthCheck || e.Reason == transport.ReasonLongPoll {
		s.uncached.Store(true)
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

// pause waits long enough that the rate limit will not delay the next call.
func (s *stage) pause() { time.Sleep(s.pace()) }

// pace returns the time that the strictest limit needs for all the attempts of one call.
func (s *stage) pace() time.Duration {
	const least, most = 100 * time.Millisecond, 24 * time.Hour
	var perRequest float64
	for _, limit := range s.limits {
		if limit.Rate > 0 {
			perRequest = max(perRequest, float64(time.Second)/limit.Rate)
		}
		for _, w := range limit.Windows {
			perRequest = max(perRequest, float64(w.Per)/float64(w.Count))
		}
	}
	requests := min(s.policy.Retry.MaxAttempts, maxAttempts) + 1
	return max(least, time.Duration(min(perRequest*float64(requests), float64(most*maxAttempts))))
}

// reply is the result of one call.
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
	req, err := http.NewRequestWithContext(ctx, s.method, "https://"+strings.ReplaceAll(host, "%", "%25")+s.path, nil)
	if err != nil {
		return reply{err: err}
	}
	if !stack.IsRead(req) {
		req.Header.Set("Idempotency-Key", "drill") // without which a write is never retried
	}
	var r reply
	start, before := time.Now(), s.requests.Load()
	resp, err := s.client.RoundTrip(req)
	if err == nil {
		defer resp.Body.Close()
		r.status, r.stale = resp.StatusCode, fallback.IsStale(resp)
		_, err = io.Copy(io.Discard, resp.Body)
	}
	r.err, r.took, r.requests = err, time.Since(start), int(s.requests.Load()-before)
	return r
}

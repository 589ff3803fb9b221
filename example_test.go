package resilienthttp_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/metrics"
	"github.com/resilienthttp/resilienthttp/transport"
)

// A client with no options retries a failure, and covers an outage with the last
// good answer if the server has offered that for reuse.
func ExampleNewClient() {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "max-age=60")
		if requests.Add(1) != 2 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = io.WriteString(w, "prices")
	}))
	defer server.Close()

	client := resilienthttp.NewClient()
	for range 2 {
		resp, err := client.Get(server.URL)
		if err != nil {
			log.Print(err)
			return
		}
		content, _ := io.ReadAll(resp.Body)
		resp.Body.Close()
		fmt.Println(resp.StatusCode, string(content), "stale:", fallback.IsStale(resp))
	}
	// Output:
	// 200 prices stale: false
	// 200 prices stale: true
}

// MaxStale covers an outage of a host that says nothing about reusing its answers.
func ExampleNewClient_maxStale() {
	catalog := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	client := resilienthttp.NewClient(resilienthttp.WithHost(catalog.URL, func(p *resilienthttp.Policy) {
		p.Fallback.MaxStale = 5 * time.Minute
	}))
	for range 2 {
		if resp, err := client.Get(catalog.URL); err == nil {
			resp.Body.Close()
			fmt.Println(resp.StatusCode, "stale:", fallback.IsStale(resp))
		}
		catalog.Close()
	}
	// Output:
	// 200 stale: false
	// 200 stale: true
}

type bearer struct{ next http.RoundTripper }

func (b bearer) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Authorization", "Bearer token")
	return b.next.RoundTrip(req)
}

// New goes around a transport of your own. One that adds credentials goes around
// New, so that the stale cache can tell callers apart.
func ExampleNew() {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	own := server.Client().Transport.(*http.Transport)

	client := &http.Client{Transport: bearer{resilienthttp.New(transport.NewBase(own, 100))}}
	if resp, err := client.Get(server.URL); err == nil {
		resp.Body.Close()
		fmt.Println(resp.Status)
	}
	// Output: 404 Not Found
}

// A proxy can tell its own callers why it has no answer. It does not retry a
// request that has a body, since it cannot read that body twice.
func ExampleNew_reverseProxy() {
	rt := resilienthttp.New(nil)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "127.0.0.1"})
	proxy.Transport = rt
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, err error) {
		if refusal, ok := errors.AsType[*transport.RejectedError](err); ok {
			w.Header().Set("Retry-After", strconv.Itoa(int(refusal.RetryAfter/time.Second)+1))
			w.WriteHeader(http.StatusServiceUnavailable)
		} else if errors.Is(err, context.DeadlineExceeded) {
			w.WriteHeader(http.StatusGatewayTimeout)
		} else {
			w.WriteHeader(http.StatusBadGateway)
		}
	}

	rt.SetLevel(degrade.Maintenance) // so that the call is refused, and nothing is sent
	answer := httptest.NewRecorder()
	proxy.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(answer.Code)
	// Output: 503
}

func ExampleWithObserver() {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()

	client := resilienthttp.NewClient(resilienthttp.WithObserver(transport.ObserverFunc(func(e transport.Event) {
		fmt.Println(e.Kind, e.Method, e.Status, e.Outcome)
	})))
	if resp, err := client.Get(server.URL); err == nil {
		resp.Body.Close()
	}
	// Output: call GET 404 fresh
}

func ExampleWithHost() {
	m := metrics.New()
	prometheus.MustRegister(m)

	http.DefaultClient = resilienthttp.NewClient(
		resilienthttp.WithObserver(m),
		resilienthttp.WithHost("pay.example.com", func(p *resilienthttp.Policy) {
			p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 20, 10
			p.Retry.MaxAttempts = 5
			p.Fallback.Disabled = true
		}),
		resilienthttp.WithHost("search.example.com", func(p *resilienthttp.Policy) { p.Limiter.Rate = 100 }),
	)
}

func textbook(p *resilienthttp.Policy) {
	p.Breaker.Failures, p.Breaker.Cooldown, p.Breaker.Probes = 5, 30*time.Second, 3
	p.Timeout.Connect, p.Timeout.Attempt = time.Second, 5*time.Second
	p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 20, 10
}

func ExampleWithDefault() {
	rt := resilienthttp.New(nil, resilienthttp.WithDefault(textbook))
	fmt.Println(rt.Policies()[""].Breaker.Cooldown)
	// Output: 30s
}

func ExampleValidate() {
	fmt.Println(resilienthttp.Validate(
		resilienthttp.WithHost("pay.example.com", func(p *resilienthttp.Policy) { p.Retry.MaxAttempts = 0 }),
	))
	// Output: resilienthttp: host "pay.example.com": Retry.MaxAttempts is 0, must be at least 1
}

// A POST is sent once, unless it has an Idempotency-Key or is marked.
func ExampleSafeToRepeat() {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.WriteHeader(http.StatusBadGateway)
	}))
	defer server.Close()
	client, ctx := resilienthttp.NewClient(), context.Background()

	ctx = resilienthttp.WithMaxAttempts(ctx, 2)
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/search", strings.NewReader("shoes"))
	resp, err := client.Do(resilienthttp.SafeToRepeat(req))
	if err == nil {
		resp.Body.Close()
	}
	fmt.Println("sent:", requests.Load())
	// Output: sent: 2
}

func ExampleTransport_SetBreaker() {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	rt := resilienthttp.New(nil)
	if err := rt.SetBreaker("127.0.0.1", breaker.ForcedOpen); err != nil {
		log.Print(err)
	}

	_, err := (&http.Client{Transport: rt}).Get(server.URL)
	if refusal, ok := errors.AsType[*transport.RejectedError](err); ok {
		fmt.Println(refusal.Err, errors.Is(err, breaker.ErrOpen))
	}
	// Output: breaker: circuit is open true
}

func ExampleTransport_SetLevel() {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	rt := resilienthttp.New(nil, resilienthttp.WithHost("127.0.0.1", func(p *resilienthttp.Policy) { p.Priority = degrade.Optional }))

	rt.SetLevel(degrade.Degraded)
	_, err := (&http.Client{Transport: rt}).Get(server.URL)
	fmt.Println(rt.Level(), errors.Is(err, degrade.ErrShed))
	// Output: DEGRADED true
}

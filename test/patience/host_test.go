// Package patience_test checks Policy.Patience from the outside, with every layer that it touches.
package patience_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

type (
	policy = resilienthttp.Policy
	edit   = func(*policy)
)

const (
	ms       = time.Millisecond
	latency  = 10 * ms
	patience = 10 * time.Minute
	forever  = 1000 * time.Hour
)

var (
	ok          = answer(http.StatusOK)
	unavailable = answer(http.StatusServiceUnavailable)
)

func answer(status int, header ...string) stub.Func {
	return stub.After(latency, stub.Status(status, header...))
}

// refused fails as net/http does when a dial is refused, which shows that the request never left.
func refused(req *http.Request) (*http.Response, error) {
	if trace := httptrace.ContextClientTrace(req.Context()); trace != nil {
		trace.GetConn("")
	}
	return stub.After(ms, stub.Fail(&net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}))(req)
}

// downFor does as fault to the requests that come within d from now, and answers the later ones.
func downFor(d time.Duration, fault stub.Func) stub.Func {
	back := time.Now().Add(d)
	return func(req *http.Request) (*http.Response, error) {
		if time.Now().Before(back) {
			return fault(req)
		}
		return ok(req)
	}
}

// patient returns a client whose policy has patience, and then the edits.
func patient(host http.RoundTripper, edits ...edit) *resilienthttp.Transport {
	return resilienthttp.New(host, resilienthttp.WithDefault(func(p *policy) {
		p.Patience = patience
		for _, edit := range edits {
			edit(p)
		}
	}))
}

func hasty(ctx context.Context) context.Context { return resilienthttp.WithPatience(ctx, 0) }

func item(i int) string { return fmt.Sprint(stub.URL, "/", i) }

// getItems asks for n different items at once.
func getItems(ctx context.Context, rt http.RoundTripper, n int) []stub.Result {
	return stub.Together(n, func(i int) stub.Result { return stub.Get(ctx, rt, item(i)) })
}

func post(ctx context.Context, rt http.RoundTripper, content string, header ...string) stub.Result {
	return stub.Do(rt, stub.Request(ctx, http.MethodPost, stub.URL, content, header...))
}

// trip opens the breaker of a failing host for every item, with calls that do not wait.
func trip(t *testing.T, rt http.RoundTripper) {
	ctx, cancel := context.WithTimeout(hasty(t.Context()), 3*time.Second)
	defer cancel()
	for range 3 {
		round, cancel := context.WithTimeout(ctx, time.Second)
		getItems(round, rt, 20)
		<-round.Done()
		cancel()
	}
}

// allSucceed also checks that the slowest of the calls took from least to most.
func allSucceed(t *testing.T, least, most time.Duration, results ...stub.Result) {
	t.Helper()
	var slowest time.Duration
	lost := map[string]int{}
	for _, r := range results {
		if slowest = max(slowest, r.Took); r.Status != http.StatusOK || r.Err != nil {
			lost[fmt.Sprint(r.Status, " ", r.Err)]++
		}
	}
	assert.Empty(t, lost, "lost calls")
	within(t, least, most, slowest)
}

func within(t *testing.T, least, most, took time.Duration) {
	t.Helper()
	assert.True(t, least <= took && took <= most, "took %v, want from %v to %v", took, least, most)
}

// eachCase runs test in a bubble for each of the cases.
func eachCase[T any](t *testing.T, cases map[string]T, test func(*testing.T, T)) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, c) }) })
	}
}

package dropin_test

import (
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// sideBySide plays a scene in virtual time, with a plain client and with ours, and returns what each measured.
// The scene gets its client by passing its host to over.
func sideBySide[T any](t *testing.T, edit func(*policy), scene func(t *testing.T, over wrapper) T) (plain, ours T) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { plain = scene(t, directly) })
	synctest.Test(t, func(t *testing.T) {
		ours = scene(t, func(next http.RoundTripper) http.RoundTripper { return tuned(next, edit) })
	})
	t.Logf("plain: %+v, ours: %+v", plain, ours)
	return plain, ours
}

// bothGet checks that a scene gives want with a plain client, and with ours under its defaults.
func bothGet[T any](t *testing.T, want T, scene func(t *testing.T, over wrapper) T) {
	t.Helper()
	plain, ours := sideBySide(t, nil, scene)
	assert.Equal(t, want, plain, "a plain client")
	assert.Equal(t, want, ours)
}

// refusedDial fails as net/http does when nothing listens.
func refusedDial(req *http.Request) (*http.Response, error) {
	if trace := httptrace.ContextClientTrace(req.Context()); trace != nil && trace.GetConn != nil {
		trace.GetConn(req.URL.Host)
	}
	return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
}

// during does as fault from one time until another, both counted from now, and otherwise as usual.
func during(from, until time.Duration, fault, usual stub.Func) stub.Func {
	start := time.Now()
	return func(req *http.Request) (*http.Response, error) {
		if now := time.Since(start); now >= from && now < until {
			return fault(req)
		}
		return usual(req)
	}
}

// inTurn does as each of steps, one for each request, and then starts again.
func inTurn(steps ...stub.Func) stub.Func {
	var requests atomic.Int64
	return func(req *http.Request) (*http.Response, error) {
		return steps[int(requests.Add(1)-1)%len(steps)](req)
	}
}

// batch has workers take n items in order, each as soon as it has done the last.
func batch(n, workers int, call func(i int) stub.Result) []stub.Result {
	var next atomic.Int64
	results := make([]stub.Result, n)
	stub.Together(workers, func(int) stub.Result {
		for i := int(next.Add(1) - 1); i < n; i = int(next.Add(1) - 1) {
			results[i] = call(i)
		}
		return stub.Result{}
	})
	return results
}

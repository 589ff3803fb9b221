package interop

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/retry"
	"github.com/resilienthttp/resilienthttp/transport"
)

// patience is how long a test waits for something that must happen.
const patience = time.Minute

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	require.Eventually(t, happened, patience, 10*time.Millisecond, what)
}

// serve starts a server that speaks HTTP/1.1.
func serve(t *testing.T, h http.HandlerFunc) *httptest.Server {
	s := httptest.NewServer(h)
	t.Cleanup(s.Close)
	return s
}

// serveHTTP2 starts a server that speaks HTTP/2 over TLS.
func serveHTTP2(t *testing.T, h http.Handler) *httptest.Server {
	s := httptest.NewUnstartedServer(h)
	s.EnableHTTP2 = true
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

// newTransport returns our transport over a tuned base that trusts s. It stores
// every 200, since few of the servers here offer theirs for reuse.
func newTransport(t *testing.T, s *httptest.Server, opts ...resilienthttp.Option) *resilienthttp.Transport {
	opts = append(opts, resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Fallback.MaxStale = 5 * time.Minute }))
	rt := resilienthttp.New(transport.NewBase(s.Client().Transport.(*http.Transport), 64), opts...)
	t.Cleanup(rt.CloseIdleConnections)
	return rt
}

// limit is a timeout that a test can afford to outlast, and that a healthy call
// meets on a busy machine.
const limit = 2 * time.Second

var shortLimits = resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
	p.Timeout.Total, p.Timeout.Attempt, p.Timeout.BodyIdle = limit, limit, limit
})

// faulty is a handler that can be made to answer 503.
type faulty struct {
	http.HandlerFunc
	failures atomic.Int64 // still to come
	requests atomic.Int64
}

const outage = 1 << 60

func (f *faulty) serve(w http.ResponseWriter, r *http.Request) {
	f.requests.Add(1)
	if f.failures.Load() > 0 {
		f.failures.Add(-1)
		http.Error(w, `{"message": "try later"}`, http.StatusServiceUnavailable)
		return
	}
	f.HandlerFunc(w, r)
}

// keepCalling runs call in a loop on several goroutines, until stop is called or the test ends.
func keepCalling(t *testing.T, callers int, call func()) (stop func()) {
	var wg sync.WaitGroup
	var stopped atomic.Bool
	for range callers {
		wg.Go(func() {
			for !stopped.Load() {
				call()
				time.Sleep(time.Millisecond)
			}
		})
	}
	stop = func() {
		stopped.Store(true)
		wg.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func send(t *testing.T, rt http.RoundTripper, method, url, content string, header ...string) stub.Result {
	return stub.Do(rt, stub.Request(t.Context(), method, url, content, header...))
}

func writeFile(t *testing.T, name string, content []byte) (path string) {
	path = filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

// ledger counts the deliveries of each request body.
type ledger struct {
	mu     sync.Mutex
	counts map[string]int
}

// note returns how often the body of r has come.
func (l *ledger) note(r *http.Request) int {
	content, _ := io.ReadAll(r.Body) // a body that was cut counts as another
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.counts == nil {
		l.counts = map[string]int{}
	}
	l.counts[string(content)]++
	return l.counts[string(content)]
}

func (l *ledger) count(content string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.counts[content]
}

// postOnce sends a POST with no key, which may fail, but must have arrived if it did not.
func (l *ledger) postOnce(t *testing.T, rt http.RoundTripper, url string, id int64) {
	if send(t, rt, http.MethodPost, url, order(id)).Status == http.StatusOK {
		assert.Equal(t, 1, l.count(order(id)), "deliveries of %s", order(id))
	}
}

func (l *ledger) checkNoneDoubled(t *testing.T, lastID int64) {
	for id := range lastID + 1 {
		assert.LessOrEqual(t, l.count(order(id)), 1, "deliveries of %s", order(id))
	}
}

func order(id int64) string { return fmt.Sprintf("order %d.", id) }

var idempotent = resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Retry.Idempotent = retry.PutAndDelete })

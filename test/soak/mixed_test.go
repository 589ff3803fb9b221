//go:build unix

package soak_test

import (
	"context"
	"errors"
	"hash/crc32"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/metrics"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestMixedCallsWithFaults(t *testing.T) {
	soak(t, func(t *testing.T, n int) func(int) {
		m := &mixed{writes: make([]write, n), tally: map[string]int{}}
		http1, http2 := m.newServer(), m.newServer()
		http1.Start()
		http2.EnableHTTP2 = true
		http2.StartTLS()
		m.urls = [2]string{http1.URL, http2.URL}

		m.rt = resilienthttp.New(transport.NewBase(http2.Client().Transport.(*http.Transport), 2*callers),
			resilienthttp.WithObserver(metrics.New()),
			resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Fallback.MaxStale = 5 * time.Minute }),
			resilienthttp.WithHost(http2.URL, func(p *resilienthttp.Policy) {
				p.Retry.Hedge.Enabled, p.Bulkhead.Adaptive, p.Limiter.FollowServer = true, true, true
			}))
		t.Cleanup(func() {
			for _, h := range m.rt.Hosts() {
				assert.Zero(t, h.InFlight+h.Queued, "calls left at %s", h.Host)
			}
			m.rt.CloseIdleConnections()
			http1.Close()
			http2.Close()
			m.audit(t)
			m.rt = nil // the server's dialer leads back to m, and a pool that is being drained keeps that dialer
		})
		return m.call
	})
}

// mixed is a client, and two servers that misbehave on about one request in twenty-five.
type mixed struct {
	rt     *resilienthttp.Transport
	urls   [2]string
	writes []write // by call

	mu    sync.Mutex
	tally map[string]int
}

type write struct {
	key               atomic.Uint32 // a hash of the latest key that it came with
	applied           atomic.Uint32
	accepted, refused bool // as its caller was told
}

func (m *mixed) count(what string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tally[what]++
}

func (m *mixed) newServer() *httptest.Server {
	s := httptest.NewUnstartedServer(m)
	s.Config.ErrorLog = log.New(io.Discard, "", 0) // callers hang up
	return s
}

func (m *mixed) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	fault := rand.N(1000)
	switch {
	case fault < 15, r.Header.Get("X-Request-Id") == "doomed":
		http.Error(w, "not now", http.StatusServiceUnavailable)
		return
	case fault < 20:
		http.Error(w, "slow down", http.StatusTooManyRequests)
		return
	case r.Method == http.MethodPost && !m.apply(r):
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	// These faults come after the write, so its caller cannot know of it.
	switch answer := page(r.URL.Path, r.Header.Get("Authorization")); {
	case fault < 25:
		w.WriteHeader(http.StatusInternalServerError)
	case fault < 30:
		_, _ = io.WriteString(w, answer[:100])
		w.(http.Flusher).Flush()
		fallthrough
	case fault < 35:
		panic(http.ErrAbortHandler)
	case fault < 40:
		stub.Sleep(r.Context(), 100*time.Millisecond)
		fallthrough
	default:
		_, _ = io.WriteString(w, answer)
	}
}

// apply makes a write, unless its key has been seen. It reports whether the body was whole.
func (m *mixed) apply(r *http.Request) bool {
	content, err := io.ReadAll(r.Body)
	if err != nil {
		return false
	}
	i, err := strconv.Atoi(string(content))
	if err != nil {
		m.count("wrong")
		return false
	}
	key := crc32.ChecksumIEEE([]byte(r.Header.Get("Idempotency-Key")))
	if w := &m.writes[i]; key == 0 || w.key.Swap(key) != key {
		w.applied.Add(1)
	}
	return true
}

func page(path, user string) string { return strings.Repeat(path+user+"\n", 100) }

func (m *mixed) call(i int) {
	random := rand.New(rand.NewPCG(1, uint64(i)))
	url, id := m.urls[random.IntN(2)], strconv.Itoa(i)
	ctx := context.Background() // with no cancel to tidy up after the client
	if random.IntN(50) == 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		time.AfterFunc(time.Duration(random.IntN(5000))*time.Microsecond, cancel)
	} else if random.IntN(10) == 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 80*time.Millisecond)
		defer cancel()
	}

	switch kind := random.IntN(100); {
	case kind < 15:
		m.write(i, stub.Request(ctx, http.MethodPost, url+"/orders", id))
	case kind < 30:
		m.write(i, stub.Request(ctx, http.MethodPost, url+"/orders", id, "Idempotency-Key", id))
	case kind < 32:
		if resp, err := m.rt.RoundTrip(stub.Request(ctx, http.MethodGet, url+"/unread", "")); err == nil {
			resp.Body.Close()
		}
		m.count("closed unread")
	case kind < 33:
		m.read(ctx, url, "/popular/"+strconv.Itoa(random.IntN(10)), random, "X-Request-Id", "doomed")
	case kind < 60:
		m.read(ctx, url, "/popular/"+strconv.Itoa(random.IntN(10)), random)
	default:
		m.read(ctx, url, "/rare/"+id, random)
	}
}

func (m *mixed) read(ctx context.Context, url, path string, random *rand.Rand, header ...string) {
	user := "user-" + strconv.Itoa(random.IntN(5))
	switch got := stub.Get(ctx, m.rt, url+path, append(header, "Authorization", user)...); {
	case got.Err != nil || got.Status != http.StatusOK:
		m.count("reads failed")
	case got.Content != page(path, user):
		m.count("wrong")
	case fallback.IsStale(got.Resp):
		m.count("reads stale")
	default:
		m.count("reads fresh")
	}
}

func (m *mixed) write(i int, req *http.Request) {
	got, w := stub.Do(m.rt, req), &m.writes[i]
	_, w.refused = errors.AsType[*transport.RejectedError](got.Err)
	if w.accepted = got.Status == http.StatusOK; w.accepted {
		m.count("writes accepted")
	} else {
		m.count("writes failed")
	}
	if w.refused {
		m.count("writes refused")
	}
}

// audit compares what callers were told with what the servers did.
func (m *mixed) audit(t *testing.T) {
	var lost, doubled, refusedYetApplied int
	for i := range m.writes {
		switch w := &m.writes[i]; {
		case w.applied.Load() > 1:
			doubled++
		case w.applied.Load() == 0 && w.accepted:
			lost++
		case w.applied.Load() == 1 && w.refused:
			refusedYetApplied++
		}
	}
	t.Logf("%v; writes lost %d, doubled %d", m.tally, lost, doubled)
	assert.Zero(t, lost, "writes lost")
	assert.Zero(t, doubled, "writes doubled")
	assert.Zero(t, refusedYetApplied, "writes refused and yet applied")
	assert.Zero(t, m.tally["wrong"], "bodies that were not the right one")
	assert.Greater(t, m.tally["reads fresh"]+m.tally["writes accepted"], len(m.writes)/3, "calls that were answered")
}

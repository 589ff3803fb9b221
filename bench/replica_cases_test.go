package bench

import (
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/sim"
	"github.com/resilienthttp/resilienthttp/internal/testkit/replicas"
	fake "github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// A replicaCase is one row of the replicas table.
type replicaCase struct {
	sim.ReplicaCase
	// againstProxies makes the target the better proxy's result, or 99.9% if that is lower.
	againstProxies bool
	gateway        bool // a Go client is the transport of an httputil.ReverseProxy

	// The proxies' settings follow these two. Ours do not.
	roundRobin bool // replaces least connections
	room       int  // if set, the calls are streams, of which a replica takes this many
}

// replicaCases returns the simulated cases, and those that are judged against the proxies.
func replicaCases() (cases []replicaCase) {
	for _, c := range sim.ReplicaCases() {
		cases = append(cases, replicaCase{ReplicaCase: c})
	}
	rolling := cases[slices.IndexFunc(cases, func(c replicaCase) bool { return c.Name == "A rolling restart" })]
	posts := func(name string) sim.ReplicaCase {
		return sim.ReplicaCase{Name: name, Method: http.MethodPost, Strike: rolling.Strike}
	}

	refuses := posts("Keyless POSTs; one answers 429 at once")
	refuses.PassesChecks = true
	refuses.Strike = func(i int, usual time.Duration) (time.Duration, int) {
		if i == 0 {
			return 0, http.StatusTooManyRequests
		}
		return usual, http.StatusOK
	}
	deploy := posts("Keyless POSTs through `ReverseProxy`; a rolling restart")
	deploy.Down = rolling.Down

	return append(cases,
		// Least connections would send most calls to the replica that refuses them.
		replicaCase{ReplicaCase: refuses, againstProxies: true, roundRobin: true},
		replicaCase{ReplicaCase: posts("Keyless POSTs; streams fill 7 of each replica's 8 places"), againstProxies: true, room: 8},
		replicaCase{ReplicaCase: deploy, againstProxies: true, gateway: true},
	)
}

// behindGateway starts a reverse proxy that reaches target through rt, and returns a plain client with a large pool.
func behindGateway(t *testing.T, rt http.RoundTripper, target string) (http.RoundTripper, string) {
	to, err := url.Parse(target)
	require.NoError(t, err)
	gateway := httptest.NewServer(&httputil.ReverseProxy{
		Transport: rt,
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(to) },
		ErrorLog:  slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	})
	t.Cleanup((&http.Client{Transport: rt}).CloseIdleConnections)
	t.Cleanup(gateway.Close)
	return &http.Transport{MaxIdleConnsPerHost: 512}, gateway.URL
}

const eventInterval = 100 * time.Millisecond

// streaming returns replicas that stream for as long as a request's body says, and answer 503 when they have no room.
func streaming(n, room int) replicas.Handler {
	open := make([]atomic.Int32, n)
	return func(i int, w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == healthPath {
			return
		}
		content, _ := io.ReadAll(r.Body) // a cut body is no duration
		length, err := time.ParseDuration(string(content))
		defer open[i].Add(-1)
		if int(open[i].Add(1)) > room || err != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("X-Accel-Buffering", "no") // for nginx
		for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(min(eventInterval, time.Until(end))) {
			_, _ = io.WriteString(w, "data: more\n\n") // the caller counts a failure
			_ = http.NewResponseController(w).Flush()
		}
	}
}

// driveStreams keeps n callers in streams of 0.5 to 1.5 s, which are the same for every entrant. A caller that
// is refused sits out its stream's time. The 99th percentile is of the time that a call took beyond its stream's.
func (s replicaSetting) driveStreams(t *testing.T, rt http.RoundTripper, target string, n int) (score replicaScore) {
	var mu sync.Mutex
	var extra []time.Duration
	var callers sync.WaitGroup
	for caller := range n {
		callers.Go(func() {
			time.Sleep(time.Duration(caller) * time.Second / time.Duration(n)) // or all handshakes would come at once
			lengths := rand.New(rand.NewPCG(1, uint64(caller)))
			for left := s.Length; left > 0; {
				length := time.Second/2 + time.Duration(lengths.Int64N(int64(time.Second)))
				got := fake.Do(rt, fake.Request(t.Context(), http.MethodPost, target, length.String()))
				mu.Lock()
				if extra = append(extra, max(got.Took-length, 0)); got.Err == nil && got.Status == http.StatusOK {
					score.answered++
				}
				mu.Unlock()
				time.Sleep(length - got.Took)
				left -= length
			}
		})
	}
	callers.Wait()
	slices.Sort(extra)
	return replicaScore{answered: 100 * score.answered / float64(len(extra)), p99: extra[(len(extra)-1)*99/100]}
}

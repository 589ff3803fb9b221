package interop

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rqlite/gorqlite"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/program"
	"github.com/resilienthttp/resilienthttp/transport"
)

const rqliteNodes = `{
	"1": {"api_addr": "http://%s", "reachable": true, "leader": true},
	"2": {"api_addr": "http://%s", "reachable": true}
}`

// serveRqlite starts a mock of an rqlite node, since neither Debian nor conda-forge has the
// program. The node still names a leader that has died, so gorqlite tries that peer first.
func serveRqlite(t *testing.T, deadLeader string, writes *atomic.Int64) (url string) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, http.StatusOK, `{"store": {"leader": {"node_id": "1"}}}`)
	})
	mux.HandleFunc("GET /nodes", func(w http.ResponseWriter, r *http.Request) {
		reply(w, http.StatusOK, fmt.Sprintf(rqliteNodes, deadLeader, r.Host))
	})
	mux.HandleFunc("POST /db/execute", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, http.StatusOK, fmt.Sprintf(`{"results": [{"last_insert_id": %d, "rows_affected": 1}]}`, writes.Add(1)))
	})
	return serve(t, mux.ServeHTTP).URL
}

// breakerWatch notes whether a breaker has opened, and counts refusals.
type breakerWatch struct {
	opened   atomic.Bool
	refusals atomic.Int64
}

func (b *breakerWatch) Observe(e transport.Event) {
	switch {
	case e.Kind == transport.KindBreaker && e.To == transport.BreakerOpen:
		b.opened.Store(true)
	case e.Kind == transport.KindRefusal:
		b.refusals.Add(1)
	}
}

// gorqlite goes to its next peer only when a call fails, so each wait for the dead peer holds up a worker.
func TestGorqliteWorkersKeepTheirPaceWhenTheFirstPeerIsDead(t *testing.T) {
	// The batch takes a plain client under a second. It misses its deadline if a write waits 80 ms on average.
	const workers, writesEach, deadline = 4, 250, 20 * time.Second
	t.Parallel()
	sideBySide(t, func(t *testing.T, s side) {
		var watch breakerWatch
		var arrived, answered atomic.Int64
		deadLeader := program.FreeAddr(t)
		db, err := gorqlite.OpenWithClient(serveRqlite(t, deadLeader, &arrived), s.client(t, resilienthttp.WithObserver(&watch)))
		require.NoError(t, err)
		leader, err := db.Leader()
		require.NoError(t, err)
		require.Equal(t, deadLeader, leader)

		// work has each worker write for as long as more says so, given how many writes that worker has made.
		work := func(what string, more func(made int) bool) {
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			defer cancel()
			var wg sync.WaitGroup
			for range workers {
				wg.Go(func() {
					for made := 0; more(made); made++ {
						if _, err := db.WriteOneContext(ctx, "INSERT INTO jobs DEFAULT VALUES"); err != nil {
							t.Errorf("%s: a worker failed after %d writes: %v", what, made, err)
							return
						}
						answered.Add(1)
					}
				})
			}
			wg.Wait()
		}
		if s == ourSide {
			work("until the breaker opens", func(int) bool { return !watch.opened.Load() })
		}
		work("the batch", func(made int) bool { return made < writesEach })

		assert.Equal(t, answered.Load(), arrived.Load(), "each write arrives once")
		if s == ourSide {
			assert.Greater(t, watch.refusals.Load(), int64(workers*writesEach/2), "most writes skip the dead peer")
		}
	})
}

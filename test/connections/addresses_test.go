package connections_test

import (
	"context"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/testkit/replicas"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestDeadIPv6AddressesCostOneWait(t *testing.T) {
	for name, c := range map[string]struct {
		failFirst bool
		edit      func(*policy)
	}{
		"on a healthy host":             {false, func(*policy) {}},
		"with Timeout.Connect set":      {false, func(p *policy) { p.Timeout.Connect = dialerLimit }},
		"after the live one gave a 503": {true, func(*policy) {}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			set := replicas.Start(t, 1, false, func(_ int, w http.ResponseWriter, r *http.Request) { byPath(w, r) })
			set.Set(0, append(slices.Repeat([]netip.Addr{netip.IPv6Loopback()}, 8), set.Addrs...)...)
			var deadTried atomic.Int32
			dialer := set.Dialer()
			dialer.ControlContext = func(ctx context.Context, _, addr string, _ syscall.RawConn) error {
				if !strings.HasPrefix(addr, "[") {
					return nil
				}
				deadTried.Add(1)
				<-ctx.Done() // no packet leaves
				return ctx.Err()
			}
			rt := ours(&http.Transport{DialContext: dialer.DialContext}, c.edit)
			if c.failFirst {
				fail(t, rt, set.URL)
				deadTried.Store(0)
			}
			got := stub.Get(t.Context(), rt, set.URL)
			assertAnswered(t, got)
			if deadTried.Load() == 0 {
				t.Skip("needs a resolver that prefers IPv6")
			}
			t.Log("took", got.Took)
			assert.LessOrEqual(t, deadTried.Load(), int32(2), "dead addresses tried") // one, but for a stalled machine
		})
	}
}

func TestRotatingDNSSpreadsAHealthyHostsConnections(t *testing.T) {
	const fronts, each = 4, 4
	var served [fronts]atomic.Int32
	arrived, release := make(chan struct{}, fronts*each), make(chan struct{})
	set := replicas.Start(t, fronts, false, func(i int, _ http.ResponseWriter, _ *http.Request) {
		served[i].Add(1)
		arrived <- struct{}{}
		<-release
	})
	rt := ours(&http.Transport{DialContext: set.Dialer().DialContext})
	var uploads sync.WaitGroup
	for i := range fronts * each {
		set.Set(0, slices.Concat(set.Addrs[i%fronts:], set.Addrs[:i%fronts])...)
		uploads.Go(func() { assertAnswered(t, stub.Do(rt, stub.Request(t.Context(), http.MethodPut, set.URL, "part"))) })
		<-arrived
	}
	close(release)
	uploads.Wait()
	for i := range served {
		assert.EqualValues(t, each, served[i].Load(), "front %d", i)
	}
}

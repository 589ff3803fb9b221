package connections_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/internal/testkit/memnet"
	"github.com/resilienthttp/resilienthttp/internal/testkit/replicas"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

const (
	slow        = 5 * time.Second // as a lookup is when the first name server is dead
	dialerLimit = 30 * time.Second
)

// slowly returns a transport whose dials take so long for the lookup, which they report as a
// net.Dialer does, and then for the connection. A host whose name begins with "dead" never connects.
func slowly(n *memnet.Net, p memnet.Protocol, lookup, connect time.Duration) *http.Transport {
	from := n.Transport(p)
	from.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, dialerLimit)
		defer cancel()
		if trace := httptrace.ContextClientTrace(ctx); trace != nil && trace.DNSStart != nil {
			trace.DNSStart(httptrace.DNSStartInfo{})
			stub.Sleep(ctx, lookup)
			trace.DNSDone(httptrace.DNSDoneInfo{Addrs: make([]net.IPAddr, 1)})
		} else {
			stub.Sleep(ctx, lookup)
		}
		if strings.HasPrefix(addr, "dead") {
			<-ctx.Done()
		}
		if !stub.Sleep(ctx, connect) || ctx.Err() != nil {
			return nil, &net.OpError{Op: "dial", Net: network, Err: ctx.Err()}
		}
		return n.Dial(ctx, network, addr)
	}
	return from
}

func TestSlowLookupOrDialIsAnsweredAsSoonAsWithNetHTTP(t *testing.T) {
	for _, c := range []struct {
		name, method string
		oneShot      bool
		attempts     int
	}{
		{"GET", http.MethodGet, false, 3},
		{"POST", http.MethodPost, false, 3},
		{"POST without GetBody", http.MethodPost, true, 3},
		{"GET with retries off", http.MethodGet, false, 1},
	} {
		for _, lookup := range []time.Duration{slow, 0} {
			for _, calls := range []int{1, short.Or(200, 10)} {
				bubble(t, fmt.Sprintf("%s, lookup of %v, %d at once", c.name, lookup, calls), func(t *testing.T) {
					served := stub.NewHost(stub.Status(http.StatusOK))
					n := memnet.Start(t, func(_ http.ResponseWriter, r *http.Request) { stub.Do(served, r) })
					rt := ours(slowly(n, memnet.HTTP1, lookup, slow-lookup), func(p *policy) { p.Retry.MaxAttempts = c.attempts })
					began := time.Now()
					assertAnswered(t, stub.Together(calls, func(int) stub.Result {
						req := stub.Request(t.Context(), c.method, memnet.HTTP1.URL("api"), map[string]string{http.MethodPost: "order"}[c.method])
						if c.oneShot {
							req.GetBody = nil
						}
						return stub.Do(rt, req)
					})...)
					assert.Equal(t, slow, time.Since(began))
					time.Sleep(time.Minute)
					assert.Equal(t, calls, served.Count())
					assert.Len(t, n.Dialled(), calls, "connections")
					assertAnswered(t, stub.Get(t.Context(), rt, memnet.HTTP1.URL("api")))
				})
			}
		}
	}
}

func TestLookupThatMustAskAgainIsAwaited(t *testing.T) {
	short.Skip(t, "takes 5 s of real time")
	t.Parallel()
	set := replicas.Start(t, 1, false, func(int, http.ResponseWriter, *http.Request) {})
	set.Set(2*slow, set.Addrs...) // which is too late for the resolver
	time.AfterFunc(time.Second, func() { set.Set(0, set.Addrs...) })
	clients := []http.RoundTripper{set.Transport(), ours(set.Transport(), func(p *policy) { p.Retry.MaxAttempts = 1 }), ours(set.Transport())}
	got := stub.Together(len(clients), func(i int) stub.Result { return stub.Get(t.Context(), clients[i], set.URL) })
	if got[0].Err != nil {
		t.Skip("needs a resolver that asks again")
	}
	assertAnswered(t, got...)
}

// net/http finishes a dial whose caller has left, and keeps the connection.
func TestSlowDialServesTheCallAfterAnImpatientOne(t *testing.T) {
	for _, p := range []memnet.Protocol{memnet.HTTP1, memnet.HTTP2} {
		bubble(t, p.Name, func(t *testing.T) {
			rt := ours(slowly(memnet.Start(t, byPath), p, 0, slow))
			assert.ErrorIs(t, stub.GetWithin(2*time.Second, rt, p.URL("api")).Err, context.DeadlineExceeded)
			time.Sleep(20 * time.Second)
			assertAnswered(t, stub.GetWithin(2*time.Second, rt, p.URL("api")))
		})
	}
}

func TestSlowDialKeepsToMaxConnsPerHost(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		n := memnet.Start(t, byPath)
		from := slowly(n, memnet.HTTP1, 0, slow)
		from.MaxConnsPerHost = 2
		began := time.Now()
		assertAnswered(t, getTogether(t, 10, ours(from), memnet.HTTP1.URL("api"))...)
		assert.Equal(t, slow, time.Since(began))
		time.Sleep(time.Minute)
		assert.Len(t, n.Dialled(), 2)
	})
}

func TestDeadHostIsDialledNoMoreThanMaxConnsPerHostAtOnce(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		from, dials := slowly(memnet.Start(t, byPath), memnet.HTTP1, 0, 0), new(atomic.Int32)
		dial := from.DialContext
		from.MaxConnsPerHost = 2
		from.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			assert.LessOrEqual(t, dials.Add(1), int32(2))
			defer dials.Add(-1)
			return dial(ctx, network, addr)
		}
		getTogether(t, 10, ours(from), memnet.HTTP1.URL("dead"))
	})
}

func TestConnectThatIsSetIsAHardLimit(t *testing.T) {
	limit := func(p *policy) { p.Timeout.Connect = 4 * time.Second }
	bubble(t, "on the dial", func(t *testing.T) {
		n := memnet.Start(t, byPath)
		assert.ErrorContains(t, stub.Get(t.Context(), ours(slowly(n, memnet.HTTP1, 0, slow), limit), memnet.HTTP1.URL("api")).Err, "Timeout.Connect")
		time.Sleep(time.Minute)
		assert.Empty(t, n.Dialled())
	})
	bubble(t, "but not on the lookup", func(t *testing.T) {
		assertAnswered(t, stub.Get(t.Context(), ours(slowly(memnet.Start(t, byPath), memnet.HTTP1, slow, time.Second), limit), memnet.HTTP1.URL("api")))
	})
}

func TestDeadHostIsNoticedInThreeSeconds(t *testing.T) {
	dead, live := memnet.HTTP1.URL("dead"), memnet.HTTP1.URL("live")
	bubble(t, "a call fails over", func(t *testing.T) {
		rt := ours(slowly(memnet.Start(t, byPath), memnet.HTTP1, 0, 0), func(p *policy) {
			p.Balance.Endpoints, p.Balance.Backup = []string{dead}, []string{live}
		})
		got := stub.Do(rt, stub.Request(t.Context(), http.MethodPost, memnet.HTTP1.URL("api"), "order"))
		assertAnswered(t, got)
		assert.Equal(t, 3*time.Second, got.Took)
	})
	bubble(t, "the breaker opens", func(t *testing.T) {
		rt := ours(slowly(memnet.Start(t, byPath), memnet.HTTP1, 0, 0))
		results := stub.Paced(100, 100*time.Millisecond, func(int) stub.Result {
			return stub.Get(t.Context(), rt, dead)
		})
		first := slices.IndexFunc(results, func(got stub.Result) bool { return errors.Is(got.Err, breaker.ErrOpen) })
		assert.NotEqual(t, -1, first, "no call was refused within 10 s")
	})
}

func TestLateDialLeavesNothingBehind(t *testing.T) {
	failOver := func(t *testing.T) (*memnet.Net, http.RoundTripper) {
		n := memnet.Start(t, byPath)
		from := slowly(n, memnet.HTTP1, 0, slow)
		dial := from.DialContext
		from.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if strings.HasPrefix(addr, "quick") {
				return n.Dial(ctx, network, addr)
			}
			return dial(ctx, network, addr)
		}
		rt := ours(from, func(p *policy) {
			p.Balance.Endpoints, p.Balance.Backup = []string{memnet.HTTP1.URL("slow")}, []string{memnet.HTTP1.URL("quick")}
		})
		assertAnswered(t, stub.Get(t.Context(), rt, memnet.HTTP1.URL("api")))
		return n, rt
	}
	bubble(t, "a connection that nobody wants is closed", func(t *testing.T) {
		n, _ := failOver(t)
		time.Sleep(10 * time.Second)
		assert.Len(t, n.Dialled(), 2)
		assert.Equal(t, 1, open(n))
	})
	bubble(t, "CloseIdleConnections ends the dial", func(t *testing.T) {
		n, rt := failOver(t)
		(&http.Client{Transport: rt}).CloseIdleConnections()
		time.Sleep(10 * time.Second)
		assert.Len(t, n.Dialled(), 1)
		assert.Zero(t, open(n))
	})
}

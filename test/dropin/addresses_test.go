package dropin_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/testkit/replicas"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

func sayWhich(i int, w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, i) }

func spread(p *policy) { p.Balance.Spread = true }

// answerers makes n calls in a row, and returns the different answers.
func answerers(t *testing.T, rt http.RoundTripper, url string, n int) map[string]bool {
	seen := map[string]bool{}
	for range n {
		got := get(t, rt, url)
		require.NoError(t, got.Err)
		require.Equal(t, http.StatusOK, got.Status)
		seen[got.Content] = true
	}
	return seen
}

func TestCallsStayWithOneAddressUntilItFails(t *testing.T) {
	for name, fault := range map[string]http.HandlerFunc{
		"502": reply(502, ""), "503": reply(503, "down"), "504": reply(504, ""), "hang": hang, "hang with an attempt timeout": hang,
	} {
		for _, p := range protocols {
			t.Run(name+" "+string(p), func(t *testing.T) {
				t.Parallel()
				var bad atomic.Int32
				bad.Store(-1)
				set := replicas.Start(t, 2, p == http2, func(i int, w http.ResponseWriter, r *http.Request) {
					if int32(i) == bad.Load() {
						fault(w, r.WithContext(context.WithValue(r.Context(), keepKey{}, func(string) {})))
						return
					}
					sayWhich(i, w, r)
				})
				rt := tuned(transport.NewBase(set.Transport(), 8), func(p *policy) {
					if name == "hang with an attempt timeout" {
						p.Timeout.Attempt = time.Second
					}
				})
				assert.Equal(t, map[string]bool{"0": true}, answerers(t, rt, set.URL, 5))
				bad.Store(0)
				if name == "hang" { // that call is lost, as with a plain client
					require.ErrorIs(t, stub.GetWithin(1200*time.Millisecond, rt, set.URL).Err, context.DeadlineExceeded)
				}
				assert.Equal(t, map[string]bool{"1": true}, answerers(t, rt, set.URL, 5))
				bad.Store(-1)
				rt.CloseIdleConnections()
				assert.Equal(t, map[string]bool{"1": true}, answerers(t, rt, set.URL, 5), "a new connection goes where the last one did")
			})
		}
	}
}

func TestConnectLeavesRoomForTheLookupAndEveryAddress(t *testing.T) {
	t.Parallel()
	const limit = time.Second
	const last = 4 // addresses are tried 300 ms apart, so this one's turn comes after the limit
	set := replicas.Start(t, last+1, false, sayWhich)
	client := func(from *http.Transport) http.RoundTripper {
		return tuned(transport.NewBase(from, 1), func(p *policy) { p.Timeout.Connect, p.Retry.Disabled = limit, true })
	}
	silent := set.Dialer()
	silent.ControlContext = func(ctx context.Context, _, addr string, _ syscall.RawConn) error {
		if addr != set.Addr(last) {
			<-ctx.Done()
		}
		return ctx.Err()
	}
	assertAnswer(t, get(t, client(&http.Transport{DialContext: silent.DialContext}), set.URL), 200, strconv.Itoa(last))

	set.Set(limit+100*time.Millisecond, set.Addrs[0])
	assertAnswer(t, get(t, client(set.Transport()), set.URL), 200, "0")
	wrapped := func(ctx context.Context, network, addr string) (net.Conn, error) {
		return set.Dialer().DialContext(ctx, network, addr)
	}
	assertAnswer(t, get(t, client(&http.Transport{DialContext: wrapped}), set.URL), 200, "0")
}

func TestSpreadKeepsTheNameOnEveryAddress(t *testing.T) {
	for _, p := range protocols {
		t.Run(string(p), func(t *testing.T) {
			set := replicas.Start(t, 3, p == http2, func(i int, w http.ResponseWriter, r *http.Request) {
				assert.True(t, strings.HasPrefix(r.Host, replicas.Name+":"), r.Host)
				if p == http2 {
					assert.Equal(t, replicas.Name, r.TLS.ServerName)
					assert.Equal(t, 2, r.ProtoMajor)
				}
				sayWhich(i, w, r)
			})
			replaceDefaultTransport(t, set.Transport())
			rt := tuned(nil, spread)
			assert.Len(t, answerers(t, rt, set.URL, 100), 3)
			set.Down(1)
			assert.Equal(t, map[string]bool{"0": true, "2": true}, answerers(t, rt, set.URL, 100))
			down := rt.Hosts()[0].Endpoints[1]
			assert.Equal(t, set.Addr(1), down.Endpoint)
			assert.True(t, down.Resting)
		})
	}
}

func TestSpreadFallsBackToTheOtherIPFamily(t *testing.T) {
	set := replicas.Start(t, 2, false, sayWhich)
	// A name is spread only if it has two addresses in the preferred family. Both of these mean this machine.
	set.Set(0, append([]netip.Addr{netip.IPv6Loopback(), netip.IPv6Unspecified()}, set.Addrs...)...)
	dialer := set.Dialer()
	dialer.Control = func(_, addr string, _ syscall.RawConn) error {
		return map[bool]error{false: syscall.ENETUNREACH}[addr == set.Addr(0) || addr == set.Addr(1)]
	}
	rt := tuned(transport.NewBase(&http.Transport{DialContext: dialer.DialContext}, 8), spread)
	assert.Len(t, answerers(t, rt, set.URL, 100), 2)
	if !strings.HasPrefix(rt.Hosts()[0].Endpoints[0].Endpoint, "[") {
		t.Skip("needs a machine that prefers its IPv6 loopback address")
	}
}

func TestSpreadDrainsARemovedAddress(t *testing.T) {
	t.Parallel()
	set := replicas.Start(t, 3, false, sayWhich)
	rt := tuned(transport.NewBase(set.Transport(), 8), spread)
	require.Len(t, answerers(t, rt, set.URL, 100), 3)
	set.Set(0, set.Addrs[0])
	set.Down(2) // a failure brings the next lookup forward
	require.Eventually(t, func() bool {
		return get(t, rt, set.URL).Status == http.StatusOK && len(rt.Hosts()[0].Endpoints) == 1 && set.Open.Load() == 1
	}, time.Minute, 20*time.Millisecond)
	assert.Equal(t, map[string]bool{"0": true}, answerers(t, rt, set.URL, 20))
}

func TestSpreadStaysOutOfTheWay(t *testing.T) {
	set := replicas.Start(t, 3, false, func(i int, w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, i, r.URL.IsAbs())
	})
	for name, c := range map[string]struct {
		next http.RoundTripper
		want string
	}{
		"a foreign transport": {set.Transport(), "0 false"},
		"a proxy":             {transport.NewBase(&http.Transport{DialContext: set.Dialer().DialContext, Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: set.Addr(2)})}, 8), "2 true"},
		"a user's dialer": {transport.NewBase(&http.Transport{DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
			assert.Equal(t, set.URL, "http://"+addr)
			return set.Dialer().DialContext(ctx, network, set.Addr(1))
		}}, 8), "1 false"},
	} {
		assert.Equal(t, map[string]bool{c.want: true}, answerers(t, tuned(c.next, spread), set.URL, 20), name)
	}
}

func pinsOf(t *testing.T, base http.RoundTripper, url string) ([]dial.Pin, error) {
	return base.(dial.Resolver).Pins(stub.Request(t.Context(), http.MethodGet, url, ""))
}

func TestBaseOffersOnlyAddressesThatItWouldDial(t *testing.T) {
	set := replicas.Start(t, 2, false, sayWhich)
	own := func(context.Context, string, string) (net.Conn, error) { return nil, assert.AnError }
	for name, row := range map[string]struct {
		edit        func(*http.Transport)
		plain, safe int // over http and over https
	}{
		"as it comes":            {func(*http.Transport) {}, 2, 2},
		"a proxy":                {func(from *http.Transport) { from.Proxy = http.ProxyURL(&url.URL{Host: set.Addr(0)}) }, 0, 0},
		"a proxy for other URLs": {func(from *http.Transport) { from.Proxy = http.ProxyURL(nil) }, 2, 2},
		"a user's dialer":        {func(from *http.Transport) { from.DialContext = own }, 0, 0},
		"DialTLSContext":         {func(from *http.Transport) { from.DialTLSContext = own }, 2, 0},
		"DialTLS": {func(from *http.Transport) {
			from.DialTLS = func(string, string) (net.Conn, error) { return nil, assert.AnError } //nolint:staticcheck // users still do it
		}, 2, 0},
	} {
		from := set.Transport()
		row.edit(from)
		for scheme, want := range map[string]int{"http": row.plain, "https": row.safe} {
			pins, err := pinsOf(t, transport.NewBase(from, 1), strings.Replace(set.URL, "http", scheme, 1))
			assert.NoError(t, err, name)
			assert.Len(t, pins, want, "%s, over %s", name, scheme)
		}
	}
}

func TestLookupOfAnEmptyNameDialsNothing(t *testing.T) {
	dialer := &net.Dialer{Control: func(string, string, syscall.RawConn) error { return assert.AnError }}
	_, err := pinsOf(t, transport.NewBase(&http.Transport{DialContext: dialer.DialContext}, 1), "http://:8080")
	assert.NoError(t, err)
}

func TestLookupClosesOnlyTheConnectionsToALostAddress(t *testing.T) {
	set := replicas.Start(t, 3, false, sayWhich)
	base := transport.NewBase(set.Transport(), 8)
	reuse := func() (got []bool) {
		for _, pin := range []dial.Pin{
			{Name: replicas.Name}, {Name: replicas.Name, Addr: set.Addr(0)}, {Name: "other.test", Addr: set.Addr(2)}, {Name: replicas.Name, Addr: set.Addr(2)},
		} {
			ctx := dial.WithPin(t.Context(), map[bool]dial.Pin{true: pin}[pin.Addr != ""])
			got = append(got, reused(ctx, base, strings.Replace(set.URL, replicas.Name, pin.Name, 1)))
		}
		return got
	}
	reuse()
	set.Set(0)
	_, err := pinsOf(t, base, set.URL)
	require.Error(t, err)
	set.Set(0, set.Addrs[:2]...)
	_, err = pinsOf(t, base, set.URL)
	require.NoError(t, err)
	assert.Equal(t, []bool{true, true, true, false}, reuse())
}

func TestAddressThatComesBackIsPinnedAgain(t *testing.T) {
	set := replicas.Start(t, 3, false, sayWhich)
	base := transport.NewBase(set.Transport(), 8)
	ctx := dial.WithPin(t.Context(), dial.Pin{Name: replicas.Name, Addr: set.Addr(2)})
	for _, addrs := range [][]netip.Addr{set.Addrs, set.Addrs[:2], set.Addrs} {
		set.Set(0, addrs...)
		pins, err := pinsOf(t, base, set.URL)
		require.NoError(t, err)
		if len(pins) == len(set.Addrs) {
			assertAnswer(t, stub.Get(ctx, base, set.URL), 200, "2")
		}
	}
}

func TestIdleConnectionsAreLimitedOverAllHosts(t *testing.T) {
	set := replicas.Start(t, 1, false, sayWhich)
	base := transport.NewBase(set.Transport(), 4)
	for i := range 30 {
		assertAnswer(t, get(t, base, strings.Replace(set.URL, "//", "//"+strconv.Itoa(i)+".", 1)), 200, "0")
	}
	assert.Eventually(t, func() bool { return set.Open.Load() == 4 }, time.Minute, time.Millisecond)
	(&http.Client{Transport: base}).CloseIdleConnections()
}

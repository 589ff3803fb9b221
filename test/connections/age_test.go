package connections_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/memnet"
	"github.com/resilienthttp/resilienthttp/internal/testkit/replicas"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

const maxAge = 10 * time.Second

// aged allows no retry, which would hide a request that is cut.
func aged(p *policy) { p.MaxConnectionAge, p.Retry.Disabled, p.Resume.Disabled = maxAge, true, true }

// farm is a host that takes as long as a request's query asks, and a transport that reaches it.
type farm struct {
	*memnet.Net
	from *http.Transport
	url  string

	mu       sync.Mutex
	dialled  []time.Time
	mostOpen int
	oldest   time.Duration // the greatest age at which a connection was given a POST
}

func startFarm(t *testing.T, p memnet.Protocol, mostConns int) *farm {
	f := &farm{url: p.URL("api")}
	f.Net = memnet.Start(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if r.Method == http.MethodGet {
			w.(http.Flusher).Flush()
		}
		takes, _ := time.ParseDuration(r.URL.RawQuery)
		stub.Sleep(r.Context(), takes)
		_, _ = io.WriteString(w, "done")
	})
	f.from = f.Transport(p)
	f.from.MaxConnsPerHost = mostConns
	f.from.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		time.Sleep(5 * time.Millisecond)
		conn, err := f.Dial(ctx, network, addr)
		f.mu.Lock()
		defer f.mu.Unlock()
		f.dialled, f.mostOpen = append(f.dialled, time.Now()), max(f.mostOpen, f.Open())
		return datedConn{conn, f, time.Now()}, err
	}
	return f
}

// datedConn tells its farm how old it is at each write that could be a request.
type datedConn struct {
	net.Conn
	farm *farm
	made time.Time
}

var order = strings.Repeat("order", 100)

func (c datedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if n >= len(order) {
		c.farm.mu.Lock()
		defer c.farm.mu.Unlock()
		c.farm.oldest = max(c.farm.oldest, time.Since(c.made))
	}
	return n, err
}

// keepBusy has four workers send POSTs that overlap, for that long.
func (f *farm) keepBusy(t *testing.T, rt http.RoundTripper, lasts time.Duration) {
	end := time.Now().Add(lasts)
	stub.Together(4, func(i int) (got stub.Result) {
		for time.Now().Before(end) && !t.Failed() {
			got = stub.Do(rt, stub.Request(t.Context(), http.MethodPost, fmt.Sprintf("%s/?%dms", f.url, 200+37*i), order))
			assertAnswered(t, got)
		}
		return got
	})
	synctest.Wait() // for the last writes to be noted
}

func TestBusyConnectionsAreReplacedAtTheirAge(t *testing.T) {
	for _, p := range short.Or(memnet.Protocols, []memnet.Protocol{memnet.HTTP1, memnet.HTTP2}) {
		for _, mostConns := range short.Or([]int{0, 2, 100}, []int{0, 2}) {
			for name, endpoints := range short.Rows(map[string][]string{"": nil, ", balanced": {p.URL("replica")}}, "") {
				bubble(t, fmt.Sprintf("%s, MaxConnsPerHost %d%s", p.Name, mostConns, name), func(t *testing.T) {
					f := startFarm(t, p, mostConns)
					rt := ours(f.from, aged, func(p *policy) { p.Balance.Endpoints = endpoints })
					f.keepBusy(t, rt, 4*maxAge+maxAge/4)
					assert.LessOrEqual(t, len(f.dialled), 40, "dials")
					if !p.HTTP2 && mostConns > 4 { // a spare connection ages from its first request, and closes by its idle timeout
						assert.GreaterOrEqual(t, len(f.dialled), 16, "dials")
						return
					}
					assert.InDelta(t, 9.5, f.oldest.Seconds(), 1)
					young := slices.DeleteFunc(f.dialled, func(at time.Time) bool { return time.Since(at) > maxAge })
					assert.LessOrEqual(t, open(f.Net), len(young), "old connections are closed")
					if mostConns > 0 {
						assert.LessOrEqual(t, f.mostOpen, mostConns)
					}
				})
			}
		}
	}
}

func TestStreamOutlastsTheAgeOfItsConnection(t *testing.T) {
	for _, p := range []memnet.Protocol{memnet.HTTP1, memnet.HTTP2, memnet.H2C} {
		for _, mostConns := range []int{0, 3} {
			bubble(t, fmt.Sprint(p.Name, ", MaxConnsPerHost ", mostConns), func(t *testing.T) {
				f := startFarm(t, p, mostConns)
				rt := ours(f.from, aged)
				for _, got := range stub.Paced(3, maxAge+time.Second, func(int) stub.Result { // each on a connection of its own, if there is room
					return stub.Get(t.Context(), rt, f.url+"/?5m", "Accept", "text/event-stream")
				}) {
					assert.Equal(t, "done", got.Content, got.Err)
				}
				assert.Len(t, f.dialled, 3)
				time.Sleep(time.Second)
				if p == memnet.H2C { // where net/http leaves only the idle timeout to close it
					time.Sleep(90 * time.Second)
				}
				if mostConns == 0 || p.HTTP2 {
					assert.LessOrEqual(t, open(f.Net), map[bool]int{true: 1}[p.HTTP2], "an old connection closes with its stream")
				}
			})
		}
	}
}

func TestMaxConnsPerHostWinsOverTheAge(t *testing.T) {
	for _, p := range []memnet.Protocol{memnet.HTTP2, memnet.H2C} {
		for _, mostConns := range []int{1, 2} {
			bubble(t, fmt.Sprint(p.Name, ", ", mostConns), func(t *testing.T) {
				f := startFarm(t, p, mostConns)
				rt := ours(f.from, aged)
				// All start within 90 s: at each idle timeout net/http dials a spare h2c connection, whatever its limit.
				assertAnswered(t, stub.Paced(8, maxAge+time.Second, func(int) stub.Result {
					return stub.Get(t.Context(), rt, f.url+"/?5m", "Accept", "text/event-stream")
				})...)
				assert.Len(t, f.dialled, mostConns, "while streams hold all the room")
				time.Sleep(time.Second) // net/http counts a stream for a moment after its end
				assertAnswered(t, stub.Get(t.Context(), rt, f.url))
				if p.TLS || mostConns > 1 {
					assert.Len(t, f.dialled, mostConns+1, "and afterwards")
				}
				assert.Equal(t, mostConns, f.mostOpen)
			})
		}
	}
}

func TestIdleConnectionsCloseAtTheirAge(t *testing.T) {
	for _, p := range memnet.Protocols {
		bubble(t, p.Name, func(t *testing.T) {
			f := startFarm(t, p, 0)
			rt := ours(f.from, aged)
			f.keepBusy(t, rt, maxAge/2)
			assert.Positive(t, open(f.Net))
			time.Sleep(maxAge / 2)
			assert.Zero(t, open(f.Net))
			assertAnswered(t, stub.Get(t.Context(), rt, f.url))
		})
	}
}

func TestClientsThatStartTogetherDoNotDialTogether(t *testing.T) {
	short.Skip(t, "makes 3,300 calls over net/http")
	inBubble(t, func(t *testing.T) {
		f := startFarm(t, memnet.HTTP1, 0)
		stub.Together(30, func(int) (got stub.Result) {
			rt := ours(f.from, aged)
			for range 110 {
				got = stub.Get(t.Context(), rt, f.url+"/?100ms")
			}
			return got
		})
		require.Len(t, f.dialled, 60)
		assert.GreaterOrEqual(t, f.dialled[30].Sub(f.dialled[0]), maxAge*9/10)
		assert.Greater(t, f.dialled[59].Sub(f.dialled[30]), maxAge/30)
	})
}

func TestWhoseConnectionsAge(t *testing.T) {
	wrap := func(next http.RoundTripper) http.RoundTripper { return stub.Func(next.RoundTrip) }
	base := func(from *http.Transport) http.RoundTripper { return transport.NewBase(from, idle) }
	for name, c := range map[string]struct {
		next  func(*http.Transport) http.RoundTripper
		host  string
		dials int
	}{
		"the host that has an age":            {base, "api", 2},
		"not another host":                    {base, "other", 1},
		"with a user's wrapper over our base": {func(from *http.Transport) http.RoundTripper { return wrap(base(from)) }, "api", 2},
		"not over a user's transport":         {func(from *http.Transport) http.RoundTripper { return from }, "api", 1},
	} {
		bubble(t, name, func(t *testing.T) {
			f := startFarm(t, memnet.HTTP1, 0)
			rt := resilienthttp.New(c.next(f.from), resilienthttp.WithHost(c.host+memnet.Domain, aged))
			for range 15 {
				assertAnswered(t, stub.Get(t.Context(), rt, f.url+"/?1s"))
			}
			assert.Len(t, f.dialled, c.dials)
		})
	}
}

func TestReloadThatSetsAnAgeLeavesTheConnectionsFromBefore(t *testing.T) {
	for _, p := range memnet.Protocols {
		bubble(t, p.Name, func(t *testing.T) {
			f := startFarm(t, p, 0)
			rt := ours(f.from)
			f.keepBusy(t, rt, time.Second)
			before := len(f.dialled)
			require.NoError(t, rt.Reload(resilienthttp.WithDefault(aged)))
			assertAnswered(t, stub.Get(t.Context(), rt, f.url))
			assert.Len(t, f.dialled, before+1)
			time.Sleep(time.Second)
			assert.Equal(t, 1, open(f.Net))
		})
	}
}

func TestBadAgeIsRefused(t *testing.T) {
	for _, age := range []time.Duration{-time.Second, 300} {
		err := resilienthttp.New(nil).Reload(resilienthttp.WithDefault(func(p *policy) { p.MaxConnectionAge = age }))
		assert.ErrorContains(t, err, "MaxConnectionAge is "+age.String())
	}
}

// Writes that cannot be resent meet the replacement of their connections, many times over.
func TestBusyClientFollowsDNSAndLosesNoWrite(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		for _, mostConns := range []int{0, 4} {
			t.Run(fmt.Sprint("HTTP2 ", http2, ", MaxConnsPerHost ", mostConns), func(t *testing.T) {
				var latest atomic.Int32
				set := replicas.Start(t, 2, http2, func(i int, _ http.ResponseWriter, r *http.Request) {
					_, _ = io.Copy(io.Discard, r.Body)
					latest.Store(int32(i))
				})
				from := set.Transport()
				from.MaxConnsPerHost = mostConns
				rt := ours(from, aged, func(p *policy) { p.MaxConnectionAge = 20 * time.Millisecond })
				defer rt.CloseIdleConnections()
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				for move := range int32(10) {
					set.Set(0, set.Addrs[move%2])
					stub.Together(8, func(int) (got stub.Result) {
						for latest.Load() != move%2 && !t.Failed() {
							req := stub.Request(ctx, http.MethodPost, set.URL, order)
							req.GetBody = nil
							assertAnswered(t, stub.Do(rt, req))
						}
						return got
					})
				}
			})
		}
	}
}

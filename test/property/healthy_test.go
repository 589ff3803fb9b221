package property_test

import (
	"context"
	"fmt"
	"io"
	"maps"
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

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/memnet"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Promise 7: a healthy host gets what net/http would send, dialled as net/http would dial it.
// We only keep more idle connections. A neighbour that fails changes none of that.
func TestAHealthyHostGetsWhatNetHTTPWouldSend(t *testing.T) {
	met := map[string]int{}
	for i := range scenes() / 2 {
		tr := drawTraffic(*firstScene + i)
		plain, alone, beside := tr.play(t, false, false), tr.play(t, true, false), tr.play(t, true, true)
		about := fmt.Sprintf("scene %d, over %s", *firstScene+i, tr.over.Name)
		assert.Len(t, plain.requests, len(tr.errands), about)
		assert.Equal(t, plain.requests, alone.requests, about)
		assert.Equal(t, plain.requests, beside.requests, about)
		assert.ElementsMatch(t, slices.Collect(maps.Keys(plain.dials)), slices.Collect(maps.Keys(alone.dials)), about)

		v := verdict{met: met}
		for name, dials := range alone.dials {
			assert.LessOrEqual(t, dials, plain.dials[name], "dials of %s in %s", name, about)
			if tr.over != memnet.Proxied { // where the neighbour's connections are everybody's
				assert.Equal(t, dials, beside.dials[name], "dials of %s beside a failing host in %s", name, about)
			}
			v.saw("fewer dials", dials < plain.dials[name])
		}
		v.saw(tr.over.Name, true)
		v.saw("MaxConnsPerHost", tr.mostConns > 0)
	}
	if !testing.Short() {
		assert.Len(t, met, len(memnet.Protocols)+2, "situations that were met: %v", met)
	}
}

// traffic is a program's calls to some healthy hosts.
type traffic struct {
	over      memnet.Protocol
	mostConns int
	dialTakes time.Duration
	span      time.Duration
	errands   []errand
}

type errand struct {
	endpoint
	host     string
	at       time.Duration
	size     int
	deadline bool
}

func drawTraffic(seed uint64) traffic {
	d := newDice(seed, 7)
	tr := traffic{over: pick(d, memnet.Protocols...), mostConns: pick(d, 0, 0, 0, 8), dialTakes: between(d, ms, time.Second)}
	latency := between(d, ms, time.Second)
	tr.span = between(d, time.Second, 5*time.Minute)
	endpoints := several(d, 4, func() endpoint { return d.endpoint(latency) })
	for range between(d, 2, 10) { // bursts, in which no two calls begin or end at one instant
		host, begins, gap := pick(d, "one", "two", "Three"), time.Duration(d.Int64N(int64(tr.span))), between(d, time.Microsecond, 2*latency)
		for i := range between(d, 1, 9) {
			e := errand{pick(d, endpoints...), host, begins + time.Duration(i)*gap, between(d, 1, 100_000), d.IntN(2) == 0}
			e.latency = between(d, e.latency/2, 2*e.latency)
			tr.errands = append(tr.errands, e)
		}
	}
	return tr
}

// record is what the healthy hosts and the dialer saw.
type record struct {
	mu       sync.Mutex
	requests []string
	dials    map[string]int // by the host of the call, and the name that was dialled
	resets   atomic.Int32   // requests for the failing neighbour's /reset
}

type healthyKey struct{}

func (tr traffic) play(t *testing.T, ours, neighbour bool) *record {
	rec := &record{dials: map[string]int{}}
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Hour) }) // for timers to end
		n := memnet.Start(t, rec.serve)
		from := n.Transport(tr.over)
		from.MaxConnsPerHost = tr.mostConns
		from.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if host, healthy := ctx.Value(healthyKey{}).(string); healthy {
				rec.mu.Lock()
				rec.dials[map[bool]string{true: host}[tr.over != memnet.Proxied]+" at "+network+" "+addr]++
				rec.mu.Unlock()
			}
			time.Sleep(tr.dialTakes)
			return n.Dial(ctx, network, addr)
		}
		var rt http.RoundTripper = from
		if ours {
			rt = resilienthttp.New(transport.NewBase(from, 512))
		}
		var calls sync.WaitGroup
		for i, e := range tr.errands {
			calls.Go(func() { assert.NoError(t, e.run(t.Context(), rt, tr.over, i).Err) })
			if neighbour && i%4 == 0 {
				calls.Go(func() {
					time.Sleep(e.at + e.latency/2)
					stub.GetWithin(5*time.Second, rt, tr.over.URL("failing")+[]string{"/503", "/reset", "/hang"}[i%3])
				})
			}
		}
		calls.Wait()
		time.Sleep(time.Minute) // for the dials that no call has waited for
	})
	slices.Sort(rec.requests)
	return rec
}

func (e errand) run(ctx context.Context, rt http.RoundTripper, over memnet.Protocol, i int) stub.Result {
	time.Sleep(e.at)
	if ctx = context.WithValue(ctx, healthyKey{}, e.host); e.deadline {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Minute)
		defer cancel()
	}
	if e.body == "" {
		e.size = 0
	}
	url := over.URL(e.host) + strings.NewReplacer("{n}", fmt.Sprint(i), "{word}", "word").Replace(e.url)
	req := stub.Request(ctx, e.method, url, strings.Repeat("a", e.size), "X-Takes", e.latency.String())
	for _, name := range []string{e.key, e.condition} {
		if name != "" {
			req.Header.Set(name, fmt.Sprint(i))
		}
	}
	if e.body == "one-shot" {
		req.GetBody, req.ContentLength = nil, -1
	}
	return stub.Do(rt, req)
}

func (rec *record) serve(w http.ResponseWriter, r *http.Request) {
	size, err := io.Copy(io.Discard, r.Body)
	switch r.URL.Path {
	case "/503":
		w.WriteHeader(http.StatusServiceUnavailable)
	case "/hang":
		<-r.Context().Done()
	case "/reset":
		// net/http resends a GET for as long as it finds a used connection, so two such
		// calls can go on dialling for each other until their deadline.
		if rec.resets.Add(1) <= 30 {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(http.StatusServiceUnavailable)
	default:
		rec.mu.Lock()
		rec.requests = append(rec.requests, fmt.Sprintln(r.Proto, r.Method, r.Host, r.RequestURI, r.Header, r.ContentLength, r.Close, size, err))
		rec.mu.Unlock()
		takes, _ := time.ParseDuration(r.Header.Get("X-Takes"))
		time.Sleep(takes)
	}
}

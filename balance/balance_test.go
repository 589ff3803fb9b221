package balance_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/balance"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

const ms = time.Millisecond

var well, down = stub.After(10*ms, stub.Status(200)), stub.Status(503)

// fleet is a client over the endpoints a, b and c, with the backup z.
type fleet struct {
	*resilienthttp.Transport
	a, b, c, z *stub.Host
	events     stub.Events
}

func withFleet(t *testing.T, name string, test func(*testing.T, *fleet)) {
	withSome(t, name, "abc", "z", test)
}

// withFleetUnlessShort is withFleet for a test of thousands of calls.
func withFleetUnlessShort(t *testing.T, name string, test func(*testing.T, *fleet)) {
	if !testing.Short() {
		withFleet(t, name, test)
	}
}

func urls(letters string) (all []string) {
	for _, letter := range letters {
		all = append(all, "http://"+string(letter))
	}
	return all
}

// withSome is withFleet with other endpoints and backups, each given by its letter.
func withSome(t *testing.T, name, endpoints, backups string, test func(*testing.T, *fleet)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			f := &fleet{a: stub.NewHost(well), b: stub.NewHost(well), c: stub.NewHost(well), z: stub.NewHost(well)}
			hosts := map[string]*stub.Host{"a": f.a, "b": f.b, "c": f.c, "z": f.z}
			f.Transport = resilienthttp.New(stub.Func(func(req *http.Request) (*http.Response, error) { return hosts[req.URL.Host].RoundTrip(req) }),
				resilienthttp.WithObserver(&f.events), resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
					p.Balance.Endpoints, p.Balance.Backup = urls(endpoints), urls(backups)
					p.Retry.MaxAttempts, p.Breaker.Disabled = 4, true
				}))
			f.drive(time.Second, "GET")
			test(t, f)
		})
	})
}

// drive makes 100 calls a second, with the methods in turn, and counts those that fail.
func (f *fleet) drive(length time.Duration, methods ...string) (failed int) {
	for _, got := range stub.Together(int(length/(10*ms)), func(i int) stub.Result {
		time.Sleep(time.Duration(i)*10*ms + 1)
		req, _ := http.NewRequest(methods[i%len(methods)], stub.URL, nil)
		return stub.Do(f, req)
	}) {
		if got.Status != http.StatusOK {
			failed++
		}
	}
	return failed
}

func (f *fleet) play(script stub.Func) {
	for _, h := range []*stub.Host{f.a, f.b, f.c} {
		h.Play(script)
	}
}

func (f *fleet) resting() (names []string) {
	for _, e := range f.Hosts()[0].Endpoints {
		if e.Resting {
			names = append(names, e.Endpoint)
		}
	}
	return names
}

func TestFailover(t *testing.T) {
	for name, fault := range map[string]stub.Func{
		"a 503": down, "a long Retry-After": stub.Status(503, "Retry-After", "60"), "a reset": stub.Reset(),
		"a bad certificate": stub.Fail(new(tls.CertificateVerificationError)),
	} {
		withFleet(t, "tries each endpoint once and at once, then the backup, after "+name, func(t *testing.T, f *fleet) {
			require.Zero(t, f.z.Count())
			want := []int{f.a.Count() + 1, f.b.Count() + 1, f.c.Count() + 1, 1}
			f.play(fault)
			got := stub.Get(t.Context(), f, stub.URL)
			require.Equal(t, 200, got.Status)
			assert.Equal(t, 10*ms, got.Took)
			counts := []int{f.a.Count(), f.b.Count(), f.c.Count(), f.z.Count()}
			assert.Equal(t, want, counts)
			assert.Equal(t, stub.URL, got.Resp.Request.URL.String())
		})
	}
	for name, edit := range map[string]func(*resilienthttp.Policy){
		"a hedge":                func(p *resilienthttp.Policy) { p.Retry.Hedge.Enabled, p.Retry.Hedge.Delay = true, 100*ms },
		"the retry of a timeout": func(p *resilienthttp.Policy) { p.Timeout.Attempt = 100 * ms },
	} {
		withFleet(t, name+" leaves a hung endpoint", func(t *testing.T, f *fleet) {
			require.NoError(t, f.Reload(resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
				p.Balance.Endpoints = urls("abc")
				edit(p)
			})))
			f.drive(time.Second, "GET") // which earns hedges
			f.a.Play(stub.Hang())
			before := f.a.Count()
			for range 200 {
				time.Sleep(100 * ms)
				require.LessOrEqual(t, stub.Get(t.Context(), f, stub.URL).Took, 110*ms)
			}
			assert.Greater(t, f.a.Count(), before)
		})
	}
	withFleetUnlessShort(t, "by default a hung call ends at its limit, and later calls go elsewhere", func(t *testing.T, f *fleet) {
		f.a.Play(stub.Hang())
		before := f.a.Count()
		failed := f.drive(40*time.Second, "GET")
		assert.Equal(t, f.a.Count()-before, failed)
		assert.InDelta(t, 3, failed, 2, "of 4,000")
	})
	withFleet(t, "a write that may have arrived goes nowhere else", func(t *testing.T, f *fleet) {
		f.play(stub.Reset())
		assert.Equal(t, 1, f.drive(10*ms, "POST"))
		assert.Equal(t, 101, f.a.Count()+f.b.Count()+f.c.Count()+f.z.Count())
	})
}

func TestRest(t *testing.T) {
	withFleetUnlessShort(t, "doubles from 250 ms to 10 s, and reads probe", func(t *testing.T, f *fleet) {
		f.a.Play(down)
		before := f.a.Count()
		assert.LessOrEqual(t, f.drive(40*time.Second, "GET", "POST"), 1)
		seen := f.a.Seen()[before:]
		require.Len(t, seen, 9)
		for i, want := range []int{250, 500, 1000, 2000, 4000, 8000, 10_000, 10_000} {
			assert.InDelta(t, time.Duration(want)*ms, seen[i+1].At.Sub(seen[i].At), float64(25*ms))
			assert.Equal(t, "GET", seen[i+1].Method)
		}
		f.a.Play(well)
		f.drive(11*time.Second, "GET")
		assert.Empty(t, f.resting())
		assert.Equal(t, []transport.Reason{transport.ReasonFailing, transport.ReasonResumed}, f.events.Reasons(transport.KindEndpoint))
	})
	withFleet(t, "writes probe if nothing else comes", func(t *testing.T, f *fleet) {
		f.a.Play(down, well)
		assert.Equal(t, 1, f.drive(11*time.Second, "POST"))
		assert.Empty(t, f.resting())
	})
	withFleet(t, "a slow endpoint rests", func(t *testing.T, f *fleet) {
		f.a.Play(stub.After(70*ms, well))
		f.drive(3*time.Second, "GET")
		assert.Equal(t, []string{"http://a"}, f.resting())
		assert.Equal(t, []transport.Reason{transport.ReasonSlow}, f.events.Reasons(transport.KindEndpoint))
	})
	withFleetUnlessShort(t, "none rests if all are slow", func(t *testing.T, f *fleet) {
		time.AfterFunc(time.Second, func() {
			f.play(stub.After(190*ms, well))
			f.a.Play(stub.After(90*ms, well)) // its slow answers come first
		})
		stub.Paced(10, ms, func(int) stub.Result {
			assert.Zero(t, f.drive(2*time.Second, "POST"))
			return stub.Result{}
		})
		assert.Empty(t, f.events.Of(transport.KindEndpoint))
		assert.Zero(t, f.z.Count())
	})
	withFleet(t, "the backup serves while no other is well", func(t *testing.T, f *fleet) {
		f.play(down)
		assert.Zero(t, f.drive(time.Second, "GET"))
		assert.Len(t, f.resting(), 3)
		assert.Zero(t, f.drive(time.Second, "POST"))
		f.b.Play(well)
		f.drive(3*time.Second, "GET")
		before := f.z.Count()
		assert.Zero(t, f.drive(time.Second, "GET"))
		assert.Equal(t, before, f.z.Count())
	})
	withFleetUnlessShort(t, "never all rest, and all return soon after an outage", func(t *testing.T, f *fleet) {
		f.play(down)
		f.z.Play(down)
		f.drive(30*time.Second, "GET")
		assert.Less(t, len(f.resting()), 4)
		f.play(well)
		f.drive(time.Second, "GET")
		assert.Subset(t, []string{"http://z"}, f.resting())
	})
}

func TestRequestAsItIsSent(t *testing.T) {
	for _, c := range []struct{ endpoint, host, wantURL, wantHost string }{
		{" HTTP://Eu.Test:81/ ", "api.test", "http://eu.test:81/items?q=1", "eu.test:81"},
		{"http://192.0.2.1:81", "api.test", "http://192.0.2.1:81/items?q=1", "api.test"},
		{"https://[2001:db8::1]", "", "https://[2001:db8::1]/items?q=1", "api.test"},
		{"http://eu.test", "own.test", "http://eu.test/items?q=1", "own.test"},
	} {
		host := stub.NewHost(stub.Status(200))
		copying := stub.Func(func(req *http.Request) (*http.Response, error) { return host.RoundTrip(req.Clone(req.Context())) })
		req := stub.Request(t.Context(), "GET", stub.URL+"?q=1", "")
		req.Host = c.host
		got := stub.Do(balance.New(copying, func(cfg *balance.Config) { cfg.Endpoints = []string{c.endpoint} }), req)
		assert.Equal(t, c.wantURL, host.Seen()[0].URL.String())
		assert.Equal(t, c.wantHost, host.Seen()[0].Host)
		assert.Equal(t, stub.URL+"?q=1", got.Resp.Request.URL.String())
	}
}

func TestBadEndpointFailsAtConstruction(t *testing.T) {
	t.Setenv("GODEBUG", "urlstrictcolons=0") // net/url then lets an IPv6 address pass without brackets
	for text, reason := range map[string]string{
		"": "must begin with", "10.0.0.1:8080": "must begin with", "ftp://a": "must begin with",
		"http://": "one host", "http://a:0": "port from 1", "http://a:70000": "port from 1", "http://a,b": "one host",
		"http://a:x": "invalid port", "http://a b": "invalid character", "http://ann:secret@a": "no user name",
		"http://a/v1,http://b": "one URL", "http://a?x=1": "no query", "http://a#x": "no query", "http://2001:db8::1": "one host",
	} {
		err := resilienthttp.Validate(resilienthttp.WithHost("catalog", func(p *resilienthttp.Policy) { p.Balance.Backup = []string{"http://a", text} }))
		require.ErrorContains(t, err, reason, text)
		assert.True(t, strings.Contains(err.Error(), "Balance.Backup[1]") && !strings.Contains(err.Error(), "secret"), err)
		assert.Panics(t, func() { balance.New(well, func(c *balance.Config) { c.Endpoints = []string{text} }) })
	}
}

func BenchmarkHealthyCall(b *testing.B) {
	for _, n := range []int{0, 5, 50, 256} {
		b.Run(fmt.Sprint(n, " endpoints"), func(b *testing.B) {
			req, rt := stub.Request(b.Context(), "GET", stub.URL, ""), resilienthttp.New(stub.Status(200), resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
				for i := range n {
					p.Balance.Endpoints = append(p.Balance.Endpoints, fmt.Sprintf("http://replica%d.test", i))
				}
			}))
			for b.Loop() {
				stub.Do(rt, req)
			}
		})
	}
}

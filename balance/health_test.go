package balance_test

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/balance"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// start begins n calls in turn, with no time between them, and does not wait for their answers.
// Two endpoints that are equally busy get half each.
func (f *fleet) start(t *testing.T, n int, method string) {
	for range n {
		go stub.Do(f, stub.Request(t.Context(), method, stub.URL, ""))
		synctest.Wait()
	}
}

// share starts ten writes and returns how many of them go to a.
func (f *fleet) share(t *testing.T) int {
	before := f.a.Count()
	f.start(t, 10, "POST")
	return f.a.Count() - before
}

// putToRest has h fail one read, and then play script.
func (f *fleet) putToRest(h *stub.Host, script ...stub.Func) {
	h.Play(down)
	f.until(h, 1)
	h.Play(script...)
}

func TestWhichEndpointIsPicked(t *testing.T) {
	withSome(t, "the less busy", "ab", "", func(t *testing.T, f *fleet) {
		for range 20 {
			f.start(t, 2, "POST")
			require.Equal(t, f.Hosts()[0].Endpoints[0].InFlight, f.Hosts()[0].Endpoints[1].InFlight)
		}
	})
	withSome(t, "one that is slow with a new kind of request has not gone quiet", "ab", "", func(t *testing.T, f *fleet) {
		f.a.Play(stub.Hang())
		f.start(t, 2, "PUT")
		time.Sleep(100 * ms)
		assert.InDelta(t, 5, f.share(t), 1)
	})
	withSome(t, "a slow kind of request does not hide that a quick one is late", "ab", "", func(t *testing.T, f *fleet) {
		f.play(stub.After(time.Second, well))
		f.burst(2, "PUT")
		f.start(t, 2, "PUT")
		f.a.Play(stub.Hang())
		f.b.Play(well)
		f.start(t, 2, "GET")
		time.Sleep(90 * ms)
		assert.Zero(t, f.share(t))
	})
	withSome(t, "one that answers anything has not gone quiet", "ab", "", func(t *testing.T, f *fleet) {
		f.a.Play(stub.Hang(), well)
		f.b.Play(stub.Hang())
		f.start(t, 4, "GET")
		time.Sleep(90 * ms)
		assert.Equal(t, 10, f.share(t))
	})
	withSome(t, "the only one is given the time that it asks for", "a", "", func(t *testing.T, f *fleet) {
		f.a.Play(stub.After(50*ms, stub.Status(503, "Retry-After", "2")), well)
		time.AfterFunc(ms, func() { f.burst(1, "GET") }) // a newer answer, which excuses the failure
		assert.Greater(t, stub.Get(t.Context(), f, stub.URL).Took, 2*time.Second)
	})
}

func TestWhichEndpointRests(t *testing.T) {
	withSome(t, "a second one, while a third is well", "abc", "", func(t *testing.T, f *fleet) {
		f.putToRest(f.c, down)
		f.a.Play(down)
		f.until(f.a, 3)
		assert.Equal(t, urls("ac"), f.resting())
	})
	withSome(t, "never the last", "ab", "", func(t *testing.T, f *fleet) {
		f.putToRest(f.a, down)
		f.b.Play(down)
		f.oneByOne(10, 0, "POST")
		assert.Equal(t, urls("a"), f.resting())
	})
	withSome(t, "the only one after three failures, if it has a backup", "a", "z", func(t *testing.T, f *fleet) {
		f.a.Play(down)
		f.until(f.a, 2)
		assert.Empty(t, f.resting())
		f.until(f.a, 1)
		assert.Equal(t, urls("a"), f.resting())
	})
	withSome(t, "a backup, while any other is well", "ab", "z", func(t *testing.T, f *fleet) {
		f.putToRest(f.b, down)
		f.a.Play(stub.Status(429))
		f.z.Play(down)
		f.until(f.z, 3)
		assert.Equal(t, urls("bz"), f.resting())
	})
	withSome(t, "a slow one, though it was the last to answer", "ab", "", func(t *testing.T, f *fleet) {
		f.a.Play(stub.After(ms, well), stub.After(200*ms, well))
		f.start(t, 6, "POST")
		time.Sleep(time.Second)
		assert.Equal(t, urls("a"), f.resting())
	})
	withSome(t, "one that hangs, though it can hardly be spared", "abc", "", func(t *testing.T, f *fleet) {
		f.putToRest(f.b, down)
		f.a.Play(stub.Hang())
		f.until(f.a, 3)
		assert.Equal(t, urls("ab"), f.resting())
	})
	withSome(t, "none for a kind of request that its peer has yet to answer", "ab", "", func(t *testing.T, f *fleet) {
		f.a.Play(stub.After(100*ms, well))
		f.b.Play(stub.After(110*ms, well))
		f.start(t, 4, "PUT")
		f.play(well)
		f.start(t, 2, "GET")
		time.Sleep(time.Second)
		assert.Empty(t, f.resting())
	})
	withSome(t, "not the last before the backup, for being slow", "ab", "z", func(t *testing.T, f *fleet) {
		f.a.Play(stub.Hang())
		f.b.Play(down)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(90*ms, cancel)
		stub.Together(40, func(int) stub.Result { return stub.Get(ctx, f, stub.URL) })
		assert.Equal(t, urls("b"), f.resting())
	})
	withSome(t, "none for holding long polls", "ab", "", func(t *testing.T, f *fleet) {
		f.a.Play(stub.After(time.Second, well))
		stub.Together(4, func(int) stub.Result { return stub.Get(t.Context(), f, stub.URL+"?wait=60s") })
		assert.Empty(t, f.resting())
	})
	withSome(t, "none because calls to its peer were cancelled early", "ab", "", func(t *testing.T, f *fleet) {
		f.play(stub.After(100*ms, well))
		f.burst(2, "PUT")
		ctx, cancel := context.WithCancel(t.Context())
		f.a.Play(func(req *http.Request) (*http.Response, error) { // it answers all the same
			time.Sleep(110 * ms)
			return stub.Status(200)(req)
		})
		time.AfterFunc(ms, cancel)
		stub.Together(4, func(int) stub.Result { return stub.Do(f, stub.Request(ctx, "PUT", stub.URL, "")) })
		assert.Empty(t, f.resting())
	})
	withSome(t, "not a slow one, while a peer has gone quiet", "abc", "", func(t *testing.T, f *fleet) {
		f.drive(100*ms, "POST")
		f.b.Play(stub.Hang())
		for before := f.b.Count(); f.b.Count() == before; time.Sleep(50 * ms) {
			f.start(t, 1, "POST")
		}
		f.a.Play(stub.After(200*ms, well))
		f.drive(2*time.Second, "POST")
		assert.Empty(t, f.resting())
	})
}

func TestHowARestEnds(t *testing.T) {
	withSome(t, "with the headers of a good answer", "ab", "", func(t *testing.T, f *fleet) {
		f.putToRest(f.a, well)
		time.Sleep(time.Second)
		resp, err := f.RoundTrip(stub.Request(t.Context(), "GET", stub.URL, ""))
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Empty(t, f.resting())
	})
	withSome(t, "with a whole body, if bodies were cut", "ab", "", func(t *testing.T, f *fleet) {
		f.a.Play(func(req *http.Request) (*http.Response, error) {
			resp, err := well(req)
			resp.Body = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))
			return resp, err
		}, stub.After(70*ms, well), well)
		f.until(f.a, 1)
		f.until(f.a, 1)
		require.Equal(t, urls("a"), f.resting(), "a slow one will not do")
		f.oneByOne(1, time.Second, "GET")
		assert.Empty(t, f.resting())
	})
	withSome(t, "soon, if a probe was slow while its peer had gone quiet", "ab", "", func(t *testing.T, f *fleet) {
		f.putToRest(f.a, stub.After(70*ms, well), well)
		f.b.Play(well, stub.Hang(), well)
		f.burst(1, "POST")
		f.start(t, 1, "POST")
		f.oneByOne(2, 300*ms, "GET")
		assert.Empty(t, f.resting())
	})
	withSome(t, "for a backup while it is needed, but after the others", "a", "bc", func(t *testing.T, f *fleet) {
		f.a.Play(down)
		f.until(f.a, 3)
		f.putToRest(f.b, well)
		require.Equal(t, urls("ab"), f.resting())
		f.oneByOne(1, time.Minute, "POST")
		assert.Equal(t, urls("ab"), f.resting(), "a is probed first")
		f.oneByOne(1, 0, "GET")
		assert.Equal(t, urls("a"), f.resting())
	})
}

func TestNoProbeYet(t *testing.T) {
	for name, scene := range map[string]func(*testing.T, *fleet){
		"300 ms after a relapse": func(_ *testing.T, f *fleet) {
			f.a.Play(well)
			f.oneByOne(1, time.Second, "GET")
			f.putToRest(f.a, well)
			time.Sleep(300 * ms)
		},
		"300 ms after a probe that took long to fail": func(_ *testing.T, f *fleet) {
			f.oneByOne(1, 0, "GET")
			f.a.Play(stub.After(25*time.Second, down))
			f.oneByOne(1, time.Minute, "POST")
			time.Sleep(300 * ms)
		},
		"300 ms after a slow probe, though a peer rests too": func(_ *testing.T, f *fleet) {
			f.b.Play(down)
			f.until(f.b, 2)
			f.a.Play(stub.After(70*ms, well))
			f.until(f.a, 1)
			time.Sleep(300 * ms)
		},
		"just after a probe that panicked": func(t *testing.T, f *fleet) {
			f.a.Play(func(*http.Request) (*http.Response, error) { panic("boom") }, well)
			time.Sleep(time.Second)
			assert.Panics(t, func() { stub.Get(t.Context(), f, stub.URL) })
		},
	} {
		withSome(t, name, "abc", "", func(t *testing.T, f *fleet) {
			f.putToRest(f.a, down)
			scene(t, f)
			before := f.a.Count()
			f.oneByOne(1, 0, "GET")
			assert.Equal(t, before, f.a.Count())
		})
	}
	withSome(t, "by a write, while few calls miss the endpoint", "ab", "", func(t *testing.T, f *fleet) {
		time.Sleep(time.Minute)
		f.a.Play(down)
		f.burst(40, "POST")
		f.oneByOne(1, 0, "POST")
		require.Equal(t, []transport.Reason{transport.ReasonFailing}, f.events.Reasons(transport.KindEndpoint))
		time.Sleep(2 * time.Second)
		assert.Zero(t, f.drive(10*ms, "POST"))
	})
}

func TestResponseNamesTheCallersOwnRequest(t *testing.T) {
	withFleet(t, "as it would unbalanced", func(t *testing.T, f *fleet) {
		req := stub.Request(t.Context(), "GET", stub.URL, "")
		assert.Same(t, req, stub.Do(f, req).Resp.Request)
	})
}

func TestSmallUnclosedBodiesAreNoLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Reply(200, "ok"))
		rt := resilienthttp.New(host, balanced(balance.Config{Endpoints: []string{"http://a.test"}}))
		for range 3 {
			ctx, cancel := context.WithCancel(t.Context())
			_, err := rt.RoundTrip(stub.Request(ctx, "GET", "http://catalog/", ""))
			require.NoError(t, err)
			cancel()
		}
		require.NoError(t, rt.Reload(balanced(balance.Config{Endpoints: []string{"http://a.test", "http://b.test"}})))
		time.Sleep(24 * time.Hour)
		toA := 0
		for range 100 {
			stub.Get(t.Context(), rt, "http://catalog/")
		}
		for _, seen := range host.Seen()[3:] {
			if seen.URL.Host == "a.test" {
				toA++
			}
		}
		assert.InDelta(t, 50, toA, 15)
	})
}

// Each replica has room for 8 streams, and 7 for each are wanted.
func TestLateHeadersDoNotOverflowTheOtherReplicas(t *testing.T) {
	short.Skip(t, "makes thousands of calls")
	synctest.Test(t, func(t *testing.T) {
		open := map[string]*atomic.Int32{"a.test": {}, "b.test": {}}
		var requests atomic.Int32
		rt := resilienthttp.New(stub.Func(func(req *http.Request) (*http.Response, error) {
			streams := open[req.URL.Host]
			if streams.Add(1) > 8 {
				streams.Add(-1)
				return stub.Status(503)(req)
			}
			time.Sleep(time.Millisecond)
			number := requests.Add(1)
			if number%20 == 0 {
				time.Sleep(100 * time.Millisecond)
			}
			return stub.Stream(func(context.Context, io.Writer) {
				time.Sleep(time.Duration(500+number*389%1000) * time.Millisecond)
				streams.Add(-1)
			}, "Content-Type", "text/event-stream")(req)
		}), balanced(balance.Config{Endpoints: []string{"http://a.test", "http://b.test"}}))
		var lost atomic.Int32
		stub.Paced(14, 10*time.Millisecond, func(int) (got stub.Result) {
			for range 300 {
				if got = stub.Do(rt, stub.Request(t.Context(), "POST", stub.URL, "prompt")); got.Status != 200 {
					lost.Add(1)
					time.Sleep(time.Second)
				}
			}
			return got
		})
		assert.Zero(t, lost.Load())
	})
}

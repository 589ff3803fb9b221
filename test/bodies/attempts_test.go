package bodies

import (
	"context"
	"errors"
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
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/timeout"
	"github.com/resilienthttp/resilienthttp/transport"
)

// follower keeps the events of attempts too.
type follower struct{ stub.Events }

func (f *follower) ObserveContext(_ context.Context, e transport.Event)         { f.Observe(e) }
func (*follower) BeginCall(r *http.Request, _ transport.Event) *http.Request    { return r }
func (*follower) BeginAttempt(r *http.Request, _ transport.Event) *http.Request { return r }

func TestAFollowerIsToldWhyEachAttemptEnded(t *testing.T) {
	failsWithCause := func(req *http.Request) (*http.Response, error) {
		<-req.Context().Done()
		return nil, context.Cause(req.Context())
	}
	for name, c := range map[string]struct {
		host    stub.Func
		request changes
		reason  transport.Reason
		rule    transport.RuleName
	}{
		"an answer":               {plain, nil, "", ""},
		"a cancellation":          {stub.Hang(), changes{canceledAfter(time.Second)}, transport.ReasonCanceled, ""},
		"a deadline with a cause": {failsWithCause, changes{within(time.Second)}, transport.ReasonTimeout, transport.RuleDeadline},
	} {
		inBubble(t, name, func(t *testing.T) {
			f := new(follower)
			stub.Do(resilienthttp.New(c.host, resilienthttp.WithObserver(f)), request(t, c.request...))
			require.Equal(t, []transport.Reason{c.reason}, f.Reasons(transport.KindAttempt))
			assert.Equal(t, c.rule, f.Of(transport.KindAttempt)[0].Rule.Name)
		})
	}
}

// racing returns a client that hedges after 10 s and has earned a hedge. Its host then plays script.
func racing(t *testing.T, classify transport.Classifier, script ...stub.Func) http.RoundTripper {
	host := stub.NewHost(stub.Status(204))
	rt, _ := client(host, func(p *policy) {
		p.Retry.Hedge.Enabled, p.Retry.Hedge.Delay, p.Classify = true, 10*time.Second, classify
	})
	for range 20 {
		stub.Do(rt, request(t))
	}
	host.Play(script...)
	t.Cleanup(func() { assert.Equal(t, 2, host.Peak(), "the requests raced") })
	return rt
}

func TestTheClassifierIsNotAskedAboutTheRequestThatLostARace(t *testing.T) {
	for name, script := range map[string][]stub.Func{"the first": {stub.Hang(), plain}, "the hedge": {stub.After(15*time.Second, plain), stub.Hang()}} {
		inBubble(t, name, func(t *testing.T) {
			rt := racing(t, func(resp *http.Response, err error) transport.Class {
				assert.NoError(t, err)
				return transport.Classify(resp, err)
			}, script...)
			assert.Equal(t, text, stub.Do(rt, request(t)).Content)
		})
	}
}

func TestAPanicClosesBothResponsesOfARace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var open atomic.Int64
		rt := racing(t, func(resp *http.Response, err error) transport.Class {
			if resp.StatusCode == http.StatusOK {
				panic("a fault in the classifier")
			}
			return transport.Classify(resp, err)
		}, stub.After(11*time.Second, counted(&open, stub.Status(503))), stub.After(2*time.Second, counted(&open, plain)))
		assert.Panics(t, func() { stub.Do(rt, request(t)) })
		assert.Zero(t, open.Load())
	})
}

func TestAnImpatientCallersTimeoutIsNotRetriedIfTheClassifierSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Hang())
		rt, _ := client(host, func(p *policy) { p.Classify = func(*http.Response, error) transport.Class { return transport.Failed } })
		assert.Error(t, stub.Do(rt, request(t, limited(resilienthttp.WithAttemptTimeout, time.Millisecond))).Err)
		assert.Equal(t, 1, host.Count())
	})
}

func TestTheErrorOfACallThatItsCallerEnds(t *testing.T) {
	queued := func(p *policy) { p.Bulkhead.MaxConcurrent = 1 }
	inBubble(t, "on the wire it is the transport's own", func(t *testing.T) {
		rt, _ := client(stub.Hang())
		assert.Equal(t, context.Canceled, stub.Do(rt, request(t, canceledAfter(time.Second))).Err)
	})
	inBubble(t, "in a queue it is the cause, and gets no fallback", func(t *testing.T) {
		rt, _ := client(stub.After(2*time.Second, plain), queued, func(p *policy) {
			p.Fallback.Respond = fallback.Fixed("text/plain", text)
		})
		go stub.Do(rt, request(t))
		synctest.Wait()
		assert.Equal(t, errCause, stub.Do(rt, request(t, canceledAfter(time.Millisecond))).Err)
		time.Sleep(time.Minute)
	})
	inBubble(t, "a deadline that has passed gives its cause too", func(t *testing.T) {
		rt, _ := client(stub.After(2*time.Second, plain), queued)
		go stub.Do(rt, request(t))
		synctest.Wait()
		assert.Equal(t, errCause, stub.Do(rt, request(t, within(0))).Err)
		time.Sleep(time.Minute)
	})
}

func TestATimeoutNamesTheHostAndNotItsEndpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, _ := client(stub.Hang(), func(p *policy) { p.Balance.Endpoints = []string{"http://a.test"} })
		var cut *transport.TimeoutError
		require.ErrorAs(t, stub.Do(rt, request(t)).Err, &cut)
		assert.Equal(t, "api.test", cut.Host)
	})
}

func TestAnRPCSaysNothingOfItsHostsLatency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, _ := client(stub.After(time.Hour, plain))
		assert.Equal(t, text, stub.Do(rt, request(t, putting(text, len(text)), media("application/grpc"))).Content)
		assert.Zero(t, rt.Hosts()[0].Latency)
	})
}

func TestAResponseKeepsTheRequestThatATransportUnderneathSent(t *testing.T) {
	rt, _ := client(stub.Func(func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.URL.Path = "/moved"
		return plain(req)
	}))
	sent := stub.Do(rt, request(t)).Resp.Request
	assert.Equal(t, "/moved", sent.URL.Path)
	assert.NoError(t, sent.Context().Err(), "it has the caller's context, which outlasts the attempt")
}

func TestAStubMayDeclareALengthWithNoBody(t *testing.T) {
	for name, want := range map[string]error{"HEAD": nil, "POST": errors.New("the stub's own error")} {
		rt := timeout.New(stub.Func(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, ContentLength: 7}, want
		}))
		assert.Equal(t, want, stub.Do(rt, request(t, method(name))).Err, name)
	}
}

func TestResumingKeepsBytesThatCameWithTheErrorAndClosesEachPartOnce(t *testing.T) {
	var closes int
	first := edited(cutAt(5, tagged), func(resp *http.Response) {
		resp.Body = closing{iotest.DataErrReader(resp.Body), func() { closes++ }}
	})
	rt, _ := client(stub.NewHost(first, tagged))
	assert.Equal(t, text, stub.Do(rt, request(t, method(""))).Content)
	assert.Equal(t, 1, closes)
}

func TestCloseDoesNotWaitForABlockedRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		returned := make(chan struct{})
		waitsForRead := edited(stallAt(0, plain), func(resp *http.Response) { resp.Body = closing{resp.Body, func() { <-returned }} })
		resp, err := timeout.New(waitsForRead).RoundTrip(request(t))
		require.NoError(t, err)
		go func() {
			defer close(returned)
			_, _ = io.ReadAll(resp.Body)
		}()
		synctest.Wait()
		start := time.Now()
		resp.Body.Close()
		assert.Zero(t, time.Since(start))
	})
}

func TestStackedBulkheadsAllGetTheirSlotsBack(t *testing.T) {
	one := func(next http.RoundTripper) stub.Func {
		return bulkhead.New(next, func(c *bulkhead.Config) { c.MaxConcurrent = 1 }).RoundTrip
	}
	drained := func(resp *http.Response) { _, _ = io.ReadAll(resp.Body) }
	for name, build := range map[string]func() stub.Func{
		"three deep":                   func() stub.Func { return one(one(one(plain))) },
		"if the body ends between two": func() stub.Func { return one(edited(one(plain), drained)) },
	} {
		inBubble(t, name, func(t *testing.T) {
			rt := build()
			for range 2 {
				got := stub.Do(rt, request(t))
				assert.NoError(t, got.Err)
				assert.Zero(t, got.Took)
			}
		})
	}
}

package connections_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/testkit/memnet"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestLeavingAConnectionKeepsToMaxConnsPerHost(t *testing.T) {
	start := func(t *testing.T) (*memnet.Net, http.RoundTripper) {
		n := memnet.Start(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("stream") {
				w.(http.Flusher).Flush()
			}
			byPath(w, r)
		})
		from := n.Transport(memnet.HTTP2)
		from.MaxConnsPerHost = 1
		return n, ours(from)
	}
	url := memnet.HTTP2.URL("api")
	bubble(t, "an idle one is left", func(t *testing.T) {
		n, rt := start(t)
		assertAnswered(t, stub.Get(t.Context(), rt, url))
		n.Silence()
		assert.Error(t, stub.GetWithin(time.Second, rt, url).Err)
		assertAnswered(t, stub.GetWithin(time.Second, rt, url))
	})
	bubble(t, "a busy one is kept", func(t *testing.T) {
		n, rt := start(t)
		go stub.Get(t.Context(), rt, url+"/hang?stream")
		time.Sleep(time.Second)
		fail(t, rt, url)
		assertAnswered(t, stub.Get(t.Context(), rt, url))
		assert.Len(t, n.Dialled(), 1)
	})
}

func TestLeavingAConnectionDoesNotHoldTheCallerUp(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		n := memnet.Start(t, byPath)
		from, url := n.Transport(memnet.HTTP2), memnet.HTTP2.URL("api")
		from.HTTP2 = &http.HTTP2Config{StrictMaxConcurrentRequests: true}
		rt := ours(from)
		assertAnswered(t, stub.Get(t.Context(), rt, url))
		for range memnet.MostStreams { // which leave no room on the connection
			go stub.GetWithin(time.Minute, rt, url+"/hang")
		}
		time.Sleep(time.Second)
		assert.Less(t, stub.GetWithin(time.Second, rt, url).Took, 1200*time.Millisecond)
		assertAnswered(t, stub.GetWithin(time.Second, rt, url))
		time.Sleep(time.Minute)
	})
}

// Client.Timeout also cancels a request in the old way, by its Cancel channel.
func TestClientTimeoutClosesTheIdleConnectionsThatDiedInSilence(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		n, url := memnet.Start(t, byPath), memnet.HTTP1.URL("api")
		rt := ours(n.Transport(memnet.HTTP1))
		assertAnswered(t, getTogether(t, 100, rt, url+"/slow")...)
		n.Silence()
		_, err := (&http.Client{Transport: rt, Timeout: time.Second}).Get(url)
		assert.Error(t, err)
		assert.Zero(t, open(n))
	})
}

// net/http counts a connection as idle just before it hands over a response with no body. The hook holds it at that point.
func TestFailureLosesNoAnswerThatHasComeForAnotherCall(t *testing.T) {
	for _, p := range []memnet.Protocol{memnet.HTTP1, memnet.HTTPS1, memnet.Proxied, memnet.TunnelInTLS} {
		for _, most := range []int{0, 2} {
			bubble(t, fmt.Sprint(p.Name, " with MaxConnsPerHost ", most), func(t *testing.T) {
				n, url := memnet.Start(t, byPath), p.URL("api")
				from := n.Transport(p)
				from.MaxConnsPerHost = most
				rt := ours(from)
				assertAnswered(t, stub.Get(t.Context(), rt, url))
				go stub.GetWithin(time.Second+10*time.Millisecond, rt, url+"/hang")
				synctest.Wait()

				slowHook := &httptrace.ClientTrace{PutIdleConn: func(error) { time.Sleep(50 * time.Millisecond) }}
				ctx := httptrace.WithClientTrace(t.Context(), slowHook)
				assertAnswered(t, stub.Do(rt, stub.Request(ctx, http.MethodPost, url+"/slow", "order")))
				assert.Zero(t, open(n), "the failure still closes the idle connection")
			})
		}
	}
}

func TestRequestWithNoHeaderFailsAsWithNetHTTP(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 0)
		defer cancel()
		req := stub.Request(ctx, http.MethodGet, memnet.HTTP1.URL("api"), "")
		req.Header = nil
		assert.ErrorContains(t, stub.Do(transport.NewBase(memnet.Start(t, byPath).Transport(memnet.HTTP1), idle), req).Err, "nil Request.Header")
	})
}

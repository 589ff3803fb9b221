package connections_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/memnet"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// hints has a host send 103s, each a 40th of the limit on headers, and then a 200 if the client takes
// as many as 100. It returns how many were sent, over all attempts.
func hints(t *testing.T, p memnet.Protocol, limit int, call func(from *http.Transport) stub.Result) (sent int, got stub.Result) {
	inBubble(t, func(t *testing.T) {
		var count atomic.Int32
		link := strings.Repeat("a", limit/40)
		n := memnet.Start(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Link", link)
			for i := 0; i < 100 && stub.Sleep(r.Context(), time.Millisecond); i++ {
				count.Add(1)
				w.WriteHeader(http.StatusEarlyHints)
			}
		})
		got = call(n.Transport(p))
		sent = int(count.Load())
	})
	return sent, got
}

func TestEndless103sMeetTheLimitOfNetHTTP(t *testing.T) {
	subjects := map[string]func(*http.Transport) http.RoundTripper{
		"our base":          func(from *http.Transport) http.RoundTripper { return ours(from) },
		"a plain transport": func(from *http.Transport) http.RoundTripper { return resilienthttp.New(from) },
	}
	for _, p := range []memnet.Protocol{memnet.HTTP1, memnet.H2C} {
		for _, c := range []struct {
			set, limit int
			method     string
		}{{0, 10 << 20, http.MethodGet}, {256 << 10, 256 << 10, http.MethodGet}, {256 << 10, 256 << 10, http.MethodPost}} {
			if c.set == 0 && testing.Short() {
				continue // the default limit takes 10 MiB of headers to reach
			}
			through := func(wrap func(*http.Transport) http.RoundTripper) (int, stub.Result) {
				return hints(t, p, c.limit, func(from *http.Transport) stub.Result {
					from.MaxResponseHeaderBytes = int64(c.set)
					return stub.Do(wrap(from), stub.Request(context.Background(), c.method, p.URL("api"), ""))
				})
			}
			want, plain := through(func(from *http.Transport) http.RoundTripper { return from })
			assert.Error(t, plain.Err)
			for name, wrap := range subjects {
				sent, got := through(wrap)
				row := fmt.Sprintf("%s over %s, %+v", p.Name, name, c)
				assert.Error(t, got.Err, row)
				assert.InDelta(t, want, sent, 1, row)
			}
		}
	}
}

func TestUsersHookFor1xxSetsTheirLimit(t *testing.T) {
	const limit = 64 << 10
	for _, p := range []memnet.Protocol{memnet.HTTP1, memnet.H2C} {
		for _, takes := range []int{5, 100} {
			seen := 0
			ctx := httptrace.WithClientTrace(context.Background(), &httptrace.ClientTrace{Got1xxResponse: func(int, textproto.MIMEHeader) error {
				if seen++; seen > takes {
					return assert.AnError
				}
				return nil
			}})
			_, got := hints(t, p, limit, func(from *http.Transport) stub.Result {
				from.MaxResponseHeaderBytes = limit
				return stub.Get(ctx, ours(from), p.URL("api"))
			})
			if takes == 100 {
				assertAnswered(t, got)
			} else {
				assert.ErrorContains(t, got.Err, assert.AnError.Error(), p.Name)
			}
			assert.Equal(t, min(takes+1, 100), seen, p.Name)
		}
	}
}

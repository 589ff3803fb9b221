package dropin_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// bases are what a stack may lie over, since each keeps net/http from resending in its own way.
var bases = map[string]func(*server) http.RoundTripper{
	"our base":              (*server).base,
	"our base in a wrapper": func(s *server) http.RoundTripper { return stub.Func(s.base().RoundTrip) },
	"net/http":              func(s *server) http.RoundTripper { return s.plain },
	"net/http in a wrapper": func(s *server) http.RoundTripper { return stub.Func(s.plain.RoundTrip) },
	"another stack of ours": func(s *server) http.RoundTripper { return tuned(s.plain, allOff) },
}

// overEachBase runs test against a server that makes moves, with and without TLS.
func overEachBase(t *testing.T, moves []move, test func(t *testing.T, s *server, base string)) {
	for base := range bases {
		for _, p := range []protocol{http2, h2c} {
			bubble(t, base+" "+string(p), func(t *testing.T) { test(t, serveMoves(t, p, moves...), base) })
		}
	}
}

func TestWriteWhoseStreamIsResetIsDeliveredOnce(t *testing.T) {
	for name, moves := range map[string][]move{
		"at once":               {protocolError},
		"after an interim hint": {hintThenError},
		"after a refusal":       {refusedStream, protocolError},
		"after a shutdown":      {goAway, protocolError},
	} {
		for _, request := range [][2]string{{"POST", "pay"}, {"POST", ""}, {"PUT", "put"}, {"DELETE", ""}} {
			t.Run(fmt.Sprint(name, request), func(t *testing.T) {
				overEachBase(t, moves, func(t *testing.T, s *server, base string) {
					assert.Error(t, call(t, resilienthttp.New(bases[base](s)), request[0], s.url, request[1]).Err)
					time.Sleep(time.Minute)
					assert.LessOrEqual(t, s.count(), len(moves))
				})
			})
		}
	}
}

func TestWriteIsDeliveredOnceAfterTheHostHasChangedProtocol(t *testing.T) {
	for name, m := range map[string]move{"at once": protocolError, "after an interim hint": hintThenError} {
		for base := range bases {
			bubble(t, name+" "+base, func(t *testing.T) {
				s := serveMoves(t, http2, m)
				next := http.RoundTripper(stub.Func(func(*http.Request) (*http.Response, error) {
					return &http.Response{StatusCode: http.StatusOK, ProtoMajor: 1, Body: http.NoBody}, nil
				}))
				rt := resilienthttp.New(stub.Func(func(req *http.Request) (*http.Response, error) { return next.RoundTrip(req) }))
				assertAnswer(t, call(t, rt, "POST", s.url, "pay"), 200, "")
				next = bases[base](s)
				assert.Error(t, call(t, rt, "POST", s.url, "pay").Err)
				assert.Equal(t, 1, s.count())
			})
		}
	}
}

func TestReadWhoseStreamIsResetKeepsToMaxAttempts(t *testing.T) {
	// The server gives in at last, or a loop that takes no time would never end.
	overEachBase(t, slices.Repeat([]move{protocolError}, 50), func(t *testing.T, s *server, base string) {
		if base == "another stack of ours" {
			t.Skip("two stacks multiply their attempts")
		}
		rt := resilienthttp.New(bases[base](s))
		for i, ctx := range []context.Context{t.Context(), within(t, 2*time.Second)} {
			assert.Error(t, stub.Get(ctx, rt, s.url).Err)
			assert.Equal(t, 3*(i+1), s.count())
		}
	})
}

func TestWriteThatWasNotProcessedGoesOn(t *testing.T) {
	for name, m := range map[string]move{"refused": refusedStream, "shut down": goAway} {
		for _, content := range []string{"pay", ""} {
			t.Run(name+" "+content, func(t *testing.T) {
				overEachBase(t, []move{m, m, m}, func(t *testing.T, s *server, base string) {
					got := call(t, resilienthttp.New(bases[base](s)), http.MethodPost, s.url, content)
					// There, net/http gives no way to tell a shutdown from a reset.
					if blind := base == "net/http in a wrapper" || content == "" && !strings.HasPrefix(base, "our base"); blind && m == goAway {
						assert.ErrorContains(t, got.Err, "stopped net/http from resending")
					} else {
						assertAnswer(t, got, 200, "")
					}
				})
			})
		}
	}
}

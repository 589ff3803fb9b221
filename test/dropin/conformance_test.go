package dropin_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// conforms runs test in virtual time against each subject.
func conforms(t *testing.T, test func(*testing.T, wrapper)) {
	for name, wrap := range subjects() {
		bubble(t, name, func(t *testing.T) { test(t, wrap) })
	}
}

// conformsAtLength is conforms for a test that makes hundreds of calls. Under -short it takes only two whole stacks.
func conformsAtLength(t *testing.T, test func(*testing.T, wrapper)) {
	for name, wrap := range short.Rows(subjects(), "full stack default", "full stack observed") {
		bubble(t, name, func(t *testing.T) { test(t, wrap) })
	}
}

// fates are scripts that between them take a call down every path.
func fates() map[string][]stub.Func {
	ok := stub.Reply(http.StatusOK, "ok")
	return map[string][]stub.Func{
		"answered":      {ok},
		"answered late": {stub.After(time.Second, ok)},
		"retried":       {stub.Status(429), stub.Reset(), ok},
		"always 429":    {stub.Status(429)},
		"always 503":    {stub.Status(503)},
		"always reset":  {stub.Reset()},
		"hung":          {stub.Hang()},
	}
}

// enough calls to open a breaker, spend a burst and earn a hedge.
const enough = 25

// meetEachFate makes enough reads and writes under each fate. It hands each
// request to send, which passes it to rt.
func meetEachFate(t *testing.T, wrap wrapper, under func(http.RoundTripper) http.RoundTripper, send func(fate string, rt http.RoundTripper, req *http.Request)) {
	for fate, script := range fates() {
		rt := wrap(under(stub.NewHost(script...)))
		for range enough {
			send(fate, rt, stub.Request(within(t, time.Minute), http.MethodGet, stub.URL+"?q=1", "", "Accept", "*/*"))
			send(fate, rt, stub.Request(within(t, time.Minute), http.MethodPut, stub.URL, "put"))
			send(fate, rt, stub.Request(within(t, time.Minute), http.MethodPost, stub.URL, "post", "Idempotency-Key", ""))
		}
	}
}

func directly(next http.RoundTripper) http.RoundTripper { return next }

func TestContractRequestIsNeverChanged(t *testing.T) {
	conformsAtLength(t, func(t *testing.T, wrap wrapper) {
		meetEachFate(t, wrap, directly, func(fate string, rt http.RoundTripper, req *http.Request) {
			before := req.Clone(req.Context())
			stub.Do(rt, req)
			require.Equal(t, before.Header, req.Header, fate)
			require.Equal(t, before.URL, req.URL, fate)
			require.True(t, before.Body == req.Body && before.Context() == req.Context(), fate)
		})
	})
}

func TestContractResultIsAResponseOrAnError(t *testing.T) {
	conformsAtLength(t, func(t *testing.T, wrap wrapper) {
		meetEachFate(t, wrap, directly, func(fate string, rt http.RoundTripper, req *http.Request) {
			resp, err := rt.RoundTrip(req)
			require.NotEqual(t, resp == nil, err == nil, fate)
			if resp != nil {
				require.Same(t, req, resp.Request, fate)
				require.NotNil(t, resp.Header, fate)
				require.NoError(t, resp.Body.Close(), fate)
			}
		})
	})
}

// ledger hands out bodies, and checks at the end that each was closed once.
type ledger struct {
	mu     sync.Mutex
	bodies []*countedBody
}

func (l *ledger) add(r io.Reader) io.ReadCloser {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bodies = append(l.bodies, &countedBody{Reader: r})
	return l.bodies[len(l.bodies)-1]
}

// follow enters the body of req, and those that replay it.
func (l *ledger) follow(req *http.Request) *http.Request {
	replay := req.GetBody
	req.Body = l.add(req.Body)
	req.GetBody = func() (io.ReadCloser, error) {
		rc, err := replay()
		return l.add(rc), err
	}
	return req
}

// over enters the body of each response from next.
func (l *ledger) over(next http.RoundTripper) http.RoundTripper {
	return stub.Func(func(req *http.Request) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err == nil {
			resp.Body = l.add(resp.Body)
		}
		return resp, err
	})
}

func (l *ledger) assertEachClosedOnce(t *testing.T) {
	t.Helper()
	synctest.Wait()
	require.NotEmpty(t, l.bodies)
	for i, b := range l.bodies {
		require.EqualValues(t, 1, b.closes.Load(), "body %d of %d", i+1, len(l.bodies))
	}
}

func TestContractEveryRequestBodyIsClosedOnce(t *testing.T) {
	conformsAtLength(t, func(t *testing.T, wrap wrapper) {
		var bodies ledger
		meetEachFate(t, wrap, directly, func(_ string, rt http.RoundTripper, req *http.Request) {
			if req.Method != http.MethodGet {
				bodies.follow(req)
			}
			stub.Do(rt, req)
		})
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		stub.Do(wrap(stub.NewHost(stub.Hang())), bodies.follow(stub.Request(ended, http.MethodPut, stub.URL, "put")))
		bodies.assertEachClosedOnce(t)
	})
}

func TestContractEveryResponseBodyIsClosedOnce(t *testing.T) {
	conformsAtLength(t, func(t *testing.T, wrap wrapper) {
		var bodies ledger
		meetEachFate(t, wrap, bodies.over, func(_ string, rt http.RoundTripper, req *http.Request) { stub.Do(rt, req) })
		bodies.assertEachClosedOnce(t)
	})
}

func TestContractNoContextOutlivesItsCall(t *testing.T) {
	conformsAtLength(t, func(t *testing.T, wrap wrapper) {
		var seen *stub.Host
		under := func(host http.RoundTripper) http.RoundTripper {
			seen = host.(*stub.Host)
			return host
		}
		meetEachFate(t, wrap, under, func(fate string, rt http.RoundTripper, req *http.Request) {
			before := seen.Count()
			stub.Do(rt, req)
			for _, sent := range seen.Seen()[before:] {
				ctx := sent.Context()
				require.True(t, ctx.Done() == req.Context().Done() || ctx.Err() != nil, fate)
			}
		})
	})
}

func TestContractStatusIsNeverAnError(t *testing.T) {
	conforms(t, func(t *testing.T, wrap wrapper) {
		for _, status := range []int{200, 201, 302, 400, 404, 408, 429, 500, 501, 503, 599, 999} {
			rt := wrap(stub.NewHost(stub.Reply(status, "why", "X-Kept", "yes")))
			got := call(t, rt, http.MethodPut, stub.URL, "put")
			assertAnswer(t, got, status, "why")
			assert.Equal(t, stub.Header("X-Kept", "yes"), got.Resp.Header)
		}
	})
}

func TestContractErrorOfNextIsKept(t *testing.T) {
	conforms(t, func(t *testing.T, wrap wrapper) {
		for _, cause := range []error{errors.New("no such thing"), io.ErrUnexpectedEOF, context.Canceled} {
			assert.Same(t, cause, call(t, wrap(stub.NewHost(stub.Fail(cause))), http.MethodPut, stub.URL, "put").Err)
		}
	})
}

func TestContractCancellationEndsTheCallAndItsBody(t *testing.T) {
	conforms(t, func(t *testing.T, wrap wrapper) {
		quiet := stub.Stream(func(ctx context.Context, _ io.Writer) { <-ctx.Done() })
		for _, next := range []stub.Func{stub.Hang(), quiet} {
			got := stub.Get(canceledAfter(t, time.Second, nil), wrap(next), stub.URL)
			assert.ErrorIs(t, got.Err, context.Canceled)
			assert.Equal(t, time.Second, got.Took)
		}
	})
}

func TestContractContextValuesAndDeadlineReachNext(t *testing.T) {
	type key struct{}
	conforms(t, func(t *testing.T, wrap wrapper) {
		host := stub.NewHost(stub.Status(503), stub.Status(200))
		ctx := context.WithValue(within(t, time.Hour), key{}, "value")
		stub.Get(ctx, wrap(host), stub.URL)
		want, _ := ctx.Deadline()
		require.NotZero(t, host.Count())
		for _, sent := range host.Seen() {
			deadline, _ := sent.Context().Deadline()
			assert.Equal(t, want, deadline)
			assert.Equal(t, "value", sent.Context().Value(key{}))
		}
	})
}

func TestContractPanicReachesTheCallerAndLeaksNothing(t *testing.T) {
	conformsAtLength(t, func(t *testing.T, wrap wrapper) {
		host := stub.NewHost(func(*http.Request) (*http.Response, error) { panic("below") })
		rt := wrap(host)
		for range 200 { // more than any bulkhead here has slots
			require.PanicsWithValue(t, "below", func() { get(t, rt, stub.URL) })
		}
		host.Play(stub.Reply(200, "ok"))
		assertAnswer(t, get(t, rt, stub.URL), 200, "ok")
	})
}

func TestContractConcurrentCallsGetTheirOwnAnswers(t *testing.T) {
	conforms(t, func(t *testing.T, wrap wrapper) {
		rt := wrap(stub.After(20*time.Millisecond, func(req *http.Request) (*http.Response, error) {
			return stub.Reply(200, req.URL.RawQuery)(req)
		}))
		for i, got := range stub.Together(100, func(i int) stub.Result { return get(t, rt, stub.URL+"?"+strconv.Itoa(i)) }) {
			assertAnswer(t, got, 200, strconv.Itoa(i))
		}
	})
}

func TestContractUpgradedBodyIsHandedOverAsItIs(t *testing.T) {
	conforms(t, func(t *testing.T, wrap wrapper) {
		conn := counted("")
		resp := open(t, wrap(stub.Func(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusSwitchingProtocols, Body: conn}, nil
		})), stub.URL)
		time.Sleep(time.Hour)
		assert.Same(t, conn, resp.Body)
		assert.Zero(t, conn.closes.Load())
	})
}

type idleCloser struct {
	http.RoundTripper
	calls int
}

func (c *idleCloser) CloseIdleConnections() { c.calls++ }

func TestContractCloseIdleConnectionsIsPassedOn(t *testing.T) {
	conforms(t, func(t *testing.T, wrap wrapper) {
		next := new(idleCloser)
		(&http.Client{Transport: wrap(next)}).CloseIdleConnections()
		assert.Equal(t, 1, next.calls)
		assert.NotPanics(t, (&http.Client{Transport: wrap(stub.Hang())}).CloseIdleConnections)
	})
}

// malformations each make a PUT one that net/http refuses.
var malformations = map[string]func(*http.Request){
	"no URL":                      func(r *http.Request) { r.URL = nil },
	"no header map":               func(r *http.Request) { r.Header = nil },
	"no host":                     func(r *http.Request) { r.URL.Host = "" },
	"an unknown scheme":           func(r *http.Request) { r.URL.Scheme = "gopher" },
	"a space in the method":       func(r *http.Request) { r.Method = "P UT" },
	"a newline in a header value": func(r *http.Request) { r.Header.Set("X-Note", "a\nb") },
	"a space in a header name":    func(r *http.Request) { r.Header["X Note"] = []string{"a"} },
	"a newline in a trailer":      func(r *http.Request) { r.Trailer = http.Header{"X-Sum": {"a\nb"}} },
}

func TestContractMalformedRequestGetsTheErrorOfNetHTTP(t *testing.T) {
	conforms(t, func(t *testing.T, wrap wrapper) {
		s := serve(t, http1, reply(200, "ok"))
		for name, spoil := range malformations {
			send := func(rt http.RoundTripper) error {
				body := counted("put")
				req := oneShot(t, http.MethodPut, s.url, body)
				spoil(req)
				err := stub.Do(rt, req).Err
				assert.EqualValues(t, 1, body.closes.Load(), name)
				return err
			}
			assert.EqualError(t, send(wrap(s.plain)), send(s.plain).Error(), name)
		}
	})
}

func TestContractWireCarriesWhatAPlainTransportSends(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		answer := strings.Repeat("answer ", 1000)
		s := serve(t, p, reply(201, answer, "X-Kept", "a", "X-Kept", "b", "Date", "today"))
		exchange := func(rt http.RoundTripper) (delivery, http.Header) {
			got := call(t, rt, http.MethodPut, s.url, "put", "Accept", "a", "Accept", "b")
			assertAnswer(t, got, 201, answer)
			return s.deliveries()[s.count()-1], got.Resp.Header
		}
		sent, received := exchange(s.plain)
		for name, wrap := range subjects() {
			ourSent, ourReceived := exchange(wrap(s.plain))
			assert.Equal(t, sent, ourSent, name)
			assert.Equal(t, received, ourReceived, name)
		}
	})
}

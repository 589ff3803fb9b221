package interop

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-github/v93/github"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"golang.org/x/oauth2"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// whoAmI answers as GitHub does for the signed-in user, with the credential as the login.
func whoAmI(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "private, max-age=60, s-maxage=60")
	w.Header().Set("Vary", "Accept, Authorization, Cookie, X-GitHub-OTP")
	_, _ = fmt.Fprintf(w, "{\"login\": %q}\n", r.Header.Get("Authorization"))
	w.(http.Flusher).Flush()
}

func newGitHub(t *testing.T, base string, rt http.RoundTripper, token string) *github.Client {
	client, err := github.NewClient(github.WithTransport(rt), github.WithURLs(&base, &base), github.WithAuthToken(token))
	require.NoError(t, err)
	return client
}

func TestGitHubClientRidesOutABlipAndGetsOnlyItsOwnStaleAnswer(t *testing.T) {
	api := &faulty{HandlerFunc: whoAmI}
	server := serve(t, api.serve)
	rt := newTransport(t, server)
	ann, bob := newGitHub(t, server.URL, rt, "ann"), newGitHub(t, server.URL, rt, "bob")

	for _, failures := range []int64{2, outage} {
		api.failures.Store(failures)
		user, resp, err := ann.Users.Get(t.Context(), "")
		require.NoError(t, err)
		assert.Equal(t, "Bearer ann", user.GetLogin())
		assert.Equal(t, failures == outage, fallback.IsStale(resp.Response))
	}

	_, _, err := bob.Users.Get(t.Context(), "")
	var failure *github.ErrorResponse
	require.ErrorAs(t, err, &failure)
	assert.Equal(t, "try later", failure.Message)
}

func TestGitHubClientCreatesNothingTwice(t *testing.T) {
	api := new(faulty)
	api.failures.Store(outage)
	server := serve(t, api.serve)
	_, _, err := newGitHub(t, server.URL, newTransport(t, server), "ann").Users.AddEmails(t.Context(), []string{"ann@example.com"})
	assert.ErrorContains(t, err, "try later")
	assert.EqualValues(t, 1, api.requests.Load())
}

func TestGitHubClientKeepsItsErrorsAndSeesOurs(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-RateLimit-Remaining", "0")
		w.Header().Set("X-RateLimit-Reset", strconv.FormatInt(time.Now().Add(time.Hour).Unix(), 10))
		http.Error(w, `{"message": "API rate limit exceeded"}`, http.StatusForbidden)
	})
	rt := newTransport(t, server)
	_, _, err := newGitHub(t, server.URL, rt, "ann").Users.Get(t.Context(), "")
	assert.ErrorAs(t, err, new(*github.RateLimitError))

	require.NoError(t, rt.SetBreaker(server.URL, breaker.ForcedOpen))
	_, _, err = newGitHub(t, server.URL, rt, "bob").Users.Get(t.Context(), "")
	assert.ErrorIs(t, err, breaker.ErrOpen)
}

// signedIn is a token source whose user can change.
type signedIn struct{ atomic.Value }

func (s *signedIn) Token() (*oauth2.Token, error) {
	return &oauth2.Token{AccessToken: s.Load().(string)}, nil
}

func TestCredentialsAboveOrBelowUsNeverShareAStaleAnswer(t *testing.T) {
	type signer = func(user *signedIn, next http.RoundTripper) http.RoundTripper
	withOAuth2 := func(user *signedIn, next http.RoundTripper) http.RoundTripper {
		return &oauth2.Transport{Source: user, Base: next}
	}
	withBasicAuth := func(user *signedIn, next http.RoundTripper) http.RoundTripper {
		return stub.Func(func(req *http.Request) (*http.Response, error) {
			auth := github.BasicAuthTransport{Username: user.Load().(string), AllowedOrigins: []*url.URL{req.URL}, Transport: next}
			return auth.RoundTrip(req)
		})
	}
	for _, tt := range []struct {
		name                  string
		sign                  signer
		below, key, wantStale bool
	}{
		{name: "oauth2 above", sign: withOAuth2, wantStale: true},
		{name: "oauth2 below", sign: withOAuth2, below: true},
		{name: "oauth2 below, with a key", sign: withOAuth2, below: true, key: true, wantStale: true},
		{name: "go-github above", sign: withBasicAuth, wantStale: true},
		{name: "go-github below", sign: withBasicAuth, below: true},
	} {
		t.Run(tt.name, func(t *testing.T) {
			api, user := &faulty{HandlerFunc: func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Cache-Control", "private, max-age=60")
				_, _ = io.WriteString(w, r.Header.Get("Authorization"))
			}}, new(signedIn)
			server := serve(t, api.serve)
			rt := tt.sign(user, newTransport(t, server))
			if tt.below {
				rt = resilienthttp.New(tt.sign(user, server.Client().Transport), resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
					if tt.key {
						p.Fallback.Key = func(*http.Request) string { return user.Load().(string) }
					}
				}))
			}

			user.Store("ann")
			api.failures.Store(2)
			fresh := stub.Get(t.Context(), rt, server.URL)
			require.Equal(t, http.StatusOK, fresh.Status)
			assert.NotEmpty(t, fresh.Content, "the retry is signed too")

			api.failures.Store(outage)
			assert.Equal(t, tt.wantStale, stub.Get(t.Context(), rt, server.URL).Content == fresh.Content)
			user.Store("bob")
			assert.Equal(t, http.StatusServiceUnavailable, stub.Get(t.Context(), rt, server.URL).Status)
		})
	}
}

func TestOTelTracesCallsAboveUsAndAttemptsBelow(t *testing.T) {
	api := &faulty{HandlerFunc: hello}
	var parents sync.Map
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		parents.Store(r.Header.Get("Traceparent"), true)
		w.Header().Set("Cache-Control", "public, max-age=60")
		api.serve(w, r)
	})
	calls, attempts := tracetest.NewSpanRecorder(), tracetest.NewSpanRecorder()
	traced := func(next http.RoundTripper, spans *tracetest.SpanRecorder) http.RoundTripper {
		return otelhttp.NewTransport(next,
			otelhttp.WithTracerProvider(trace.NewTracerProvider(trace.WithSpanProcessor(spans))),
			otelhttp.WithPropagators(propagation.TraceContext{}))
	}
	events := new(stub.Events)
	rt := traced(resilienthttp.New(traced(server.Client().Transport, attempts), resilienthttp.WithObserver(events)), calls)

	api.failures.Store(2)
	assert.Equal(t, "hello", stub.Get(t.Context(), rt, server.URL).Content)
	require.Len(t, calls.Ended(), 1)
	require.Len(t, attempts.Ended(), 3, "the span of a discarded response ends too")
	for _, span := range attempts.Ended() {
		assert.Equal(t, calls.Ended()[0].SpanContext(), span.Parent())
		_, seen := parents.Load(fmt.Sprintf("00-%s-%s-01", span.SpanContext().TraceID(), span.SpanContext().SpanID()))
		assert.True(t, seen, "the server is told each attempt's span")
	}

	api.failures.Store(outage)
	assert.True(t, fallback.IsStale(stub.Get(t.Context(), rt, server.URL).Resp), "a new trace is still the same caller")
	assert.Empty(t, events.Of(transport.KindNotStored))
	assert.Len(t, attempts.Ended(), len(attempts.Started()))
}

package deadline_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/deadline"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// timeGiven returns the time that a handler gets, or 0 if it has no deadline.
func timeGiven(t *testing.T, limit time.Duration, header ...string) (left time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		deadline.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if end, ok := r.Context().Deadline(); ok {
				left = time.Until(end)
			}
		}), limit).ServeHTTP(httptest.NewRecorder(), stub.Request(t.Context(), http.MethodGet, stub.URL, "", header...))
	})
	return left
}

func TestHandlerSetsADeadline(t *testing.T) {
	const ms = time.Millisecond
	for name, tc := range map[string]struct {
		limit  time.Duration
		header []string
		want   time.Duration
	}{
		"a tenth is kept back":           {0, []string{millis, "500"}, 450 * ms},
		"at most 100 ms is kept back":    {0, []string{millis, "60000"}, 59900 * ms},
		"spaces and fractions are read":  {0, []string{millis, " 500.0 "}, 450 * ms},
		"the shortest of a list holds":   {0, []string{millis, "900, 500", millis, "700"}, 450 * ms},
		"the shorter header holds":       {0, []string{millis, "900", grpc, "500m"}, 450 * ms},
		"gRPC hours":                     {0, []string{grpc, "1H"}, time.Hour - 100*ms},
		"gRPC minutes":                   {0, []string{grpc, "1M"}, time.Minute - 100*ms},
		"gRPC seconds":                   {0, []string{grpc, "1S"}, 900 * ms},
		"gRPC microseconds":              {0, []string{grpc, "10000u"}, 9 * ms},
		"gRPC nanoseconds":               {0, []string{grpc, "10000000n"}, 9 * ms},
		"never longer than the limit":    {time.Second, []string{millis, "60000"}, time.Second},
		"the limit holds with no header": {time.Second, nil, time.Second},
		"none with no header or limit":   {0, nil, 0},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, tc.want, timeGiven(t, tc.limit, tc.header...)) })
	}
}

func TestHandlerIgnoresNonsense(t *testing.T) {
	for name, values := range map[string][]string{
		millis: {"", ",", "0", "-5", "soon", "5s", "NaN", "Inf", "0x10", "1e3", "1_0", "1.2.3", "9223372036854775807", "99999999999999999999999"},
		grpc:   {"", "m", "500", "0x", "-5S", "5s", "5ms", "5 S", "99999999H", "5\xff"},
	} {
		for _, value := range values {
			assert.Zero(t, timeGiven(t, 0, name, value), "%s: %q", name, value)
			assert.Equal(t, time.Minute, timeGiven(t, time.Minute, name, value), "%s: %q", name, value)
		}
	}
}

func TestGRPCTimeoutOfZeroHasExpired(t *testing.T) {
	for _, value := range []string{"0n", "0S", "00000000m"} {
		var err error
		deadline.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { err = r.Context().Err() }), time.Minute).
			ServeHTTP(httptest.NewRecorder(), stub.Request(t.Context(), http.MethodGet, stub.URL, "", grpc, value))
		assert.ErrorIs(t, err, context.DeadlineExceeded, value)
	}
}

func TestHandlerRefusesALimitWithNoUnit(t *testing.T) {
	assert.PanicsWithError(t, "deadline: limit is 5ns, must be 0 or at least 1µs (write 5*time.Second, not 5)",
		func() { deadline.Handler(http.NotFoundHandler(), 5) })
}

// serve is a wire in memory. Like a real one, it carries headers and no context.
func serve(h http.Handler) stub.Func {
	return func(req *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, req.WithContext(context.Background()))
		return w.Result(), nil
	}
}

func TestTheLastOfThreeServicesGivesUpFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var gaveUp, hadUntil []time.Duration
		service := func(work func(context.Context)) http.RoundTripper {
			return resilienthttp.New(serve(deadline.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				end, _ := r.Context().Deadline()
				hadUntil = append(hadUntil, end.Sub(start))
				work(resilienthttp.WithMaxAttempts(r.Context(), 1))
				gaveUp = append(gaveUp, time.Since(start))
				w.WriteHeader(http.StatusGatewayTimeout)
			}), time.Minute)), resilienthttp.WithDefault(optIn))
		}
		last := service(func(ctx context.Context) { <-ctx.Done() })
		middle := service(func(ctx context.Context) { stub.Get(ctx, last, stub.URL) })
		first := service(func(ctx context.Context) { stub.Get(ctx, middle, stub.URL) })

		ctx, cancel := context.WithTimeout(resilienthttp.WithMaxAttempts(t.Context(), 1), 2*time.Second)
		defer cancel()
		got := stub.Get(ctx, first, stub.URL)

		const ms = time.Millisecond
		assert.Equal(t, []time.Duration{1900 * ms, 1800 * ms, 1700 * ms}, hadUntil)
		assert.Equal(t, []time.Duration{1700 * ms, 1700 * ms, 1700 * ms}, gaveUp)
		assert.Equal(t, http.StatusGatewayTimeout, got.Status, "the caller hears why, and in time")
	})
}

func TestTheDeadlineShrinksAlongAChainOfRealServers(t *testing.T) {
	client := resilienthttp.NewClient(resilienthttp.WithDefault(optIn))
	left := make(chan time.Duration, 3)
	var url string
	for range cap(left) {
		next := url
		server := httptest.NewServer(deadline.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			end, _ := r.Context().Deadline()
			left <- time.Until(end)
			if next != "" {
				assert.NoError(t, stub.Get(r.Context(), client.Transport, next).Err)
			}
		}), 0))
		defer server.Close()
		url = server.URL
	}

	require.NoError(t, stub.GetWithin(time.Minute, client.Transport, url).Err)

	before := time.Minute
	for range cap(left) {
		now := <-left
		assert.Positive(t, now)
		assert.LessOrEqual(t, now, before-99*time.Millisecond)
		before = now
	}
}

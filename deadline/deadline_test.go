package deadline_test

import (
	"context"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/deadline"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

const millis, grpc = string(deadline.HeaderMillis), string(deadline.HeaderGRPC)

func optIn(p *resilienthttp.Policy) { p.Deadline.Enabled = true }

func TestTransportSendsTheTimeLeft(t *testing.T) {
	for name, tc := range map[string]struct {
		header    deadline.Header
		left      time.Duration // 0 for no deadline
		own, want http.Header
	}{
		"nothing without a deadline":         {deadline.HeaderMillis, 0, http.Header{}, http.Header{}},
		"whole milliseconds, rounded down":   {deadline.HeaderMillis, 1500900 * time.Microsecond, http.Header{}, http.Header{millis: {"1500"}}},
		"never zero":                         {deadline.HeaderMillis, time.Microsecond, http.Header{}, http.Header{millis: {"1"}}},
		"gRPC's form on request":             {deadline.HeaderGRPC, 1500 * time.Millisecond, http.Header{}, http.Header{grpc: {"1500m"}}},
		"gRPC's name as people write it":     {" grpc-timeout", time.Second, http.Header{}, http.Header{grpc: {"1000m"}}},
		"seconds past eight digits":          {deadline.HeaderGRPC, 48 * time.Hour, http.Header{}, http.Header{grpc: {"172800S"}}},
		"minutes past eight digits":          {deadline.HeaderGRPC, 100_000 * time.Hour, http.Header{}, http.Header{grpc: {"6000000M"}}},
		"a forwarded longer time is cut":     {deadline.HeaderMillis, time.Second, http.Header{"x-request-timeout-ms": {"9000"}}, http.Header{millis: {"1000"}}},
		"a shorter time of one's own holds":  {deadline.HeaderMillis, time.Second, http.Header{millis: {"200"}}, http.Header{millis: {"200"}}},
		"one's own stays without a deadline": {deadline.HeaderMillis, 0, http.Header{millis: {"200"}}, http.Header{millis: {"200"}}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx := t.Context()
				if tc.left > 0 {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, tc.left)
					defer cancel()
				}
				host := stub.NewHost(stub.Status(http.StatusOK))
				req := stub.Request(ctx, http.MethodGet, stub.URL, "")
				req.Header = tc.own.Clone()

				got := stub.Do(deadline.New(host, func(c *deadline.Config) { c.Header = tc.header }), req)

				require.NoError(t, got.Err)
				assert.Equal(t, tc.want, host.Seen()[0].Header)
				assert.Equal(t, tc.own, req.Header, "the caller's request")
				assert.Same(t, req, got.Resp.Request)
			})
		})
	}
}

func TestEachAttemptCarriesWhatIsLeftThen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(time.Second, stub.Status(http.StatusServiceUnavailable)))
		rt := resilienthttp.New(host, resilienthttp.WithDefault(optIn), resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
			p.Limiter.Rate = 0.5 // so that retries also wait for a token
		}))
		end := time.Now().Add(10 * time.Second)

		stub.GetWithin(10*time.Second, rt, stub.URL)

		require.Equal(t, 3, host.Count())
		for _, seen := range host.Seen() {
			assert.Equal(t, strconv.FormatInt(end.Sub(seen.At).Milliseconds(), 10), seen.Header.Get(millis))
		}
	})
}

func TestOnlyHostsThatOptInAreTold(t *testing.T) {
	host := stub.NewHost(stub.Status(http.StatusOK))
	rt := resilienthttp.New(host, resilienthttp.WithHost("ours.test", optIn))

	stub.GetWithin(time.Minute, rt, "https://ours.test/")
	stub.GetWithin(time.Minute, rt, "https://theirs.test/")

	assert.Contains(t, host.Seen()[0].Header, millis)
	assert.Empty(t, host.Seen()[1].Header)
}

func TestThePolicysOwnTimeoutsAreNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Status(http.StatusOK))
		rt := resilienthttp.New(host, resilienthttp.WithDefault(optIn), resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
			p.Timeout.Total, p.Timeout.Attempt = 2*time.Second, time.Second
		}))

		stub.Get(t.Context(), rt, stub.URL)
		stub.GetWithin(time.Minute, rt, stub.URL)

		assert.Empty(t, host.Seen()[0].Header)
		assert.Equal(t, "60000", host.Seen()[1].Header.Get(millis))
	})
}

func TestTheHeaderDoesNotDefeatTheStaleCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Status(http.StatusOK), stub.Reset())
		rt := resilienthttp.New(host, resilienthttp.WithDefault(optIn),
			resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Fallback.MaxStale = time.Minute }))

		stub.GetWithin(time.Minute, rt, stub.URL)

		assert.True(t, fallback.IsStale(stub.GetWithin(time.Second, rt, stub.URL).Resp))
	})
}

func TestAnUnknownHeaderFailsAtConstruction(t *testing.T) {
	err := resilienthttp.Validate(resilienthttp.WithHost("api.test", func(p *resilienthttp.Policy) { p.Deadline.Header = "X-Deadline" }))
	assert.EqualError(t, err, `resilienthttp: host "api.test": Deadline.Header is "X-Deadline", must be X-Request-Timeout-Ms or Grpc-Timeout`)
}

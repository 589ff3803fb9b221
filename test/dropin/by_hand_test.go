package dropin_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/timeout"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestHangOpensABreakerUnderATimeoutStackedByHand(t *testing.T) {
	for name, tc := range map[string]struct {
		failures int
		limit    time.Duration
		want     transport.BreakerState
	}{
		"automatic":                              {0, time.Second, transport.BreakerOpen},
		"classic":                                {5, time.Second, transport.BreakerOpen},
		"a limit too short to judge the host by": {5, time.Millisecond, transport.BreakerClosed},
	} {
		bubble(t, name, func(t *testing.T) {
			guard := breaker.New(stub.Hang(), func(c *breaker.Config) { c.Failures = tc.failures })
			rt := timeout.New(guard)
			for range 5 {
				got := stub.Get(resilienthttp.WithTotalTimeout(t.Context(), tc.limit), rt, stub.URL)
				assert.ErrorAs(t, got.Err, new(*transport.TimeoutError))
			}
			state, _ := guard.State()
			assert.Equal(t, tc.want, state)
		})
	}
}

// An errgroup cancels its other calls with the first error as the cause.
func TestCancellationBecauseAnotherCallTimedOutIsNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guard := breaker.New(stub.Hang(), func(c *breaker.Config) { c.Failures = 1 })
		ctx, cancel := context.WithCancelCause(t.Context())
		go func() { cancel(stub.Get(t.Context(), timeout.New(stub.Hang()), stub.URL).Err) }()
		stub.Get(ctx, guard, stub.URL)
		state, _ := guard.State()
		assert.Equal(t, transport.BreakerClosed, state)
	})
}

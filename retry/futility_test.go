package retry_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// picky is a client that retries once, at a host that is up but may fail some calls.
type picky struct {
	*resilienthttp.Transport
	host   *stub.Host
	events *stub.Events
}

func newPicky(edit func(*policy)) picky {
	p := picky{host: stub.NewHost()}
	p.Transport, p.events = client(p.host, func(p *policy) {
		if p.Retry.MaxAttempts, p.Breaker.Disabled = 2, true; edit != nil {
			edit(p)
		}
	})
	return p
}

// retries makes n calls for path that the host answers by steps, and counts their retries.
func (p picky) retries(n int, path string, steps ...stub.Func) int {
	before := p.host.Count()
	for range n {
		p.host.Play(steps...)
		stub.Get(context.Background(), p, "https://api.test"+path)
	}
	return p.host.Count() - before - n
}

// retriesWhileUp is retries with a success of another kind before each call.
func (p picky) retriesWhileUp(n int, path string, steps ...stub.Func) (retries int) {
	for range n {
		p.retries(1, "/other", ok)
		retries += p.retries(1, path, steps...)
	}
	return retries
}

// newFutile returns a client that has given up retrying /items/1.
func newFutile(t *testing.T, edit func(*policy)) picky {
	p := newPicky(edit)
	require.Equal(t, 8, p.retriesWhileUp(9, "/items/1", stub.Status(500)))
	return p
}

func TestAfterEightFailedRetriesOneCallInTwentyIsRetried(t *testing.T) {
	for name, failure := range map[string]stub.Func{
		"a 500": stub.Status(500), "a 503": unavailable, "a reset": stub.Reset(), "a timeout": timedOut, "a 429": stub.Status(429),
		"a 429 with Retry-After": stub.Status(429, "Retry-After", "1"), "a 503 with Retry-After": stub.Status(503, "Retry-After", "1"),
	} {
		inBubble(t, name, func(t *testing.T) {
			p := newPicky(nil)
			assert.Equal(t, 8, p.retriesWhileUp(8, "/items/1", failure))
			for range 3 {
				assert.Zero(t, p.retriesWhileUp(19, "/items/1", failure))
				assert.Contains(t, p.events.Reasons(transport.KindRetryWithheld), transport.ReasonFutile)
				assert.Equal(t, 1, p.retriesWhileUp(1, "/items/1", failure))
			}
		})
	}
}

func TestTrialsGrowRarerWhileTheHostAnswersNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, throttled := newPicky(nil), stub.Status(429)
		require.Equal(t, 8, p.retries(8, "/items/1", throttled))
		for _, gap := range []int{20, 40, 80, 80} {
			assert.Zero(t, p.retries(gap-1, "/items/1", throttled))
			assert.Equal(t, 1, p.retries(1, "/items/1", throttled))
		}
		assert.Equal(t, 2, p.retriesWhileUp(40, "/items/1", throttled), "once it answers again")
	})
}

func TestRetriesAreFutileForAWholeKindOnlyAfterFourURLs(t *testing.T) {
	for _, format := range []string{"/items/%d", "/search?q=%d"} {
		for urls, neighbour := range map[int]int{1: 1, 3: 1, 4: 0} {
			inBubble(t, fmt.Sprint(urls, " of ", format), func(t *testing.T) {
				p := newPicky(nil)
				for i := range 8 {
					p.retriesWhileUp(1, fmt.Sprintf(format, i%urls), unavailable)
				}
				assert.Zero(t, p.retriesWhileUp(1, fmt.Sprintf(format, 0), unavailable))
				assert.Equal(t, 1, p.retriesWhileUp(1, "/users/1", unavailable), "another kind")
				assert.Equal(t, neighbour, p.retriesWhileUp(1, fmt.Sprintf(format, 99), unavailable))
			})
		}
	}
}

func TestFutileRetriesResume(t *testing.T) {
	inBubble(t, "when a trial succeeds", func(t *testing.T) {
		p := newFutile(t, nil)
		assert.Zero(t, p.retriesWhileUp(18, "/items/1", unavailable, ok))
		assert.Equal(t, 10, p.retriesWhileUp(10, "/items/1", unavailable, ok))
	})
	inBubble(t, "after a minute with no failure", func(t *testing.T) {
		p := newFutile(t, nil)
		for range 3 {
			time.Sleep(time.Minute - ms)
			assert.Zero(t, p.retriesWhileUp(1, "/items/1", unavailable))
		}
		time.Sleep(time.Minute)
		assert.Equal(t, 8, p.retriesWhileUp(9, "/items/1", unavailable), "and the count starts afresh")
	})
	inBubble(t, "but not for a first attempt that succeeds", func(t *testing.T) {
		p := newFutile(t, nil)
		p.retries(1, "/items/1", ok)
		assert.Zero(t, p.retries(1, "/items/1", unavailable))
	})
}

func TestFutilityNeverWithholds(t *testing.T) {
	inBubble(t, "a request that never left", func(t *testing.T) {
		assert.Equal(t, 1, newFutile(t, nil).retries(1, "/items/1", refused(0), ok))
	})
	inBubble(t, "a failover", func(t *testing.T) {
		p := newFutile(t, nil)
		require.NoError(t, p.Reload(resilienthttp.WithDefault(func(p *policy) { p.Balance.Endpoints = endpoints[:2] })))
		assert.Equal(t, 1, p.retries(1, "/items/1", unavailable), "and none once both endpoints have failed")
	})
}

func TestRetriesThatFailInAFullOutageAreNotFutile(t *testing.T) {
	for name, successes := range map[string]int{"from the start": 0, "after a success": 1} {
		inBubble(t, name, func(t *testing.T) {
			p := newPicky(nil)
			p.retries(successes, "/items/1", ok)
			assert.Equal(t, 40, p.retries(40, "/items/1", unavailable))
		})
	}
	inBubble(t, "with one caller that has many attempts", func(t *testing.T) {
		p := newPicky(func(p *policy) { p.Retry.MaxAttempts = 20 })
		p.retries(1, "/items/1", ok)
		assert.Equal(t, 3*19, p.retries(3, "/items/1", unavailable))
	})
	inBubble(t, "unless they get a 429", func(t *testing.T) {
		assert.Equal(t, 8, newPicky(nil).retries(20, "/items/1", stub.Status(429)))
	})
}

func TestTrialLeavesHalfOfTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFutile(t, nil)
		assert.InDelta(t, 50-8, p.retries(8000, "/items/1", stub.Status(500)), 3)
		assert.InDelta(t, 50, p.retries(100, "/users/1", stub.Status(502)), 1)
	})
}

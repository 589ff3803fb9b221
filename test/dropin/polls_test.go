package dropin_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestEventStreamMayHoldItsHeadersForItsFirstEvent(t *testing.T) {
	for _, accept := range []string{"text/event-stream", "application/json, Text/Event-Stream;q=0.9"} {
		bothGet(t, "data: 1\n\n", func(t *testing.T, over wrapper) string {
			rt := over(stub.After(45*time.Second, stub.Reply(200, "data: 1\n\n", "Content-Type", "text/event-stream")))
			return get(t, rt, "https://api.test/updates", "Accept", accept).Content
		})
	}
}

// An MCP client accepts an event stream on every POST.
func TestWritesThatAcceptAnEventStreamStillOpenTheBreakerInAHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Hang())
		rt := resilienthttp.New(host)
		stub.Paced(600, 100*time.Millisecond, func(int) stub.Result {
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			return stub.Do(rt, stub.Request(ctx, http.MethodPost, stub.URL, "{}", "Accept", "application/json, text/event-stream"))
		})
		assert.Less(t, host.Count(), 300)
	})
}

// Consul adds up to a sixteenth to the wait that it is asked for.
func TestPollMayBeHeldALittleLongerThanItAsks(t *testing.T) {
	for _, wait := range []time.Duration{10 * time.Minute, time.Hour} {
		bothGet(t, 200, func(t *testing.T, over wrapper) int {
			return get(t, over(stub.After(wait*17/16, stub.Status(200))), "https://api.test/v1/kv/a?index=7&wait="+wait.String()).Status
		})
	}
}

// eachWayToRead runs test for a read that is sent by its caller, and for one that is coalesced.
func eachWayToRead(t *testing.T, test func(t *testing.T, rt http.RoundTripper, host *stub.Host)) {
	for name, coalesce := range map[string]bool{"by default": false, "coalesced": true} {
		bubble(t, name, func(t *testing.T) {
			host := stub.NewHost()
			test(t, tuned(host, func(p *policy) { p.Coalesce.Enabled = coalesce }), host)
		})
	}
}

func TestPollThatDeclaresNothingIsCutOnlyOnce(t *testing.T) {
	for _, takes := range []time.Duration{time.Minute, 90 * time.Second} {
		t.Run(takes.String(), func(t *testing.T) {
			eachWayToRead(t, func(t *testing.T, rt http.RoundTripper, host *stub.Host) {
				host.Play(stub.After(takes, stub.Status(200)))
				assertCutBy(t, get(t, rt, stub.URL).Err, "Timeout.Total")
				assert.Zero(t, unanswered(batch(300, 1, func(int) stub.Result { return get(t, rt, stub.URL) })))
			})
		})
	}
}

func TestEachCutEarnsFourTimesTheLimitUpTo15Minutes(t *testing.T) {
	eachWayToRead(t, func(t *testing.T, rt http.RoundTripper, host *stub.Host) {
		host.Play(stub.Hang())
		for _, want := range []time.Duration{30 * time.Second, 2 * time.Minute, 8 * time.Minute, 15 * time.Minute, 15 * time.Minute} {
			assert.Equal(t, want, get(t, rt, stub.URL).Took)
		}
		assert.Equal(t, 30*time.Second, get(t, rt, "https://api.test/other").Took, "another kind has earned nothing")
	})
}

func TestOneReadAtATimeGetsTheLongerLimit(t *testing.T) {
	eachWayToRead(t, func(t *testing.T, rt http.RoundTripper, host *stub.Host) {
		host.Play(stub.Hang())
		get(t, rt, stub.URL+"/0")
		took := map[time.Duration]int{}
		for _, got := range stub.Paced(4, time.Second, func(i int) stub.Result { return get(t, rt, fmt.Sprint(stub.URL, "/", i+1)) }) {
			took[got.Took]++
		}
		assert.Equal(t, map[time.Duration]int{30 * time.Second: 3, 2 * time.Minute: 1}, took)
	})
}

func TestCutDoesNotLengthenALimitThatIsSet(t *testing.T) {
	eachWayToRead(t, func(t *testing.T, rt http.RoundTripper, host *stub.Host) {
		host.Play(stub.Hang())
		get(t, rt, stub.URL)
		assert.Equal(t, 40*time.Second, stub.Get(resilienthttp.WithTotalTimeout(t.Context(), 40*time.Second), rt, stub.URL).Took)
	})
}

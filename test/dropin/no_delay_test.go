package dropin_test

import (
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// delayed counts the calls that got no 200, or took longer than the host did.
func delayed(results []stub.Result, takes time.Duration) (n int) {
	for _, got := range results {
		if got.Status != 200 || got.Took > takes {
			n++
		}
	}
	return n
}

// An MCP client sends everything to one path, from a ping to a long tool call.
func TestSlowCallsAfterQuickOnesAreSentAtOnce(t *testing.T) {
	const takes = 20 * time.Second
	for _, method := range []string{http.MethodPost, http.MethodGet} {
		bothGet(t, 0, func(t *testing.T, over wrapper) int {
			rt := over(stub.NewHost(append(slices.Repeat([]stub.Func{quick}, 20), stub.After(takes, stub.Status(200)))...))
			send := func(int) stub.Result {
				return stub.Do(rt, stub.Request(within(t, 25*time.Second), method, "https://api.test/mcp", "{}"))
			}
			batch(20, 1, send)
			return delayed(stub.Paced(600, time.Second/20, send), takes)
		})
	}
}

func TestNewClientSendsAtOnceToASlowHost(t *testing.T) {
	const takes = 90 * time.Second
	bothGet(t, 0, func(t *testing.T, over wrapper) int {
		rt := over(stub.After(takes, stub.Status(200)))
		return delayed(stub.Paced(1200, time.Second/10, func(int) stub.Result { return call(t, rt, http.MethodPost, stub.URL, "job") }), takes)
	})
}

func TestWritesPileUpOnlySoFarInAHang(t *testing.T) {
	short.Skip(t, "leaves 3,000 calls stuck")
	synctest.Test(t, func(t *testing.T) {
		const begins, ends, perSecond = time.Second, 121 * time.Second, 100
		stuck := stub.NewHost(stub.Hang())
		rt, ctx := resilienthttp.New(during(begins, ends, stuck.RoundTrip, quick)), canceledAfter(t, 3*time.Minute, nil)
		results := stub.Paced(130*perSecond, time.Second/perSecond, func(int) stub.Result {
			return stub.Do(rt, stub.Request(ctx, http.MethodPost, stub.URL, ""))
		})
		t.Log("stuck:", stuck.Count())
		assert.Less(t, stuck.Count(), 3100, "those of the first 30 s, and probes")
		assert.Zero(t, unanswered(results[126*perSecond:]), "a probe finds the host back")
	})
}

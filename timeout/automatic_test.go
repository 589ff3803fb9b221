package timeout_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/timeout"
)

const minute = time.Minute

var ok = stub.Status(200)

func send(rt http.RoundTripper, method, path string, header ...string) stub.Result {
	return stub.Do(rt, stub.Request(context.Background(), method, "https://api.test"+path, "", header...))
}

func TestAutomaticTotal(t *testing.T) {
	for name, tc := range map[string]struct {
		method, path string
		answers      int           // of that kind, beforehand
		each         time.Duration // how long those took
		limit        time.Duration
	}{
		"a read":                       {"GET", "/a", 0, 0, 30 * s},
		"a read of a quick kind":       {"GET", "/a", 1, s / 2, 30 * s},
		"a read of a slow kind":        {"GET", "/a", 1, 5 * s, 150 * s},
		"a write":                      {"POST", "/a", 0, 0, 15 * minute},
		"a write of a quick kind":      {"POST", "/a", 50, s / 2, 15 * minute},
		"a poll that says how long":    {"GET", "/a?wait=2m", 10, s / 2, 132*s + 30*s},
		"a write with a timeout":       {"POST", "/a?timeout=5s", 0, 0, 15 * minute},
		"a write that asks for longer": {"POST", "/a?wait=20m", 0, 0, 22*minute + 30*s},
		"a poll that does not":         {"GET", "/a?index=7", 10, s / 2, 15 * minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rt := timeout.New(stub.NewHost(append(slices.Repeat([]stub.Func{stub.After(tc.each, ok)}, tc.answers), stub.Hang())...))
				for range tc.answers {
					send(rt, tc.method, tc.path)
				}
				assertCutBy(t, "Timeout.Total", tc.limit, send(rt, tc.method, tc.path))
			})
		})
	}
}

func TestCallersDeadlineIsTheLimitHoweverLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.Equal(t, 200, stub.GetWithin(3*time.Hour, timeout.New(stub.After(2*time.Hour, ok)), stub.URL).Status)
	})
}

func TestRecordOfOneKindDoesNotMoveTheLimitOfAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(2*s, ok))
		rt := timeout.New(host)
		for i := range 20 {
			send(rt, "GET", fmt.Sprint("/v1/reports/", i))
		}
		host.Play(stub.After(2*s, stub.Status(400)))
		for range 20 {
			send(rt, "GET", "/v1/models")
		}
		host.Play(stub.Hang())
		assertCutBy(t, "Timeout.Total", 30*s, send(rt, "GET", "/v1/models")) // errors make no record
		assertCutBy(t, "Timeout.Total", minute, send(rt, "GET", "/v1/reports/99"))
	})
}

func TestSlowAnswerIsForgottenAfter256QuickOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(5*s, ok), ok)
		rt := timeout.New(host)
		for range 1 + 256 {
			send(rt, "GET", "/a")
		}
		host.Play(stub.Hang())
		assertCutBy(t, "Timeout.Total", 30*s, send(rt, "GET", "/a"))
	})
}

func TestIdsThatAreWordsShareARecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(2*s, ok))
		rt := timeout.New(host)
		for letter := 'a'; letter <= 'z'; letter++ {
			send(rt, "GET", "/users/"+string(letter))
		}
		host.Play(stub.Hang())
		assertCutBy(t, "Timeout.Total", minute, send(rt, "GET", "/users/ann"))
	})
}

func TestLimitFollowsAHostThatSlowsDuringTheCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := timeout.New(stub.NewHost(stub.After(20*s, ok), stub.After(50*s, ok)))
		go send(rt, "GET", "/a")
		synctest.Wait()
		assert.Equal(t, 200, send(rt, "GET", "/a").Status)
	})
}

func TestBodyIdleThatIsSetHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quiet := stub.Stream(pauses(time.Hour))
		assertCutBy(t, "Timeout.BodyIdle", 15*minute, send(timeout.New(quiet), "GET", "/"))
		assert.Equal(t, "x", stub.GetWithin(2*time.Hour, timeout.New(quiet), stub.URL).Content, "or the caller's deadline")
		assertCutBy(t, "Timeout.BodyIdle", 30*s, send(timeout.New(quiet, func(c *timeout.Config) { c.BodyIdle = 30 * s }), "GET", "/"))

		events := timeout.New(stub.Stream(pauses(time.Hour), "Content-Type", "text/event-stream"))
		assertCutBy(t, "Timeout.BodyIdle", 5*s, stub.Get(resilienthttp.WithBodyIdleTimeout(t.Context(), 5*s), events, stub.URL))
	})
}

package limiter_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
)

// Whatever two responses say, a host that then says nothing is free a minute later.
func FuzzNoHeaderBlocksForLong(f *testing.F) {
	f.Add(`RateLimit: "a";r=0;t=3000`+"\n"+`RateLimit-Policy: "a";q=5;w=9000`, "Retry-After: 80000", true)
	f.Add("X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 946694800\nX-RateLimit-Bucket: b", "RateLimit: remaining=1, reset=0.001", false)
	f.Add("X-Ratelimit-Limit-Tokens: 900\nX-Ratelimit-Remaining-Tokens: 800\nX-Ratelimit-Reset-Tokens: 2h",
		"X-Ratelimit-Limit-Tokens: 900\nX-Ratelimit-Remaining-Tokens: 0.5\nX-Ratelimit-Reset-Tokens: 23h", false)
	f.Fuzz(func(t *testing.T, first, second string, refuse bool) {
		say := func(status int, lines string) stub.Func {
			var pairs []string
			for line := range strings.SplitSeq(lines, "\n") {
				name, value, _ := strings.Cut(line, ":")
				pairs = append(pairs, name, value)
			}
			return stub.After(ms, stub.Status(status, pairs...))
		}
		status := http.StatusOK
		if refuse {
			status = http.StatusTooManyRequests
		}
		synctest.Test(t, func(t *testing.T) {
			host := stub.NewHost(say(http.StatusOK, first), say(status, second), say(http.StatusOK, "A: b"))
			rt := limiter.New(host, follow)
			work(rt, 2, 2)
			time.Sleep(time.Minute)
			start := time.Now()
			require.Equal(t, 20, work(rt, 1, 20))
			require.Less(t, time.Since(start), limiter.DefaultConfig().MaxWait+time.Second)
		})
	})
}

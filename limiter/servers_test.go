package limiter_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// verdict is a server's decision on one request.
type verdict struct {
	ok          bool
	limit, left int
	reset, next time.Duration // until it is full, and until it has room for a request
}

// A counter is how a server keeps one quota.
type counter func() verdict

func fixedWindow(limit int, per time.Duration) counter {
	var start time.Time
	var used int
	return func() verdict {
		if current := time.Now().Truncate(per); !current.Equal(start) {
			start, used = current, 0
		}
		used++
		reset := time.Until(start.Add(per))
		return verdict{used <= limit, limit, max(limit-used, 0), reset, reset}
	}
}

func tokenBucket(limit int, per time.Duration, cost float64) counter {
	tokens, last, interval := float64(limit), time.Now(), float64(per)/float64(limit)
	return func() verdict {
		tokens, last = min(tokens+float64(time.Since(last))/interval, float64(limit)), time.Now()
		ok := tokens >= cost
		if ok {
			tokens -= cost
		}
		next := (cost - math.Mod(tokens, cost)) * interval
		return verdict{ok, limit, int(tokens), time.Duration((float64(limit) - tokens) * interval), time.Duration(next)}
	}
}

// A dialect is how a server writes a verdict, as pairs of name and value.
type dialect func(verdict) []string

func seconds(d time.Duration) string { return strconv.Itoa(int(math.Ceil(d.Seconds()))) }

func ietf(v verdict) []string {
	return []string{"RateLimit", fmt.Sprintf(`"default";r=%d;t=%s`, v.left, seconds(v.next))}
}

func github(v verdict) []string {
	return []string{
		"X-RateLimit-Limit", strconv.Itoa(v.limit), "X-RateLimit-Remaining", strconv.Itoa(v.left),
		"X-RateLimit-Reset", strconv.FormatInt(time.Now().Add(v.reset+time.Second-1).Unix(), 10),
	}
}

func discord(v verdict) []string {
	return append(github(v), "X-RateLimit-Reset-After", fmt.Sprintf("%.3f", v.reset.Seconds()))
}

func openAI(unit string) dialect {
	return func(v verdict) []string {
		return []string{
			"X-Ratelimit-Limit-" + unit, strconv.Itoa(v.limit), "X-Ratelimit-Remaining-" + unit, strconv.Itoa(v.left),
			"X-Ratelimit-Reset-" + unit, v.reset.Round(time.Millisecond).String(),
		}
	}
}

func anthropic(v verdict) []string {
	return []string{
		"Anthropic-Ratelimit-Requests-Limit", strconv.Itoa(v.limit), "Anthropic-Ratelimit-Requests-Remaining", strconv.Itoa(v.left),
		"Anthropic-Ratelimit-Requests-Reset", time.Now().Add(v.reset + time.Second - 1).UTC().Format(time.RFC3339),
	}
}

func silent(verdict) []string { return nil }

// quotaServer counts a request as it arrives, and answers after about latency.
// A refusal is a 429 with Retry-After, and takes a quarter of that.
func quotaServer(count counter, say dialect, latency time.Duration, refused *atomic.Int64) stub.Func {
	var mu sync.Mutex
	dice := rand.New(rand.NewPCG(1, 2))
	return func(req *http.Request) (*http.Response, error) {
		mu.Lock()
		v, took := count(), time.Duration(float64(latency)*(0.75+dice.Float64()/2))
		mu.Unlock()
		header := append(say(v), "Date", time.Now().UTC().Format(http.TimeFormat))
		if v.ok {
			return stub.After(took, stub.Status(http.StatusOK, header...))(req)
		}
		refused.Add(1)
		return stub.After(took/4, stub.Status(http.StatusTooManyRequests, append(header, "Retry-After", seconds(v.next))...))(req)
	}
}

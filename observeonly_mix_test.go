package resilienthttp_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// everyFeature has an edit for each way in which a policy can delay, cut, refuse, share, resend or substitute.
var everyFeature = []func(*policy){
	func(p *policy) { p.Timeout.Total = s },
	func(p *policy) { p.Timeout.Attempt = s },
	func(p *policy) { p.Timeout.Body = s },
	func(p *policy) { p.Timeout.BodyIdle = s },
	func(p *policy) { p.Limiter.Rate = 1 },
	func(p *policy) { p.Limiter.MaxWait = 0 },
	func(p *policy) { p.Limiter.FollowServer = true },
	func(p *policy) { p.Bulkhead.MaxConcurrent = 2 },
	func(p *policy) { p.Bulkhead.MaxQueue = 1 },
	func(p *policy) { p.Bulkhead.Adaptive = true },
	func(p *policy) { p.Breaker.Failures = 2 },
	func(p *policy) { p.Breaker.MaxWait = 10 * s },
	func(p *policy) { p.Breaker.ObserveOnly = true },
	func(p *policy) { p.Retry.GenerateKeys = true },
	func(p *policy) { p.Retry.Hedge.Enabled, p.Retry.Hedge.Delay = true, s/2 },
	func(p *policy) { p.Retry.Disabled = true },
	func(p *policy) { p.Balance.Endpoints = []string{"https://a.test", "https://b.test"} },
	func(p *policy) { p.Balance.Backup = []string{"https://c.test"} },
	func(p *policy) { p.Coalesce.Enabled = true },
	func(p *policy) { p.Patience = time.Minute },
	func(p *policy) { p.Priority = degrade.Optional },
	func(p *policy) { p.Partition = func(r *http.Request) string { return r.Method } },
	func(p *policy) { p.Fallback.MaxStale = time.Hour },
	func(p *policy) {
		p.Fallback.Respond = func(*http.Request, fallback.Cause) *http.Response { return &http.Response{StatusCode: 299} }
	},
}

// counted is a body that is in the count until it is closed.
type counted struct {
	io.ReadCloser
	open *atomic.Int32
}

func countIn(open *atomic.Int32, body io.ReadCloser) io.ReadCloser {
	open.Add(1)
	return counted{body, open}
}

func (c counted) Close() error {
	c.open.Add(-1)
	return c.ReadCloser.Close()
}

func TestObserveOnlyIsAPlainClientWithAnyMixOfFeatures(t *testing.T) {
	stalls := stub.Stream(func(_ context.Context, w io.Writer) {
		_, _ = io.WriteString(w, "one ")
		time.Sleep(time.Minute)
		_, _ = io.WriteString(w, "two")
	}, "ETag", `"v1"`, "Accept-Ranges", "bytes")
	answers := []stub.Func{
		stub.Reply(200, "fresh", "Cache-Control", "max-age=60"), stub.Reply(503, "down"), stub.Reply(429, "later", "Retry-After", "5"),
		stub.Fail(syscall.ECONNRESET), stub.After(time.Hour, ok), stalls,
	}
	for seed := range short.Or[uint64](100, 10) {
		inBubble(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			opts := []resilienthttp.Option{resilienthttp.WithDefault(observing()), resilienthttp.WithObserver(new(stub.Events))}
			for _, edit := range everyFeature {
				switch random.IntN(6) {
				case 0, 1:
					opts = append(opts, resilienthttp.WithDefault(edit))
				case 2:
					opts = append(opts, resilienthttp.WithRoute("api.test", "GET /", edit))
				}
			}
			type call struct {
				method, answer string
				start          time.Duration
			}
			calls, usual := make([]call, 60), random.IntN(len(answers))
			for i := range calls {
				answer := []int{usual, usual, random.IntN(len(answers))}[random.IntN(3)]
				calls[i] = call{[]string{"GET", "POST"}[random.IntN(2)], strconv.Itoa(answer), time.Duration(random.IntN(20)) * s / 2}
			}
			var sent, open atomic.Int32
			host := stub.Func(func(req *http.Request) (*http.Response, error) {
				sent.Add(1)
				if req.Body != nil {
					defer req.Body.Close()
				}
				answer, _ := strconv.Atoi(req.Header.Get("Answer"))
				resp, err := stub.After(time.Duration(answer)*s/2, answers[answer])(req)
				if err == nil {
					resp.Body = countIn(&open, resp.Body)
				}
				return resp, err
			})
			play := func(rt http.RoundTripper) []stub.Result {
				return stub.Together(len(calls), func(i int) stub.Result {
					time.Sleep(calls[i].start)
					req := stub.Request(t.Context(), calls[i].method, stub.URL, "", "Answer", calls[i].answer)
					if req.Method == http.MethodPost {
						req.Body, req.GetBody = countIn(&open, io.NopCloser(strings.NewReader("pay"))), nil
					}
					got := stub.Do(rt, req)
					got.Resp = nil
					return got
				})
			}
			rt := resilienthttp.New(host, opts...)
			rt.SetLevel([]degrade.Level{degrade.Normal, degrade.Normal, degrade.Maintenance}[random.IntN(3)])

			got := play(rt)
			assert.EqualValues(t, len(calls), sent.Load())
			assert.Zero(t, open.Load(), "each body is closed once")
			require.Equal(t, play(host), got)
			state := rt.Hosts()[0]
			assert.Zero(t, state.InFlight+state.Queued)
			for _, route := range state.Routes {
				assert.Zero(t, route.InFlight+route.Queued)
			}
		})
	}
}

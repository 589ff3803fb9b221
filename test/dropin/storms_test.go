package dropin_test

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestBrokenURLLeavesOtherCallsTheirRetries(t *testing.T) {
	const perSecond, seconds = 50, 40
	blips := func() stub.Func {
		return inTurn(append(slices.Repeat([]stub.Func{quick}, 49), stub.After(time.Millisecond, stub.Status(503)))...)
	}
	three := []string{"http://a.test", "http://b.test", "http://c.test"}
	for fault, row := range map[string]struct {
		others    func() stub.Func
		endpoints []string
	}{
		"2% get a 503":                {others: blips},
		"2% get a 503 among replicas": {others: blips, endpoints: three},
		"a replica restarts": {endpoints: three, others: func() stub.Func {
			restarts := during(30*time.Second, 35*time.Second, stub.Reset(), quick)
			return func(req *http.Request) (*http.Response, error) {
				if req.URL.Host == "a.test" {
					return restarts(req)
				}
				return quick(req)
			}
		}},
	} {
		for _, broken := range short.Or([]string{"/objects/0", "/legacy/report"}, []string{"/objects/0"}) {
			for _, status := range short.Or([]int{500, 503}, []int{503}) {
				bubble(t, fmt.Sprint(fault, ", and ", broken, " gets ", status), func(t *testing.T) {
					others := row.others()
					rt := tuned(stub.Func(func(req *http.Request) (*http.Response, error) {
						if req.URL.Path == broken {
							return stub.After(time.Millisecond, stub.Status(status))(req)
						}
						return others(req)
					}), func(p *policy) { p.Balance.Endpoints = row.endpoints })
					lost := unanswered(stub.Paced(perSecond*seconds, time.Second/perSecond, func(i int) stub.Result {
						if i%5 == 0 {
							get(t, rt, "https://api.test"+broken)
						}
						return get(t, rt, fmt.Sprint("https://api.test/objects/", i+1))
					}))
					t.Log("lost:", lost)
					assert.LessOrEqual(t, lost, 3)
				})
			}
		}
	}
}

// countingQuota answers limit requests in any second, and counts those that it refuses too.
func countingQuota(limit int, refusal stub.Func) stub.Func {
	var mu sync.Mutex
	var arrivals []time.Time
	return func(req *http.Request) (*http.Response, error) {
		mu.Lock()
		arrivals = append(arrivals, time.Now())
		over := len(arrivals) > limit && time.Since(arrivals[len(arrivals)-1-limit]) < time.Second
		mu.Unlock()
		if over {
			return refusal(req)
		}
		return quick(req)
	}
}

func TestQuotaThatCountsRefusalsRecoversFromASurge(t *testing.T) {
	short.Skip(t, "makes 12,000 calls")
	const limit, surge, calm = 100, 5 * 300, 30 * 50 // 5 s at three times the limit, and 30 s at half of it
	for name, refusal := range map[string]stub.Func{"a plain 429": stub.Status(429), "with Retry-After": stub.Status(429, "Retry-After", "1")} {
		t.Run(name, func(t *testing.T) {
			bothGet(t, 0, func(t *testing.T, over wrapper) int {
				rt := over(countingQuota(limit, refusal))
				results := stub.Together(surge+calm, func(i int) stub.Result {
					time.Sleep(time.Duration(min(i, surge))*time.Second/300 + time.Duration(max(i-surge, 0))*time.Second/50)
					return get(t, rt, fmt.Sprint(stub.URL, "/", i))
				})
				return unanswered(results[surge+5*50:]) // from 5 s after the surge
			})
		})
	}
}

// relay is a service that passes each request on through its client, and answers with status if that fails.
func relay(client http.RoundTripper, status int) stub.Func {
	return func(req *http.Request) (*http.Response, error) {
		if stub.Get(context.Background(), client, req.URL.String()).Status != 200 {
			return stub.Status(status)(req)
		}
		return stub.Status(200)(req)
	}
}

func TestBadItemsRaiseNoStormDownAChainOfServices(t *testing.T) {
	const items, badItems = 500, 50
	for name, traffic := range short.Rows(map[string]func(send func(int) stub.Result) []stub.Result{
		"one item at a time": func(send func(int) stub.Result) []stub.Result { return batch(items, 1, send) },
		"8 workers":          func(send func(int) stub.Result) []stub.Result { return batch(items, 8, send) },
		"50 items a second":  func(send func(int) stub.Result) []stub.Result { return stub.Paced(items, time.Second/50, send) },
	}, "8 workers") {
		for where, row := range map[string]struct {
			status int
			isBad  func(item int) bool
		}{
			"500s here and there": {500, func(i int) bool { return i%10 == 9 }},
			"503s here and there": {503, func(i int) bool { return i%10 == 9 }},
			"500s in a row":       {500, func(i int) bool { return i >= items-badItems }},
			"503s in a row":       {503, func(i int) bool { return i >= items-badItems }},
		} {
			t.Run(name+", "+where, func(t *testing.T) {
				plain, ours := sideBySide(t, nil, func(t *testing.T, over wrapper) int {
					bad := stub.NewHost(stub.After(10*time.Millisecond, stub.Status(row.status)))
					bottom := stub.Func(func(req *http.Request) (*http.Response, error) {
						if n, _ := strconv.Atoi(path.Base(req.URL.Path)); row.isBad(n) {
							return bad.RoundTrip(req)
						}
						return quick(req)
					})
					rt := over(relay(over(relay(over(bottom), row.status)), row.status))
					results := traffic(func(i int) stub.Result { return get(t, rt, fmt.Sprint(stub.URL, "/", i)) })
					assert.Equal(t, badItems, unanswered(results), "only the bad items are lost")
					return bad.Count()
				})
				assert.Equal(t, badItems, plain)
				// When every call fails for a second, that looks like an outage, and the three budgets are the only bound.
				looksLikeAnOutage := name == "50 items a second" && where == "500s in a row"
				assert.Less(t, ours, map[bool]int{false: 200, true: badItems + 3*110}[looksLikeAnOutage])
			})
		}
	}
}

func TestTenantsShareOneRetryBudgetInAnOutage(t *testing.T) {
	short.Skip(t, "has 3,000 tenants")
	const tenants = 3000
	byTenant := func(p *policy) { p.Partition = func(req *http.Request) string { return req.Header.Get("X-Tenant") } }
	plain, ours := sideBySide(t, byTenant, func(t *testing.T, over wrapper) int {
		host := stub.NewHost(stub.After(time.Millisecond, stub.Status(503)))
		rt := over(host)
		stub.Paced(tenants, 10*time.Millisecond, func(i int) stub.Result { return get(t, rt, stub.URL, "X-Tenant", fmt.Sprint(i)) })
		return host.Count()
	})
	assert.InEpsilon(t, plain, ours, 0.05)
}

package drill_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/chaos/drill"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

type policy = resilienthttp.Policy

func checks(results drill.Results) (names []string) {
	for _, r := range results {
		names = append(names, r.Check)
	}
	return names
}

func TestTheDefaultPolicyPassesEveryCheck(t *testing.T) {
	results := drill.Run(t)

	assert.Equal(t, []string{
		"a blip is ridden out", "retries are jittered",
		"retries are bounded", "a fallback answers", "the breaker opens", "the breaker closes",
		"calls time out", "other hosts are unharmed", "calls pass after a hang",
	}, checks(results.With(drill.Pass)))
	assert.Equal(t, []string{"no rate limit"}, checks(results.With(drill.Gap)))
}

func TestRoutesAreDrilledUnderTheirOwnPolicies(t *testing.T) {
	results := drill.Measure(t,
		resilienthttp.WithHost("api.test", func(p *policy) { p.Limiter.Rate = 1 }),
		resilienthttp.WithRoute("api.test", "POST /export/{id}/{$}", func(p *policy) {
			p.Timeout.Total, p.Limiter.Rate, p.Breaker.Failures, p.Breaker.Cooldown = 2*time.Minute, 50, 2, time.Minute
		}),
		resilienthttp.WithRoute("api.test", "/files/{path...}", func(p *policy) { p.Breaker.ObserveOnly = true }),
		resilienthttp.WithRoute("api.test", "/items", func(p *policy) { p.Timeout.Total = 7 * time.Second }),
	)
	var lines []string
	for _, r := range results {
		lines = append(lines, r.String())
	}
	assert.Subset(t, lines, []string{
		"PASS api.test: calls time out (after at most 2m0s)", // the cut of one read earns another a longer limit
		"PASS api.test /items: calls time out (after at most 7s)",
		"PASS api.test POST /export/{id}/{$}: calls time out (after at most 2m0s)",
		"PASS api.test POST /export/{id}/{$}: the breaker opens (after 2 failed calls)",
		"GAP api.test POST /export/{id}/{$}: no fallback (every failure reaches the caller)",
	})
	failed := results.With(drill.Fail)
	require.Len(t, failed, 1)
	assert.Equal(t, "api.test /files/{path...}", failed[0].Dependency)
}

func TestRouteWithABarePercentSignIsDrilled(t *testing.T) {
	results := drill.Run(t, resilienthttp.WithRoute("api.test", "/a%20b/100%", func(p *policy) { p.Timeout.Total = 7 * time.Second }))
	assert.Contains(t, fmt.Sprint(results), "PASS api.test /a%20b/100%: calls time out (after at most 7s)")
}

func TestRouteThatIsNeverCachedIsAGapAndNoFailure(t *testing.T) {
	for _, route := range []string{"GET /healthz", "GET /v1/watch/{key}"} {
		results := drill.Run(t, resilienthttp.WithRoute("api.test", route, nil))
		assert.Contains(t, fmt.Sprint(results), "GAP api.test "+route+": no fallback (a health check or a watch never gets a stale copy)")
	}
}

func TestSoundPoliciesPass(t *testing.T) {
	for name, edit := range map[string]func(*policy){
		"the textbook breaker":      func(p *policy) { p.Breaker.Failures, p.Breaker.Cooldown, p.Breaker.Probes = 5, 30*time.Second, 3 },
		"a breaker on a hair":       func(p *policy) { p.Breaker.Failures = 1 },
		"a batch job that waits":    func(p *policy) { p.Breaker.MaxWait = 5 * time.Minute },
		"a batch job with patience": func(p *policy) { p.Patience = 10 * time.Minute },
		"one slot and no queue":     func(p *policy) { p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 1, 0 },
		"one request a second":      func(p *policy) { p.Limiter.Rate = 1 },
		"a hundred requests a day":  func(p *policy) { p.Limiter.Windows = []limiter.Window{{Count: 100, Per: 24 * time.Hour}} },
		"answers that take long":    func(p *policy) { p.Timeout.Total = 20 * time.Minute },
		"attempts that take long":   func(p *policy) { p.Timeout.Attempt = 40 * time.Second },
		"tight timeouts":            func(p *policy) { p.Timeout.Total, p.Timeout.Attempt = 200*time.Millisecond, 50*time.Millisecond },
		"load control":              func(p *policy) { p.Retry.Hedge.Enabled, p.Bulkhead.Adaptive = true, true },
		"only a fixed answer":       func(p *policy) { p.Fallback.MaxStale, p.Fallback.Respond = 0, fallback.Fixed("text/plain", "") },
	} {
		t.Run(name, func(t *testing.T) {
			assert.Len(t, drill.Run(t, resilienthttp.WithHost("api.test", edit)).With(drill.Pass), 9)
		})
	}
}

func TestUnsoundPoliciesFail(t *testing.T) {
	for name, tc := range map[string]struct {
		edit func(*policy)
		want []string
	}{
		"no timeout":                 {func(p *policy) { p.Timeout.Disabled = true }, []string{"calls time out"}},
		"a timeout of a day":         {func(p *policy) { p.Timeout.Total = 24 * time.Hour }, []string{"calls time out"}},
		"no breaker":                 {func(p *policy) { p.Breaker.Disabled = true }, []string{"the breaker opens"}},
		"a breaker that only looks":  {func(p *policy) { p.Breaker.ObserveOnly = true }, []string{"the breaker opens"}},
		"a breaker out of reach":     {func(p *policy) { p.Breaker.Failures = 1000 }, []string{"the breaker opens"}},
		"a cooldown of a day":        {func(p *policy) { p.Breaker.Cooldown = 24 * time.Hour }, []string{"the breaker closes", "calls pass after a hang"}},
		"a thousand probes":          {func(p *policy) { p.Breaker.Probes = 1000 }, []string{"the breaker closes", "calls pass after a hang"}},
		"fifty attempts":             {func(p *policy) { p.Retry.MaxAttempts, p.Retry.MaxDelay = 50, time.Second }, []string{"retries are bounded"}},
		"no backoff":                 {func(p *policy) { p.Retry.BaseDelay = 0 }, []string{"retries are jittered"}},
		"a backoff with no unit":     {func(p *policy) { p.Retry.BaseDelay = 100 }, []string{"retries are jittered"}},
		"copies that expire at once": {func(p *policy) { p.Fallback.MaxStale = time.Microsecond }, []string{"a fallback answers"}},
		"a limit with no room for a retry": {
			func(p *policy) { p.Limiter.Rate, p.Limiter.MaxWait = 1, 0 },
			[]string{"a blip is ridden out", "retries are jittered"},
		},
		"a classifier that sees no failure": {
			func(p *policy) { p.Classify = func(*http.Response, error) transport.Class { return transport.Success } },
			[]string{"a blip is ridden out", "retries are jittered", "a fallback answers", "the breaker opens"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			failed := drill.Measure(t, resilienthttp.WithHost("bad.test", tc.edit), resilienthttp.WithHost("good.test", nil)).With(drill.Fail)

			assert.Equal(t, tc.want, checks(failed))
			for _, r := range failed {
				assert.Equal(t, "bad.test", r.Dependency)
			}
		})
	}
}

func TestGapsAreReported(t *testing.T) {
	for want, edit := range map[string]func(*policy){
		"no fallback (every failure reaches the caller)":  func(p *policy) { p.Fallback.MaxStale = 0 },
		"no rate limit (a burst reaches the host":         func(p *policy) { p.Limiter.Disabled = true },
		"no rate limit (only the bulkhead holds":          func(p *policy) { p.Limiter.Rate, p.Bulkhead.MaxConcurrent = 0, 20 },
		"a layer is disabled (only the caller's deadline": func(p *policy) { p.Timeout.Disabled = true },
		"a layer is disabled (one lost request":           func(p *policy) { p.Retry.Disabled = true },
		"a layer is disabled (a host that is down":        func(p *policy) { p.Breaker.Disabled = true },
		"a layer is disabled (calls to a slow host":       func(p *policy) { p.Bulkhead.Disabled = true },
		"Timeout.Attempt is 5s and Timeout.Total is 5s":   func(p *policy) { p.Timeout.Attempt, p.Timeout.Total = 5*time.Second, 5*time.Second },
		"Timeout.Connect is 3s and Timeout.Attempt is 2s": func(p *policy) { p.Timeout.Attempt = 2 * time.Second },
		"Timeout.Connect is 3s and Timeout.Total is 1s":   func(p *policy) { p.Timeout.Total = time.Second },
	} {
		gaps := drill.Measure(t, resilienthttp.WithDefault(func(p *policy) { p.Limiter.Rate = 100 }), resilienthttp.WithDefault(edit)).With(drill.Gap)
		if assert.Len(t, gaps, 1, want) {
			assert.Contains(t, gaps[0].String(), want)
		}
	}
}

func TestEachPatternIsDrilledUnderItsOwnPolicy(t *testing.T) {
	patterns := []string{"*.api.test", "[::1]:8080", "any.api.test", "api.test", "api.test:443", "api.test:80"}
	var opts []resilienthttp.Option
	var want, got []string
	for i, pattern := range patterns {
		total := time.Duration(i+4) * time.Second
		opts = append(opts, resilienthttp.WithHost(pattern, func(p *policy) { p.Timeout.Total = total }))
		want = append(want, "PASS "+pattern+": calls time out (after at most "+total.String()+")")
	}
	for _, r := range drill.Run(t, opts...) {
		if r.Pattern == drill.Timeout {
			got = append(got, r.String())
		}
	}
	assert.Equal(t, want, got)
}

func TestADrillHasNoSideEffects(t *testing.T) {
	events := new(stub.Events)
	results := drill.Run(t, resilienthttp.WithObserver(events), resilienthttp.WithHost("api.test", func(p *policy) {
		p.Fallback.MaxStale = 0
		p.Fallback.Respond = func(*http.Request, fallback.Cause) *http.Response { panic("the responder ran") }
	}), resilienthttp.WithHost("keyed.test", func(p *policy) {
		p.Fallback.Key = func(*http.Request) string { panic("the key function ran") }
		p.Limiter.FollowServer, p.Limiter.QuotaKey = true, p.Fallback.Key
		p.Limiter.Rate, p.Limiter.Fleet.Store = 1000, struct{ limiter.Store }{} // which panics if it is used
	}))

	assert.Len(t, results.With(drill.Pass), 18)
	assert.Empty(t, events.Of(""))
}

// runAlone runs one test of this package in a process of its own.
func runAlone(test string, env ...string) (string, error) {
	cmd := exec.Command(os.Args[0], "-test.run=^"+test+"$", "-test.v")
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestRunFailsTheTest(t *testing.T) {
	switch os.Getenv("DRILL_POLICY") {
	case "unsound":
		drill.Run(t, resilienthttp.WithHost("api.test", func(p *policy) { p.Breaker.Disabled = true }))
		return
	case "invalid":
		drill.Run(t, resilienthttp.WithHost("api.test", func(p *policy) { p.Retry.MaxAttempts = 0 }))
		return
	}
	for kind, want := range map[string]string{"unsound": "FAIL api.test: the breaker opens", "invalid": "Retry.MaxAttempts is 0"} {
		out, err := runAlone(t.Name(), "DRILL_POLICY="+kind)
		assert.Error(t, err)
		assert.Contains(t, out, want)
	}
}

func TestAppendTSVWritesOneHeaderAndKeepsTextInItsColumn(t *testing.T) {
	path := filepath.Join(t.TempDir(), "drills.tsv")
	results := drill.Measure(t, resilienthttp.WithHost("api.test", nil)).With(drill.Gap)
	require.NoError(t, results.AppendTSV(path))
	results[0].Target = "=check\tout\r\n"
	require.NoError(t, results.AppendTSV(path))

	text, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now(), results[0].Time, time.Hour)
	line := results[0].Time.UTC().Format(time.RFC3339) +
		"\trate_limit\tTARGET\tapi.test\trate=0 windows=0 follow_server=false\tno rate limit (a burst reaches the host all at once)\tGAP\n"
	assert.Equal(t, "timestamp\tpattern\ttarget\tdependency\tconfig\ttest_result\tstatus\n"+
		strings.Replace(line, "TARGET", t.Name(), 1)+strings.Replace(line, "TARGET", "'=check out", 1), string(text))
	assert.Error(t, results.AppendTSV(t.TempDir()))
}

func TestFiveHosts(t *testing.T) {
	results := drill.Run(t,
		resilienthttp.WithHost("pay.test", func(p *policy) { p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue, p.Retry.MaxAttempts = 20, 10, 5 }),
		resilienthttp.WithHost("search.test", func(p *policy) { p.Limiter.Rate = 100 }),
		resilienthttp.WithHost("email.test", nil),
		resilienthttp.WithHost("recommend.test", nil),
		resilienthttp.WithHost("*.analytics.test", nil),
	)
	assert.Len(t, results.With(drill.Pass), 5*9)
}

// Virtual time needs a *testing.T, so each round is a test process, start-up included.
func BenchmarkFiveHosts(b *testing.B) {
	for b.Loop() {
		out, err := runAlone("TestFiveHosts")
		require.NoError(b, err)
		require.Contains(b, out, "--- PASS: TestFiveHosts")
	}
}

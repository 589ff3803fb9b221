package sim_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/sim"
)

func TestDefaultsMeetEveryTarget(t *testing.T) {
	guard(t, false)
}

func TestLoadControlMeetsEveryTarget(t *testing.T) {
	guard(t, true)
}

func TestPatienceLosesNothingInABlipAQuotaOrALoop(t *testing.T) {
	t.Parallel()
	for _, s := range slices.DeleteFunc(sim.Scenarios(), func(s sim.Scenario) bool { return !s.Lossless }) {
		got := s.Run(t, func(base http.RoundTripper) http.RoundTripper {
			return resilienthttp.New(base, resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Patience = 10 * time.Minute }))
		}, sim.Standard())
		assert.Equal(t, s.Figures[0].NoLoss(), got[0], s.Name) //nolint:testifylint // one lost call must show
	}
}

// With thousands of calls in flight, a cut of the limit must not seem to help by chance.
func TestAdaptiveLimitSparesABusyHostThatSlows(t *testing.T) {
	t.Parallel()
	scenarios := sim.Scenarios()
	slowing := scenarios[slices.IndexFunc(scenarios, func(s sim.Scenario) bool { return s.Name == "slowing" })]
	answered := slowing.Run(t, func(base http.RoundTripper) http.RoundTripper {
		return resilienthttp.New(base, resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Bulkhead.Adaptive = true }))
	}, sim.Setting{Load: 10, Slowness: 1})
	assert.GreaterOrEqual(t, answered[0], 99.0)
}

func guard(t *testing.T, controlled bool) {
	t.Parallel()
	stack := func(base http.RoundTripper, scenario string) http.RoundTripper {
		return resilienthttp.New(base, resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
			p.Retry.Hedge.Enabled, p.Bulkhead.Adaptive, p.Limiter.FollowServer = controlled, controlled, controlled
			if scenario == "stale" {
				p.Fallback.MaxStale = 5 * time.Minute
			}
		}))
	}
	for _, s := range sim.Scenarios() {
		t.Run(s.Name, func(t *testing.T) {
			t.Parallel()
			targets := s.Targets(t, controlled)
			misses := func(set sim.Setting) (misses []string) {
				for i, value := range s.Run(t, func(base http.RoundTripper) http.RoundTripper { return stack(base, s.Name) }, set) {
					f := s.Figures[i]
					t.Logf("%s: %.4g", f.Name, value)
					if targets[i] != 0 && !f.Meets(value, targets[i]) {
						misses = append(misses, fmt.Sprintf("%s is %.4g, and the target %.4g", f.Name, value, targets[i]))
					}
				}
				return misses
			}
			// The stack's jitter is unseeded, so a small sample can miss by luck. A
			// large one is too slow to take every time, and settles such a miss.
			if set := sim.Standard(); len(misses(set)) > 0 {
				set.Repeat = 16
				assert.Empty(t, misses(set), s.About)
			}
		})
	}
}

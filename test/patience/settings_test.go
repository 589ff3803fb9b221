package patience_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/policyfile"
)

// probe makes a call that meets one layer's limit. It reports whether the call's patience overrode that limit.
type probe func(ctx context.Context, t *testing.T, set edit) bool

var layers = map[string]probe{
	"attempts": func(ctx context.Context, _ *testing.T, set edit) bool {
		host := stub.NewHost(unavailable, unavailable, unavailable, unavailable, ok)
		return stub.Get(ctx, patient(host, set), stub.URL).Status == http.StatusOK
	},
	"Retry-After": func(ctx context.Context, _ *testing.T, set edit) bool {
		host := stub.NewHost(answer(http.StatusTooManyRequests, "Retry-After", "120"), ok)
		return stub.Get(ctx, patient(host, set), stub.URL).Status == http.StatusOK
	},
	"limiter": func(ctx context.Context, _ *testing.T, set edit) bool {
		rt := patient(ok, set, func(p *policy) { p.Limiter.Windows = []limiter.Window{{Count: 1, Per: 2 * time.Minute}} })
		stub.Get(ctx, rt, stub.URL)
		return stub.Get(ctx, rt, stub.URL).Status == http.StatusOK
	},
	"store":    getsPast("a failing store"),
	"breaker":  getsPast("a forced breaker"),
	"bulkhead": getsPast("a full bulkhead"),
}

func getsPast(name string) probe {
	return func(ctx context.Context, t *testing.T, set edit) bool {
		return stub.Get(ctx, obstacles[name](t, 2*time.Minute, set), stub.URL).Status == http.StatusOK
	}
}

// refusing returns the layers that do not give way to the patience of a call.
func refusing(ctx context.Context, t *testing.T, set edit) (names []string) {
	for name, overrides := range layers {
		if !overrides(ctx, t, set) {
			names = append(names, name)
		}
	}
	return names
}

func TestASettingWinsForItsOwnLayerOnly(t *testing.T) {
	type setting struct {
		set  edit
		wins []string
	}
	eachCase(t, map[string]setting{
		"none":                {func(*policy) {}, nil},
		"defaults, spelt out": {func(p *policy) { p.Retry.MaxAttempts, p.Retry.MaxRetryAfter = 3, 10*time.Second }, nil},
		"fewer attempts":      {func(p *policy) { p.Retry.MaxAttempts = 2 }, []string{"attempts"}},
		"more attempts":       {func(p *policy) { p.Retry.MaxAttempts = 4 }, []string{"attempts"}},
		"no retries":          {func(p *policy) { p.Retry.Disabled = true }, []string{"attempts", "Retry-After"}},
		"MaxRetryAfter":       {func(p *policy) { p.Retry.MaxRetryAfter = time.Minute }, []string{"Retry-After"}},
		"MaxRetryAfter of 0":  {func(p *policy) { p.Retry.MaxRetryAfter = 0 }, []string{"Retry-After"}},
		"Limiter.MaxWait":     {func(p *policy) { p.Limiter.MaxWait = time.Minute }, []string{"limiter", "store"}},
		"Limiter.MaxWait 0":   {func(p *policy) { p.Limiter.MaxWait = 0 }, []string{"limiter", "store"}},
		"Breaker.MaxWait":     {func(p *policy) { p.Breaker.MaxWait = time.Minute }, []string{"breaker"}},
	}, func(t *testing.T, s setting) {
		assert.ElementsMatch(t, s.wins, refusing(t.Context(), t, s.set))
	})
}

func TestWithMaxAttemptsWinsForTheAttemptsOnly(t *testing.T) {
	eachCase(t, map[string]int{"2": 2, "3, as the default": 3}, func(t *testing.T, n int) {
		ctx := resilienthttp.WithMaxAttempts(t.Context(), n)
		assert.Equal(t, []string{"attempts"}, refusing(ctx, t, func(*policy) {}))
		host := stub.NewHost(unavailable)
		stub.Get(ctx, patient(host), stub.URL)
		assert.Equal(t, n, host.Count())
	})
}

func TestWithPatienceOverridesThePolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		none := func(p *policy) { p.Patience = 0 }
		assert.Len(t, refusing(t.Context(), t, none), len(layers), "no patience")
		assert.Empty(t, refusing(resilienthttp.WithPatience(t.Context(), patience), t, none), "switched on")
		for _, off := range []time.Duration{0, -time.Second} {
			assert.Len(t, refusing(resilienthttp.WithPatience(t.Context(), off), t, func(*policy) {}), len(layers), "switched off")
		}
		for _, d := range []time.Duration{time.Second, time.Hour} {
			r := stub.Get(resilienthttp.WithPatience(hasty(t.Context()), d), obstacles["a forced breaker"](t, forever), stub.URL)
			assert.ErrorIs(t, r.Err, breaker.ErrOpen)
			assert.Equal(t, d, r.Took)
		}
	})
}

func TestAFileSetsPatienceForHostsAndRoutes(t *testing.T) {
	file, err := policyfile.Parse([]byte(`
default: {patience: 10m}
hosts:
  api.test:
    patience: 1m
    routes:
      GET /export: {patience: 1h}
      GET /page: {patience: 0s}
      GET /search: {retry: {base_delay: 10ms}}
`))
	require.NoError(t, err)
	eachCase(t, map[string]time.Duration{
		"other.test": 10 * time.Minute, "api.test": time.Minute,
		"api.test/export": time.Hour, "api.test/page": 0, "api.test/search": time.Minute,
	}, func(t *testing.T, want time.Duration) {
		_, url, _ := strings.Cut(t.Name(), "/")
		within(t, want, want+time.Second, stub.Get(t.Context(), resilienthttp.New(unavailable, file), "https://"+url).Took)
	})
}

func TestANegativePatienceIsNotValid(t *testing.T) {
	err := resilienthttp.Validate(resilienthttp.WithDefault(func(p *policy) { p.Patience = -time.Second }))
	assert.ErrorContains(t, err, "Patience")
}

package health_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/health"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

const ok = `200 {"status":"ok"}`

// ask returns the status and body of a probe.
func ask(p *health.Probes, probe string) string {
	w := httptest.NewRecorder()
	p.ServeHTTP(w, stub.Request(context.Background(), http.MethodGet, "/health/"+probe, ""))
	return fmt.Sprint(w.Code, " ", strings.TrimSpace(w.Body.String()))
}

func started(client *resilienthttp.Transport, checks ...health.Check) *health.Probes {
	p := health.New(client, checks...)
	p.Started()
	return p
}

// brittle opens a breaker for a minute at the first failure.
func brittle(p *resilienthttp.Policy) {
	p.Retry.Disabled, p.Breaker.Failures, p.Breaker.Cooldown = true, 1, time.Minute
}

func critical(p *resilienthttp.Policy) { p.Priority = degrade.Critical }

func TestProbesFollowTheProgramsLife(t *testing.T) {
	p := health.New(nil)
	all := func() []string { return []string{ask(p, "live"), ask(p, "startup"), ask(p, "ready")} }

	assert.Equal(t, []string{ok, `503 {"status":"starting"}`, `503 {"status":"starting"}`}, all())
	p.Started()
	assert.Equal(t, []string{ok, ok, ok}, all())
	p.Drain()
	p.Started()
	assert.Equal(t, []string{ok, ok, `503 {"status":"draining"}`}, all())
}

func TestPathsAreReadAsPeopleWriteThem(t *testing.T) {
	assert.Equal(t, ok, ask(started(nil), "Ready/?verbose"))
	assert.Equal(t, "404 health: the probes are live, ready and startup", ask(started(nil), "readyz"))
}

func TestOnlyACriticalHostFailsReadiness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := resilienthttp.New(stub.Reset(), resilienthttp.WithDefault(brittle),
			resilienthttp.WithHost("search.test", nil), resilienthttp.WithHost("*.db.test", critical))
		p := started(client)

		stub.Get(t.Context(), client, "https://search.test/")
		assert.Equal(t, ok, ask(p, "ready"))

		stub.Get(t.Context(), client, "https://eu.db.test/")
		assert.Equal(t, `503 {"status":"unready","hosts_down":["eu.db.test"]}`, ask(p, "ready"))
		assert.Equal(t, ok, ask(p, "live"))
		assert.Equal(t, ok, ask(p, "startup"))
	})
}

func TestAnUnreadyProgramBecomesReadyWithNoTraffic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := resilienthttp.New(stub.Reset(), resilienthttp.WithDefault(brittle), resilienthttp.WithDefault(critical))
		p := started(client)

		for range 2 { // the second call is a probe that fails
			stub.Get(t.Context(), client, stub.URL)
			time.Sleep(time.Minute - time.Millisecond)
			assert.Contains(t, ask(p, "ready"), "503")
			time.Sleep(time.Millisecond)
			assert.Equal(t, ok, ask(p, "ready"))
		}
	})
}

func TestABreakerForcedOpenFailsReadinessUntilReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := resilienthttp.New(stub.Status(http.StatusOK), resilienthttp.WithHost("api.test", critical))
		p := started(client)

		require.NoError(t, client.SetBreaker("api.test", breaker.ForcedOpen))
		time.Sleep(time.Hour)
		assert.Contains(t, ask(p, "ready"), "503")

		require.NoError(t, client.SetBreaker("api.test", breaker.Automatic))
		assert.Equal(t, ok, ask(p, "ready"))
	})
}

func TestAnObserveOnlyBreakerLeavesReadinessAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := resilienthttp.New(stub.Reset(), resilienthttp.WithDefault(brittle), resilienthttp.WithDefault(critical),
			resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Breaker.ObserveOnly = true }))
		stub.Get(t.Context(), client, stub.URL)
		assert.Equal(t, ok, ask(started(client), "ready"))
	})
}

func TestTheAnswerNamesAtMostTenHosts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := resilienthttp.New(stub.Reset(), resilienthttp.WithDefault(brittle), resilienthttp.WithDefault(critical))
		callHosts(client, 50)
		assert.Equal(t, 10, strings.Count(ask(started(client), "ready"), ".test"))
	})
}

func callHosts(client http.RoundTripper, n int) {
	for i := range n {
		stub.Get(context.Background(), client, fmt.Sprintf("https://h%d.fleet.test/", i))
	}
}

func takes(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		stub.Sleep(ctx, d)
		return ctx.Err()
	}
}

func TestChecksRunSideBySideEachUnderItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := started(nil,
			health.Check{Name: "patient", Run: takes(2 * time.Second), Timeout: 3 * time.Second},
			health.Check{Name: "quick", Run: takes(700 * time.Millisecond)},
			health.Check{Name: "slow", Run: takes(900 * time.Millisecond)},
			health.Check{Name: `"db"`, Run: func(context.Context) error { return errors.New("postgres://me:secret@db") }},
		)
		start := time.Now()

		assert.Equal(t, `503 {"status":"unready","checks":{"\"db\"":"failed","slow":"timed out"}}`, ask(p, "ready"))
		assert.Equal(t, ok, ask(p, "live"))
		assert.Equal(t, 2*time.Second, time.Since(start))
	})
}

func TestAStuckCheckRunsOnceAndHoldsUpNoProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs atomic.Int32
		unstick := make(chan struct{})
		p := started(nil, health.Check{Name: "db", Run: func(context.Context) error {
			runs.Add(1)
			<-unstick
			return nil
		}})
		start := time.Now()

		for range 2 {
			stub.Together(50, func(int) stub.Result {
				assert.Contains(t, ask(p, "ready"), "timed out")
				return stub.Result{}
			})
		}
		assert.Equal(t, 800*time.Millisecond, time.Since(start))
		assert.EqualValues(t, 1, runs.Load())

		close(unstick)
		synctest.Wait()
		assert.Equal(t, ok, ask(p, "ready"))
	})
}

func TestACheckIsNeitherAnsweredByAFallbackNorShed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Status(http.StatusOK))
		client := resilienthttp.New(host, resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
			p.Fallback.Respond = fallback.Fixed("text/plain", "fine")
		}))
		p := started(client, health.Check{Name: "api", Run: func(ctx context.Context) error { return stub.Get(ctx, client, stub.URL).Err }})

		client.SetLevel(degrade.Minimal)
		assert.Equal(t, ok, ask(p, "ready"))

		host.Play(stub.Reset())
		assert.Equal(t, `503 {"status":"unready","checks":{"api":"failed"}}`, ask(p, "ready"))
	})
}

func TestAPanicInACheckReachesTheProbeAndTheNextOneRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ran atomic.Bool
		p := started(nil, health.Check{Name: "db", Run: func(context.Context) error {
			if !ran.Swap(true) {
				panic("no pool")
			}
			return nil
		}})
		assert.Panics(t, func() { ask(p, "ready") })
		assert.Equal(t, ok, ask(p, "ready"))
	})
}

func TestABadCheckFailsAtConstruction(t *testing.T) {
	db := health.Check{Name: "db", Run: takes(0)}
	for want, checks := range map[string][]health.Check{
		`check "": Name is "", must be set, and unlike the others`:                           {{Run: db.Run}},
		`check "db": Name is "db", must be set, and unlike the others`:                       {db, db},
		`check "db": Run is nil, must be a function`:                                         {{Name: "db"}},
		`check "db": Timeout is 5ns, must be 0 or at least 1µs (write 5*time.Second, not 5)`: {{Name: "db", Run: db.Run, Timeout: 5}},
	} {
		assert.PanicsWithError(t, "health: "+want, func() { health.New(nil, checks...) })
	}
}

func BenchmarkReadyWith10000Hosts(b *testing.B) {
	due := func(p *resilienthttp.Policy) { p.Breaker.Cooldown = time.Microsecond }
	for _, bc := range []struct {
		name, pattern string
		host          stub.Func
		edit          func(*resilienthttp.Policy)
		want          string
	}{
		{"one critical", "h1.fleet.test", stub.Status(http.StatusOK), nil, "200"},
		{"all critical", "*.fleet.test", stub.Status(http.StatusOK), nil, "200"},
		{"all critical and down", "*.fleet.test", stub.Reset(), nil, "503"},
		{"all critical and due a probe", "*.fleet.test", stub.Reset(), due, "200"},
	} {
		b.Run(bc.name, func(b *testing.B) {
			client := resilienthttp.New(bc.host, resilienthttp.WithDefault(brittle), resilienthttp.WithDefault(bc.edit),
				resilienthttp.WithHost(bc.pattern, critical))
			callHosts(client, 10_000)
			p := started(client, health.Check{Name: "db", Run: func(context.Context) error { return nil }})
			require.Len(b, client.Hosts(), 10_000)
			require.Contains(b, ask(p, "ready"), bc.want)
			for b.Loop() {
				ask(p, "ready")
			}
		})
	}
}

func TestCriticalHostIsDownForEveryTenantOrOnARoute(t *testing.T) {
	for name, option := range map[string]resilienthttp.Option{
		"tenants": resilienthttp.WithHost("api.test", func(p *resilienthttp.Policy) {
			brittle(p)
			p.Partition = func(r *http.Request) string { return r.Header.Get("X-Tenant") }
		}),
		"route": resilienthttp.WithRoute("api.test", "/items", brittle),
	} {
		rt := resilienthttp.New(stub.Status(503), resilienthttp.WithHost("api.test", critical), option)
		for _, tenant := range []string{"ann", "bob"} {
			stub.Get(t.Context(), rt, stub.URL, "X-Tenant", tenant)
		}
		assert.Equal(t, `503 {"status":"unready","hosts_down":["api.test"]}`, ask(started(rt), "ready"), name)
	}
}

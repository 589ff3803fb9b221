package breaker_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	ms = time.Millisecond
	s  = time.Second

	closed, open, halfOpen = transport.BreakerClosed, transport.BreakerOpen, transport.BreakerHalfOpen
)

var ok, unavailable = stub.Status(200), stub.Status(503)

type rig struct {
	*breaker.Transport
	host *stub.Host
}

func newRig(edits ...func(*breaker.Config)) rig {
	host := stub.NewHost(ok)
	return rig{breaker.New(host, edits...), host}
}

// play makes a call for each letter: s succeeds, f is a 503, e a 500 and t a
// 429. A dot lets a second pass.
func (r rig) play(calls string) {
	replies := map[rune]stub.Func{'s': ok, 'f': unavailable, 'e': stub.Status(500), 't': stub.Status(429)}
	for _, letter := range calls {
		if letter == '.' {
			time.Sleep(s)
			continue
		}
		r.host.Play(replies[letter])
		r.get("/items")
	}
}

func (r rig) get(path string) stub.Result {
	return stub.Get(context.Background(), r, "https://api.test"+path)
}

func (r rig) state() transport.BreakerState {
	state, _ := r.State()
	return state
}

func (r rig) cooldown() time.Duration {
	_, next := r.State()
	return time.Until(next)
}

func textbook(c *breaker.Config) { c.Failures, c.Cooldown, c.Probes = 5, 30*s, 3 }

func TestWhenItOpens(t *testing.T) {
	const many = "ssssssssssssssssssss"
	for name, tc := range map[string]struct {
		edit  func(*breaker.Config)
		calls string // the last of which decides
		want  transport.BreakerState
	}{
		"not within a second of a success":       {nil, "sffffffffff", closed},
		"at five in a row after that second":     {nil, many + ".fffff", open},
		"at five in a row, however rare":         {nil, "f...........f...........f...........f...........f", open},
		"not at five 500s among many successes":  {nil, many + ".eeeeeeeeee", closed},
		"at 500s that are over the ratio":        {nil, "sssss.eeeeee", open},
		"never at 429s":                          {nil, ".tttttttttt", closed},
		"429s do not break a run":                {nil, many + ".fftftff", open},
		"not by ratio alone in its first Window": {nil, "sffsffsffsff", closed},
		"by ratio alone after that":              {nil, "..........sffsffsf", open},
		"not by failures that left the Window":   {nil, "..........sffsff...........sffsff", closed},
		"with Failures, at that many in a row":   {textbook, many + "eeeee", open},
		"with Failures, by ratio":                {textbook, "ffsffsf", open},
		"with Failures, not at the ratio itself": {textbook, "sfsfsfsfsfsf", closed},
		"never when disabled":                    {func(c *breaker.Config) { c.Disabled = true }, ".ffffffff", closed},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, last := newRig(tc.edit), len(tc.calls)-1
				r.play(tc.calls[:last])
				assert.Equal(t, closed, r.state())
				r.play(tc.calls[last:])
				assert.Equal(t, tc.want, r.state())
			})
		})
	}
}

func TestFixedCooldownAndProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(textbook)
		r.play("fffff..........")
		var refusal *transport.RejectedError
		require.ErrorAs(t, r.get("/another/route").Err, &refusal)
		assert.Equal(t, transport.RejectedError{Host: "api.test", RetryAfter: 20 * s, Err: breaker.ErrOpen}, *refusal)

		time.Sleep(20 * s)
		r.play("ss")
		assert.Equal(t, halfOpen, r.state())
		r.play("f")
		assert.Equal(t, open, r.state(), "a failed probe reopens it")
		assert.Equal(t, 30*s, r.cooldown())

		time.Sleep(30 * s)
		r.host.Play(stub.After(s, ok))
		before := r.host.Count()
		stub.Together(10, func(int) stub.Result { return r.get("/items") })
		assert.Equal(t, 3, r.host.Count()-before)
		assert.Equal(t, closed, r.state())
		r.play("ffff")
		assert.Equal(t, closed, r.state(), "old failures are forgotten")
	})
}

func TestAutomaticCooldownIsATenthOfTheOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.play(".fffff")
		assert.Equal(t, 100*ms, r.cooldown())
		start := time.Now()
		for down, want := range []time.Duration{2 * s, 20 * s, 30 * s} {
			time.Sleep(time.Until(start.Add([]time.Duration{20 * s, 200 * s, time.Hour}[down])))
			r.play("f")
			assert.LessOrEqual(t, r.cooldown(), want)
			assert.GreaterOrEqual(t, r.cooldown(), want*3/4)
		}
	})
}

func TestRouteThatHasNotFailedMayProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.play(".fffff")
		assert.ErrorIs(t, r.get("/items/42/").Err, breaker.ErrOpen, "an id makes no new route")
		r.host.Play(ok)
		assert.Equal(t, 200, r.get("/users").Status)
		assert.Equal(t, closed, r.state())
	})
}

func TestSlowProbeCountsThoughAQuickFailureOvertakesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.play(".fffff")
		r.host.Play(stub.After(5*s, ok))
		go r.get("/reports")
		r.play("....f")
		assert.Equal(t, open, r.state())
		r.play("..")
		assert.Equal(t, closed, r.state())
	})
}

func TestRoutesStopProbingOnceEightHaveFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.play(".fffff")
		for route := 'a'; route <= 'z'; route++ {
			r.get("/" + string(route))
		}
		assert.Equal(t, 5+7, r.host.Count())

		for route := 'a'; route <= 'z'; route++ {
			r.get("/" + string(route) + "/word")
			r.get("/" + string(route) + "/another")
		}
		assert.Equal(t, 5+7+7, r.host.Count(), "and then by their parents")
	})
}

func TestNewItemsMayProbeThroughAShortRunOf500s(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.play(".eeeee")
		assert.ErrorIs(t, r.get("/items").Err, breaker.ErrOpen, "the same item is refused")
		for i := range 100 {
			r.get(fmt.Sprint("/items/", i))
		}
		assert.Equal(t, 64, r.host.Count())
	})
}

func TestProbeThatCountsAsNeitherGivesItsPlaceBack(t *testing.T) {
	for name, probe := range map[string]stub.Func{
		"a 429":   stub.Status(429),
		"a panic": func(*http.Request) (*http.Response, error) { panic("boom") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig()
				r.play(".fffff.")
				r.host.Play(probe, ok)
				func() {
					defer func() { _ = recover() }()
					r.get("/items")
				}()
				assert.Equal(t, halfOpen, r.state())
				assert.Equal(t, 200, r.get("/items").Status)
				assert.Equal(t, closed, r.state())
			})
		})
	}
}

func TestHungProbeDoesNotKeepARecoveredHostShut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.play(".fffff.")
		r.host.Play(stub.Hang(), ok)
		go stub.Get(t.Context(), r, stub.URL)
		time.Sleep(2 * s)
		assert.ErrorIs(t, r.get("/items").Err, breaker.ErrOpen)
		time.Sleep(s)
		assert.Equal(t, 200, r.get("/items").Status)
	})
}

func TestLateResultFromBeforeItOpenedDoesNotCloseIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(func(c *breaker.Config) { c.Failures, c.Cooldown = 1, 30*s })
		r.host.Play(stub.After(2*s, ok))
		go r.get("/items")
		r.play(".f..")
		assert.Equal(t, open, r.state())
	})
}

func TestCallersDeadlineCountsOnlyAfterAFairWait(t *testing.T) {
	for name, tc := range map[string]struct {
		latency, deadline time.Duration
		want              transport.BreakerState
	}{
		"under half a second, latency unknown": {0, 499 * ms, closed},
		"half a second, latency unknown":       {0, 500 * ms, open},
		"little more than the latency":         {2 * s, 3 * s, closed},
		"nearly twice the latency":             {65 * s, 120 * s, open},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(func(c *breaker.Config) { c.Failures = 1 })
				if tc.latency > 0 {
					r.host.Play(stub.After(tc.latency, ok))
					r.get("/items")
				}
				r.host.Play(stub.Hang())
				stub.GetWithin(tc.deadline, r, stub.URL)
				assert.Equal(t, tc.want, r.state())
			})
		})
	}
}

func TestSlowCallCountsAsAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(func(c *breaker.Config) { c.Failures, c.SlowCall = 1, s })
		r.host.Play(stub.After(s, ok), stub.After(s+ms, ok))
		r.get("/items")
		assert.Equal(t, closed, r.state())
		assert.Equal(t, 200, r.get("/items").Status)
		assert.Equal(t, open, r.state())
	})
}

func TestMaxWait(t *testing.T) {
	opened := func(maxWait time.Duration) rig {
		r := newRig(func(c *breaker.Config) { c.Failures, c.Cooldown, c.MaxWait = 1, 10*s, maxWait })
		r.play("f")
		r.host.Play(stub.After(s, ok))
		return r
	}
	synctest.Test(t, func(t *testing.T) {
		r := opened(time.Minute)
		for _, got := range stub.Together(20, func(int) stub.Result { return r.get("/items") }) {
			assert.Equal(t, 200, got.Status)
			assert.Contains(t, []time.Duration{11 * s, 12 * s}, got.Took, "one probes, and the rest follow it")
		}

		for _, got := range []stub.Result{opened(5 * s).get("/items"), stub.GetWithin(5*s, opened(time.Minute), stub.URL)} {
			assert.ErrorIs(t, got.Err, breaker.ErrOpen)
			assert.Zero(t, got.Took, "a wait that cannot end in time is not begun")
		}

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(s, cancel)
		assert.Equal(t, stub.Result{Err: context.Canceled, Took: s}, stub.Get(ctx, opened(time.Minute), stub.URL))
	})
}

func TestForcedModes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(textbook, func(c *breaker.Config) { c.ObserveOnly = true })
		r.SetMode(breaker.ForcedOpen)
		time.Sleep(time.Hour)
		assert.ErrorIs(t, r.get("/items").Err, breaker.ErrOpen)
		state, next := r.State()
		assert.Equal(t, open, state)
		assert.Zero(t, next)

		r.SetMode(breaker.ForcedClosed)
		r.play("ffffffffff")
		assert.Equal(t, closed, r.state())

		r.SetMode(breaker.Automatic)
		r.play("ffff")
		assert.Equal(t, closed, r.state())
		r.play("f")
		assert.Equal(t, open, r.state())
	})
}

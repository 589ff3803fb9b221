package breaker_test

import (
	"context"
	"io"
	"net/http"
	"testing"
	"testing/iotest"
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

// broken answers 200 with a body that fails.
func broken(req *http.Request) (*http.Response, error) {
	resp, err := ok(req)
	resp.Body = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))
	return resp, err
}

type rig struct {
	*breaker.Transport
	host *stub.Host
}

func newRig(edits ...func(*breaker.Config)) rig {
	host := stub.NewHost(ok)
	return rig{breaker.New(host, edits...), host}
}

// play makes a call for each letter: s succeeds, f is a 503, e a 500, t a 429,
// and b a 200 whose body breaks. A dot lets a second pass.
func (r rig) play(calls string) {
	replies := map[rune]stub.Func{'s': ok, 'f': unavailable, 'e': stub.Status(500), 't': stub.Status(429), 'b': broken}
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

func byRatio(c *breaker.Config) { c.FailureRatio = 0.5 }

func TestWhenItOpens(t *testing.T) {
	const many = "ssssssssssssssssssss"
	for name, tc := range map[string]struct {
		edit  func(*breaker.Config)
		calls string // the last of which decides
		want  transport.BreakerState
	}{
		"not at failures within a second":         {nil, "s.ffffffffff", closed},
		"at five that span a second":              {nil, many + "ffff.f", open},
		"at five in a row, however rare":          {nil, "f...........f...........f...........f...........f", open},
		"not within eight of its usual gaps":      {nil, "s..s..s..f..f..f..f..f..f..f", closed},
		"after eight of its usual gaps":           {nil, "s..s..s..f..f..f..f..f..f..f..f", open},
		"a gap with a failure in it is usual":     {nil, "s..fs..fs..f..f..f..f..f", closed},
		"an outage is no usual gap":               {nil, many + "ffff.f..........sffff.f", open},
		"never by ratio":                          {nil, "sfff.fsfff.fsfff.fsfff.f", closed},
		"never at 429s":                           {nil, "ttttt.ttttt", closed},
		"429s do not break a run":                 {nil, many + "fftftf.f", open},
		"with a ratio, not within a second":       {byRatio, "sffffffffff", closed},
		"with a ratio, at five in a row":          {byRatio, many + ".fffff", open},
		"with a ratio, not in its first Window":   {byRatio, "sffsffsffsff", closed},
		"with a ratio, after that":                {byRatio, "..........sffsffsf", open},
		"with a ratio, not by older failures":     {byRatio, "..........sffsff...........sffsff", closed},
		"with Failures, at that many in a row":    {textbook, many + "eeeee", open},
		"with Failures, by ratio":                 {textbook, "ffsffsf", open},
		"with Failures, not at the ratio itself":  {textbook, "sfsfsfsfsfsf", closed},
		"with Failures, not by a ratio of 429s":   {textbook, "ttttsf", closed},
		"with Failures, at as many broken bodies": {textbook, "bbbbb", open},
		"never when disabled":                     {func(c *breaker.Config) { c.Disabled = true }, ".ffffffff", closed},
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
		assert.Equal(t, transport.RejectedError{Host: "api.test", RetryAfter: 20 * s, Err: breaker.ErrOpen, Rule: transport.Rule{Name: transport.RuleFailures, Count: 5}}, *refusal)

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

// onEachKind runs a test on an automatic breaker and on a classic one, each just opened.
func onEachKind(t *testing.T, test func(*testing.T, rig)) {
	for name, edit := range map[string]func(*breaker.Config){"automatic": nil, "classic": byRatio} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(edit)
				r.play("ffff.f")
				require.Equal(t, open, r.state())
				test(t, r)
			})
		})
	}
}

func TestAutomaticCooldownIsAFortiethOfTheOutage(t *testing.T) {
	onEachKind(t, func(t *testing.T, r rig) {
		assert.Equal(t, 100*ms, r.cooldown())
		start := time.Now().Add(-s)
		for down, want := range []time.Duration{s, 10 * s, 30 * s} {
			time.Sleep(time.Until(start.Add([]time.Duration{40 * s, 400 * s, time.Hour}[down])))
			r.play("f")
			assert.LessOrEqual(t, r.cooldown(), want)
			assert.GreaterOrEqual(t, r.cooldown(), want*3/4)
		}
	})
}

func TestProbeThatCountsAsNeitherGivesItsPlaceBack(t *testing.T) {
	for name, probe := range map[string]stub.Func{
		"a 429":   stub.Status(429),
		"a panic": func(*http.Request) (*http.Response, error) { panic("boom") },
	} {
		t.Run(name, func(t *testing.T) {
			onEachKind(t, func(t *testing.T, r rig) {
				time.Sleep(s)
				r.host.Play(probe, ok)
				func() {
					defer func() { _ = recover() }()
					r.get("/items")
				}()
				assert.Equal(t, halfOpen, r.state())
				assert.Equal(t, stub.Result{Status: 200}, statusOf(r.get("/items")))
				assert.Equal(t, closed, r.state())
			})
		})
	}
}

// statusOf keeps the status and the time taken.
func statusOf(got stub.Result) stub.Result { return stub.Result{Status: got.Status, Took: got.Took} }

func TestHungProbeDoesNotKeepARecoveredHostShut(t *testing.T) {
	onEachKind(t, func(t *testing.T, r rig) {
		time.Sleep(s)
		r.host.Play(stub.Hang(), ok)
		go stub.Get(t.Context(), r, stub.URL)
		time.Sleep(3 * s)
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

package breaker_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// failSlowly has the host answer once, unless answers is 0, and then fail until the breaker has just opened.
func failSlowly(host *stub.Host, answers, fails time.Duration, call func(), isOpen func() bool) {
	if answers > 0 {
		host.Play(stub.After(answers, ok))
		call()
	}
	host.Play(stub.After(fails, unavailable))
	for !isOpen() {
		call()
	}
}

func TestHowLongARefusalTakes(t *testing.T) {
	for name, tc := range map[string]struct {
		edit                           func(*breaker.Config)
		answers, fails, deadline, want time.Duration
	}{
		"as long as the failures":           {nil, 80 * ms, 30 * ms, time.Minute, 30 * ms},
		"no longer than an answer":          {nil, 20 * ms, 5 * s, time.Minute, 20 * ms},
		"no longer than a second":           {nil, 3 * s, 5 * s, time.Minute, s},
		"so too if the host never answered": {nil, 0, 5 * s, time.Minute, s},
		"less than the caller's deadline":   {nil, 3 * s, 5 * s, 200 * ms, 190 * ms},
		"no time at all if it has a number": {textbook, 80 * ms, 30 * ms, time.Minute, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(tc.edit)
				failSlowly(r.host, tc.answers, tc.fails, func() { r.get("/items") }, func() bool { return r.state() == open })
				got := stub.GetWithin(tc.deadline, r, stub.URL)
				assert.ErrorIs(t, got.Err, breaker.ErrOpen)
				assert.Equal(t, tc.want, got.Took)
			})
		})
	}
}

func TestCancellationEndsASlowRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		failSlowly(r.host, 0, 5*s, func() { r.get("/items") }, func() bool { return r.state() == open })
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(10*ms, cancel)
		assert.Equal(t, stub.Result{Err: context.Canceled, Took: 10 * ms}, stub.Get(ctx, r, stub.URL))
	})
}

func TestOnlyARefusalThatAFallbackCoversIsInstant(t *testing.T) {
	for method, want := range map[string]time.Duration{http.MethodGet: 0, http.MethodPost: 300 * ms} {
		synctest.Test(t, func(t *testing.T) {
			host := stub.NewHost(ok)
			rt := resilienthttp.New(host, resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
				p.Retry.Disabled, p.Fallback.Respond = true, fallback.Fixed("text/plain", "none")
			}))
			call := func() stub.Result { return stub.Do(rt, stub.Request(t.Context(), method, stub.URL, "")) }
			failSlowly(host, 0, 300*ms, func() { call() }, func() bool { return host.Count() == 5 })
			assert.Equal(t, want, call().Took, method)
			require.Equal(t, 5, host.Count(), "the last call was refused")
		})
	}
}

func TestWaitForAYoungProbeEndsAfterASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		failSlowly(r.host, 3*s, 2*s, func() { r.get("/items") }, func() bool { return r.state() == open })
		time.Sleep(time.Minute)
		r.host.Play(stub.After(3*s, ok))
		go r.get("/items")
		time.Sleep(100 * ms)
		early := r.get("/items")
		assert.ErrorIs(t, early.Err, breaker.ErrOpen)
		assert.Equal(t, s, early.Took)
		time.Sleep(time.Minute)
	})
}

func TestNoCallIsDelayedWhileItIsClosed(t *testing.T) {
	for name, tc := range map[string]struct {
		trouble stub.Func
		gap     time.Duration
	}{
		"a blip":                             {stub.After(2*ms, unavailable), 4 * ms},
		"a hang that has failed no call yet": {stub.Hang(), 40 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig()
				r.host.Play(stub.After(2*ms, ok))
				r.offer(100, 5*ms, s)
				r.host.Play(tc.trouble)
				start := time.Now()
				r.offer(200, tc.gap, 20*s)
				for i, seen := range r.host.Seen()[100:] {
					require.Equal(t, time.Duration(i)*tc.gap, seen.At.Sub(start))
				}
				assert.Equal(t, 300, r.host.Count())
			})
		})
	}
}

func TestCallsThatHaveWaitedTooLongLeaveTheProbeToANewOne(t *testing.T) {
	for name, edit := range map[string]func(*breaker.Config){
		"automatic": func(c *breaker.Config) { c.MaxWait = time.Minute },
		"classic":   func(c *breaker.Config) { c.MaxWait, c.Failures = time.Minute, 5 },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(edit)
				r.host.Play(stub.Hang())
				time.AfterFunc(6*s, func() { r.host.Play(stub.After(500*ms, ok)) })
				assert.Zero(t, lost(r.offer(6000, 2301*time.Microsecond, 1700*ms)[5200:]), "from 6 s after the host is back")
			})
		})
	}
}

package breaker_test

import (
	"io"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// classic sets the numbers of a breaker whose cooldown is a second.
func classic(failures, probes int) func(*breaker.Config) {
	return func(c *breaker.Config) { c.Failures, c.Probes, c.Cooldown = failures, probes, s }
}

func patient(c *breaker.Config) { c.MaxWait = time.Minute }

// begin starts a call that gets the given reply, and does not wait for its end.
func (r rig) begin(reply stub.Func) {
	r.host.Play(reply)
	go r.get("/items")
	synctest.Wait()
}

// unread returns a body that will break once it is read.
func (r rig) unread(t *testing.T) io.Reader {
	r.host.Play(broken)
	resp, err := r.RoundTrip(stub.Request(t.Context(), "GET", stub.URL, ""))
	require.NoError(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	return resp.Body
}

func TestNumbersOutOfRangeAreNamed(t *testing.T) {
	tooMany := int64(math.MaxInt32) + 1
	assert.ErrorContains(t, breaker.Config{Window: s, Probes: 1, FailureRatio: -0.1}.Validate(), "Breaker.FailureRatio")
	assert.ErrorContains(t, breaker.Config{Window: s}.Validate(), "Breaker.Probes")
	assert.ErrorContains(t, breaker.Config{Window: s, Probes: int(tooMany)}.Validate(), "Breaker.Probes")
}

func TestProbeThatHasLostItsPlaceCountsForNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(classic(1, 1))
		r.play("f.")
		r.begin(stub.After(4*s, unavailable))
		r.play("...")
		r.begin(stub.After(2*s, ok))
		r.play("...")
		assert.Equal(t, closed, r.state())
	})
}

func TestSlowProbeKeepsItsPlaceWhileAnotherIsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(classic(1, 2))
		r.play("f.")
		r.begin(stub.After(4*s, ok))
		r.play("...s..")
		assert.Equal(t, closed, r.state())
	})
}

func TestLateSuccessLeavesTheCooldownAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(byRatio)
		r.begin(stub.After(402*s, ok))
		r.play("ffff.f")
		time.Sleep(400 * s)
		r.play("f")
		before := r.cooldown()
		r.play("..")
		assert.Equal(t, before-2*s, r.cooldown())
		r.play("..........f")
		assert.Greater(t, r.cooldown(), 7*s, "the outage still counts from its start")
	})
}

func TestFailuresOfCallsFromBeforeItClosedDoNotCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(classic(2, 1))
		body := r.unread(t)
		r.begin(stub.After(2*s, unavailable))
		r.play("ff.s..")
		_, err := io.ReadAll(body)
		require.Error(t, err)
		r.play("f")
		assert.Equal(t, closed, r.state())
	})
}

func TestProbeThatWasCountedByItsHeadersIsNotCountedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(classic(1, 2))
		r.play("f.b")
		assert.Equal(t, halfOpen, r.state())
	})
}

func TestBodyOfACallThatWasForcedThroughDoesNotCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(classic(1, 1))
		r.SetMode(breaker.ForcedClosed)
		body := r.unread(t)
		r.SetMode(breaker.Automatic)
		_, err := io.ReadAll(body)
		require.Error(t, err)
		assert.Equal(t, closed, r.state())
	})
}

func TestWaitingCallTakesThePlaceOfAProbeAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(classic(1, 2), patient)
		r.play("f.")
		r.begin(stub.After(s, stub.Status(429)))
		r.begin(stub.After(s, ok))
		r.host.Play(ok)
		assert.Equal(t, stub.Result{Status: 200, Took: s}, statusOf(r.get("/items")))
	})
}

func TestCallWaitsForAnOperatorUntilMaxWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(patient)
		r.SetMode(breaker.ForcedOpen)
		got := r.get("/items")
		assert.Equal(t, time.Minute, got.Took)
		var refusal *transport.RejectedError
		require.ErrorAs(t, got.Err, &refusal)
		assert.Zero(t, refusal.RetryAfter, "nobody knows when it will close")
	})
}

package bulkhead_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

const pollURL = stub.URL + "?wait=5m"

// within makes a call under a deadline.
func (r rig) within(deadline time.Duration, reply stub.Func) stub.Result {
	ctx, cancel := context.WithTimeout(r.t.Context(), deadline)
	defer cancel()
	return r.get(ctx, stub.URL, reply)
}

func ruleOf(t *testing.T, got stub.Result) transport.Rule {
	var refusal *transport.RejectedError
	require.ErrorAs(t, got.Err, &refusal)
	return refusal.Rule
}

func TestWhichWaiterGoesFirst(t *testing.T) {
	fixed := func(t *testing.T) rig { return newRig(t, sized(1, 10)) }
	proven := func(t *testing.T) rig { return limited(t, 1) }
	for name, tc := range map[string]struct {
		rig            func(*testing.T) rig
		deadline, want time.Duration // of the oldest waiter
	}{
		"the oldest under MaxConcurrent":          {fixed, 80 * ms, 50 * ms},
		"the oldest under a proven limit":         {proven, s, 50 * ms},
		"the newest once the oldest is half late": {proven, 80 * ms, 60 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := tc.rig(t)
				r.begin(1, stub.After(50*ms, stub.Status(500)))
				time.AfterFunc(ms, func() { r.begin(1, stub.After(10*ms, stub.Status(500))) })
				assert.Equal(t, tc.want, r.within(tc.deadline, ok).Took)
			})
		})
	}
}

func TestLateCallIsStillSentUnderAnAutomaticLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := limited(t, 1)
		r.begin(1, stub.After(80*ms, ok))
		assert.Equal(t, 200, r.within(90*ms, ok).Status)
	})
}

func TestSilenceShortensTheWaitOnlyUnderAnAutomaticLimit(t *testing.T) {
	short.Skip(t, "makes thousands of calls")
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.begin(97, stub.Hang())
		time.Sleep(time.Minute)
		r.begin(r.Stats().Slots-97+1, stub.Hang()) // the last is a probe
		got := r.within(time.Hour, ok)
		assert.ErrorIs(t, got.Err, bulkhead.ErrFull)
		assert.Equal(t, s, got.Took)

		r = newRig(t, sized(1, 10))
		r.begin(2, stub.After(time.Minute, ok))
		time.Sleep(40 * s)
		assert.Equal(t, 200, r.within(time.Hour, ok).Status)
	})
}

func TestLimitKeepsTheRoomThatABurstNeeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := bulkhead.New(stub.After(s, ok))
		rush(rt, 200, time.Minute)
		assert.GreaterOrEqual(t, rt.Stats().Slots, 200)
	})
}

func TestLongPollsAreOutsideAnAutomaticLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := limited(t, 1)
		go r.get(t.Context(), pollURL, stub.Hang())
		synctest.Wait()
		assert.Zero(t, r.within(s, ok).Took, "a poll holds up no call")
		r.begin(2, stub.Hang())
		assert.Zero(t, r.get(t.Context(), pollURL, ok).Took, "and no call holds up a poll")

		r = newRig(t)
		for range 8 {
			go r.get(t.Context(), pollURL, stub.Hang())
		}
		synctest.Wait()
		r.play(12, unavailable)
		assert.Equal(t, ceiling, r.Stats().Slots, "polls are no load that explains a 503")
	})
}

func TestLongPollsAreOutsideAnAdaptiveLimitUnderMaxConcurrent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := limited(t, 1, sized(10, 10), adaptive)
		r.begin(1, stub.After(50*ms, ok))
		assert.Zero(t, r.get(t.Context(), pollURL, ok).Took)
	})
}

func TestHowLongARequestThatWaitsHoldsAFixedSlot(t *testing.T) {
	for name, tc := range map[string]struct {
		url, contentType string
		want             time.Duration
	}{
		"a long poll, to the end of its body": {pollURL, "text/plain", 2 * time.Minute},
		"an RPC stream, for 5 s":              {stub.URL, "application/grpc", 5 * s},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rt := bulkhead.New(stub.NewHost(stub.After(time.Minute, stub.Stream(trickle)), ok), sized(1, 1))
				go stub.Do(rt, stub.Request(t.Context(), "POST", tc.url, "x", "Content-Type", tc.contentType))
				synctest.Wait()
				assert.Equal(t, tc.want, stub.Get(t.Context(), rt, stub.URL).Took)
			})
		})
	}
}

func TestRefusalNamesWhatSetTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := limited(t, 8, sized(0, 0))
		r.begin(8, stub.Hang())
		assert.Equal(t, transport.Rule{Name: transport.RuleShedding, Count: 8}, ruleOf(t, r.within(s, ok)))

		rt := resilienthttp.New(stub.Hang(), resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
			p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 5, 0
			p.Partition = func(*http.Request) string { return "tenant" }
		}))
		for range 4 {
			go stub.Get(t.Context(), rt, stub.URL)
			synctest.Wait()
		}
		assert.Equal(t, transport.Rule{Name: transport.RuleShare, Count: 4}, ruleOf(t, stub.Get(t.Context(), rt, stub.URL)))
	})
}

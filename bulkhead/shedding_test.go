package bulkhead_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

var unavailable = stub.Status(503)

// rig is a bulkhead whose host replies to each call as the test says.
type rig struct {
	*bulkhead.Transport
	t *testing.T
}

type replyKey struct{}

func newRig(t *testing.T, edits ...func(*bulkhead.Config)) rig {
	return rig{bulkhead.New(stub.Func(func(req *http.Request) (*http.Response, error) {
		return req.Context().Value(replyKey{}).(stub.Func)(req)
	}), edits...), t}
}

func (r rig) get(ctx context.Context, url string, reply stub.Func) stub.Result {
	return stub.Get(context.WithValue(ctx, replyKey{}, reply), r, url)
}

// play makes n calls, one after another.
func (r rig) play(n int, reply stub.Func) {
	for range n {
		r.get(r.t.Context(), stub.URL, reply)
	}
}

// begin starts n calls in order, and returns the function that cancels them.
func (r rig) begin(n int, reply stub.Func) (cancel func()) {
	ctx, stop := context.WithCancel(r.t.Context())
	for range n {
		go r.get(ctx, stub.URL, reply)
		synctest.Wait()
	}
	return func() { stop(); synctest.Wait() }
}

// shedAt has the host give n 503s, each with the given number of calls ahead.
func (r rig) shedAt(ahead, n int) {
	defer r.begin(ahead, stub.Hang())()
	r.play(n, unavailable)
}

// limited returns an idle rig whose limit 503s have proved.
func limited(t *testing.T, limit int, edits ...func(*bulkhead.Config)) rig {
	r := newRig(t, edits...)
	r.shedAt(limit, 12)
	require.Equal(t, limit, r.Stats().Slots)
	return r
}

func TestOnly503sWithAsManyCallsAheadProveALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		for range 4 {
			r.shedAt(4, 6)
			r.shedAt(8, 6)
		}
		assert.Equal(t, ceiling, r.Stats().Slots)
		r.shedAt(8, 6)
		assert.Equal(t, 8, r.Stats().Slots)
	})
}

func TestLimitThatWasGivenUpIsNotSetAgainAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := limited(t, 8)
		r.play(3, unavailable)
		r.shedAt(8, 12)
		assert.Equal(t, ceiling, r.Stats().Slots)
		time.Sleep(2 * s)
		r.shedAt(8, 1)
		assert.Equal(t, 8, r.Stats().Slots)
	})
}

func TestWhenAHigherLimitIsTried(t *testing.T) {
	for name, tc := range map[string]struct {
		inFlight, calls int
		reply           stub.Func
		want            int
	}{
		"after a round of answers at the limit": {7, 8, ok, 9},
		"not sooner":                            {7, 7, ok, 8},
		"not while there is room":               {6, 8, ok, 8},
		"not after timeouts":                    {7, 8, stub.Fail(context.DeadlineExceeded), 8},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := limited(t, 8)
				r.begin(tc.inFlight, stub.Hang())
				r.play(tc.calls, tc.reply)
				assert.Equal(t, tc.want, r.Stats().Slots)
			})
		})
	}
}

func TestFailedTrialDoublesTheWaitAndPassedTrialTheStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := limited(t, 8)
		r.begin(7, stub.Hang())
		r.play(8, ok)
		r.shedAt(1, 1)
		r.play(15, ok)
		assert.Equal(t, 8, r.Stats().Slots)
		r.play(1, ok)
		assert.Equal(t, 9, r.Stats().Slots, "after two rounds")
		r.begin(1, stub.Hang())
		r.play(9, ok)
		assert.Equal(t, 11, r.Stats().Slots, "after one round of the trial")
	})
}

func TestTrialsStopAtMaxConcurrent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := limited(t, 8, sized(10, 10), adaptive)
		r.begin(7, stub.Hang())
		r.play(8, ok)
		r.begin(1, stub.Hang())
		r.play(9, ok)
		assert.Equal(t, 10, r.Stats().Slots)
	})
}

func TestProvenLimitLastsOnlyWhileItIsNeeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := limited(t, 8)
		r.play(59, stub.After(s, ok))
		assert.Equal(t, 8, r.Stats().Slots)
		r.play(1, stub.After(s, ok))
		assert.Equal(t, ceiling, r.Stats().Slots, "after a minute with room to spare")

		r = limited(t, 8)
		r.begin(7, stub.Hang())
		r.play(1, stub.After(61*s, ok))
		assert.Equal(t, 9, r.Stats().Slots, "after a minute at the limit")
	})
}

func TestLimitFrom503sIsLiftedWhenItsCallsHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := limited(t, 8)
		r.begin(50, stub.Hang())
		time.Sleep(101 * ms)
		assert.Equal(t, bulkhead.Stats{Slots: ceiling, InFlight: 50}, r.Stats())
	})
}

func TestProvenLimitIsKeptWhileAnswersCome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := limited(t, 8)
		r.begin(50, stub.After(30*ms, ok))
		time.Sleep(99 * ms)
		before := r.Stats()
		time.Sleep(2 * ms)
		assert.Equal(t, before, r.Stats(), "a review admits nobody while answers come")
	})
}

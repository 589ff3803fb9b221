package bulkhead_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestHowManyCallsPileUpInAHang(t *testing.T) {
	short.Skip(t, "makes thousands of calls")
	for name, tc := range map[string]struct{ perSecond, calls, mostProbes int }{
		"all, while they are few": {5, 600, 0},
		"1,024 and the probes":    {20, 1024, 40},
		"those of the first 30 s": {100, 3000, 60},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host := stub.NewHost(stub.Hang())
				offer(bulkhead.New(host), tc.perSecond, 2*time.Minute, 10*time.Minute)
				assert.GreaterOrEqual(t, host.Peak(), tc.calls+tc.mostProbes/2)
				assert.LessOrEqual(t, host.Peak(), tc.calls+tc.mostProbes)
			})
		})
	}
}

// silenced returns a rig whose host has left 1,024 calls unanswered for 90 s, and has just had a probe.
func silenced(t *testing.T, edits ...func(*bulkhead.Config)) rig {
	r := newRig(t, edits...)
	r.begin(1024, stub.Hang())
	time.Sleep(90 * s)
	r.begin(1, stub.Hang())
	return r
}

func TestCallToASilentHostIsRefusedAfterASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := silenced(t).within(time.Hour, ok)
		assert.Equal(t, transport.Rule{Name: transport.RuleSilence, Count: 1024, Span: 90 * s}, ruleOf(t, got))
		assert.Equal(t, s, got.Took)
	})
}

func TestAnyResponseToAProbeEndsTheSilence(t *testing.T) {
	for _, status := range []int{http.StatusOK, http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		synctest.Test(t, func(t *testing.T) {
			r := silenced(t)
			time.Sleep(2500 * ms)
			for _, got := range stub.Together(100, func(int) stub.Result { return r.within(time.Hour, stub.After(100*ms, stub.Status(status))) }) {
				assert.Equal(t, status, got.Status, "the probe is due after 500 ms, and goes from the queue")
			}
		})
	}
}

func TestWhatIsNoSilence(t *testing.T) {
	for name, before := range map[string]func(rig){
		"an idle time before the calls": func(r rig) {
			r.play(1, ok)
			time.Sleep(time.Hour)
			r.begin(1100, stub.Hang())
		},
		"a wait that is usual for such calls": func(r rig) {
			r.play(1, stub.After(90*s, ok))
			r.begin(1100, stub.Hang())
			time.Sleep(80 * s)
		},
		"a hang beside answers": func(r rig) {
			r.begin(1100, stub.Hang())
			for range 4 {
				time.Sleep(20 * s)
				r.play(1, ok)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				before(r)
				r.begin(10, stub.Hang())
				assert.Zero(t, r.Stats().Queued)
			})
		})
	}
}

func TestSilenceDoesNotLowerMaxConcurrent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := silenced(t, sized(2000, 10))
		r.begin(10, stub.Hang())
		assert.Equal(t, bulkhead.Stats{Slots: 2000, InFlight: 1035}, r.Stats())
	})
}

package limiter_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

// mostIn returns the most requests in any span of that length.
func mostIn(seen []stub.Seen, span time.Duration) (most int) {
	first := 0
	for i, s := range seen {
		for s.At.Sub(seen[first].At) >= span {
			first++
		}
		most = max(most, i-first+1)
	}
	return most
}

func oneOf[T any](dice *rand.Rand, all ...T) T { return all[dice.IntN(len(all))] }

var seeds = flag.Uint64("seeds", 16, "how many cases each property test draws")

// drawn is a fleet whose replicas each have 1/N as their LocalShare.
type drawn struct {
	*rand.Rand
	replicas int
	cfg      limiter.Config
}

const drawnLength = 20 * time.Second

func forEachFleet(t *testing.T, test func(*testing.T, drawn)) {
	all := []uint64{2706, 3841, 4292} // these meet cases that few seeds do
	for seed := range short.Or(*seeds, min(*seeds, 2)) {
		all = append(all, seed)
	}
	for _, seed := range all {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				dice := rand.New(rand.NewPCG(seed, 0))
				replicas := 2 + dice.IntN(4)
				cfg := limiter.Config{MaxWait: oneOf(dice, 0, 300*ms, 3*time.Second), Fleet: limiter.Fleet{LocalShare: 1 / float64(replicas)}}
				if cfg.Rate, cfg.Burst = oneOf(dice, 0.0, 5, 20), oneOf(dice, 5, 60); cfg.Rate == 0 || dice.IntN(2) == 0 {
					short, medium, long := limiter.Window{Count: 20, Per: time.Second}, limiter.Window{Count: 60, Per: 6 * time.Second}, limiter.Window{Count: 200, Per: time.Hour}
					cfg.Windows = oneOf(dice, []limiter.Window{short}, []limiter.Window{medium}, []limiter.Window{long}, []limiter.Window{short, long})
				}
				t.Logf("%d replicas, %+v", replicas, cfg)
				test(t, drawn{dice, replicas, cfg})
			})
		})
	}
}

// outages switches a fault on and off at random for that long, with at least calm between them.
func outages(dice *rand.Rand, length, calm time.Duration, set func(fault func(context.Context) error)) {
	for end := time.Now().Add(length); time.Now().Before(end); set(nil) {
		time.Sleep(min(calm+time.Duration(dice.Int64N(int64(4*time.Second))), time.Until(end)))
		set(oneOf(dice, hangs, fails(syscall.ECONNREFUSED)))
		time.Sleep(min(oneOf(dice, 5*ms, 60*ms, 300*ms, 1500*ms, 7*time.Second), time.Until(end)))
	}
}

// assertWithin checks that seen keeps to an nth of each limit of cfg.
func assertWithin(t *testing.T, seen []stub.Seen, cfg limiter.Config, n int) {
	t.Helper()
	if cfg.Rate > 0 && len(seen) > 0 {
		assertWithinRate(t, seen, cfg.Rate/float64(n), cfg.Burst/n)
	}
	for _, w := range cfg.Windows {
		assert.LessOrEqual(t, mostIn(seen, w.Per), w.Count/n, w)
	}
}

func TestFleetUnderSteadyLoadStaysWithinEachLimit(t *testing.T) {
	forEachFleet(t, func(t *testing.T, d drawn) {
		s, host := &store{latency: ms}, stub.NewHost(stub.Status(200))
		var wg sync.WaitGroup
		for range d.replicas {
			rt, perSecond := limiter.New(host, func(c *limiter.Config) { *c = d.cfg }, shared(s)), oneOf(d.Rand, 7, 13, 40)
			wg.Go(func() { offer(rt, perSecond, drawnLength) })
		}
		// The calls outlast the outages, since a replica needs a call to report what it has sent.
		outages(d.Rand, drawnLength-2*time.Second, 3*time.Second, s.set)
		wg.Wait()
		require.Greater(t, host.Count(), 60)
		assertWithin(t, host.Seen(), d.cfg, 1)
	})
}

// Here each replica loses the store at times of its own, and goes from idle to a flood and back.
// No rule can keep to the limit then, so the test is of the bound that docs/fleet.md states.
func TestFleetExceedsALimitOnlyByTheSharesOfThoseCutOff(t *testing.T) {
	forEachFleet(t, func(t *testing.T, d drawn) {
		s, withTurn := &store{latency: ms + 2}, stub.NewHost(stub.Status(200))
		var wg sync.WaitGroup
		for range d.replicas {
			link, without := new(store), stub.NewHost(stub.Status(200))
			var cutOff atomic.Bool
			rt := limiter.New(stub.Func(func(req *http.Request) (*http.Response, error) {
				if cutOff.Load() {
					return without.RoundTrip(req)
				}
				return withTurn.RoundTrip(req)
			}), func(c *limiter.Config) { *c = d.cfg }, shared(storeFunc(func(ctx context.Context, b limiter.Booking) (turns []time.Duration, next time.Duration, err error) {
				defer func() { cutOff.Store(err != nil) }()
				if fault := link.failing(); fault != nil {
					time.Sleep(ms + 2) // so that no answer comes at the very moment of a request
					return nil, 0, fault(ctx)
				}
				return s.Book(ctx, b)
			})))
			faults, load := rand.New(rand.NewPCG(d.Uint64(), 0)), rand.New(rand.NewPCG(d.Uint64(), 0))
			wg.Go(func() { outages(faults, drawnLength, 0, link.set) })
			wg.Go(func() {
				for range 8 {
					offer(rt, oneOf(load, 1, 13, 100), time.Second)
					time.Sleep(oneOf(load, 0, 3*time.Second))
				}
				assertWithin(t, without.Seen(), d.cfg, d.replicas)
			})
		}
		wg.Wait()
		require.Positive(t, withTurn.Count())
		assertWithin(t, withTurn.Seen(), d.cfg, 1)
	})
}

// fleetOf returns n replicas that share 1,000 an hour.
func fleetOf(n int, host http.RoundTripper, s limiter.Store, edits ...func(*limiter.Config)) (replicas []http.RoundTripper) {
	for range n {
		replicas = append(replicas, limiter.New(host, append(edits, shared(s), windows(limiter.Window{Count: 1000, Per: time.Hour}))...))
	}
	return replicas
}

func TestOutageOpensOnlyWhatIsLeft(t *testing.T) {
	short.Skip(t, "makes thousands of calls")
	for name, tc := range map[string]struct {
		spent  []int
		outage time.Duration
	}{
		"even load, briefly":              {[]int{225, 225, 225, 225}, 300 * ms},
		"even load, for long":             {[]int{225, 225, 225, 225}, 40 * time.Second},
		"three that know nothing":         {[]int{900, 0, 0, 0}, 300 * ms},
		"three that know it as it was":    {[]int{1, 1, 1, 897}, 2 * time.Second},
		"three that have just been told":  {[]int{897, 1, 1, 1}, 40 * time.Second},
		"nothing was spent before it all": {[]int{0, 0, 0, 0}, 20 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, host := &store{latency: ms}, stub.NewHost(stub.Status(200))
				replicas := fleetOf(4, host, s, maxWait(0))
				for i, n := range tc.spent {
					require.Equal(t, n, work(replicas[i], 1, n))
				}
				s.set(hangs)
				time.AfterFunc(tc.outage, func() { s.set(nil) })
				stub.Together(4, func(i int) stub.Result { return offer(replicas[i], 25, tc.outage+8*time.Second)[0] })
				assert.LessOrEqual(t, host.Count(), 1000)
				assert.GreaterOrEqual(t, host.Count(), 990, "the rest is used once the store is back")
			})
		})
	}
}

func TestReplicasThatKnowNothingSpendTheirShares(t *testing.T) {
	short.Skip(t, "makes thousands of calls")
	for outage, want := range map[time.Duration]int{3 * time.Second: 1000 + 3*25, 40 * time.Second: 1000 + 3*250} {
		synctest.Test(t, func(t *testing.T) {
			s, host := new(store), stub.NewHost(stub.Status(200))
			replicas := fleetOf(4, host, s, maxWait(0))
			work(replicas[0], 1, 1000)
			s.set(fails(syscall.ECONNREFUSED))
			stub.Together(4, func(i int) stub.Result { return offer(replicas[i], 25, outage)[0] })
			assert.Equal(t, want, host.Count())
		})
	}
}

func TestCallBeyondTheShareWaitsOutAHiccup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{latency: ms}
		rt := fleetOf(1, stub.Status(200), s)[0]
		work(rt, 1, 300)
		s.set(hangs)
		time.AfterFunc(300*ms, func() { s.set(nil) })
		got := stub.Get(t.Context(), rt, stub.URL)
		assert.NoError(t, got.Err)
		assert.Less(t, got.Took, 1500*ms)
	})
}

func TestSpentShareDoesNotOutlastTheOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{fault: hangs}
		rt := fleetOf(1, stub.Status(200), s)[0]
		assert.Equal(t, 250, work(rt, 10, 300))
		s.set(nil)
		time.Sleep(time.Second)
		assert.Equal(t, 750, work(rt, 1, 1000))
	})
}

// In each row other replicas spend, and ours calls once after each of them, 100 ms apart. Some time
// later the store fails, and our replica is offered more than its quarter of the limit.
func TestShareGoesByWhatTheStoreLastSaid(t *testing.T) {
	for name, tc := range map[string]struct {
		limit        func(*limiter.Config)
		others       []int
		idle, outage time.Duration
		want         int
	}{
		"a quarter of what is left":               {windows(hourly(100)...), []int{59}, 0, time.Minute, 10},
		"less if the count is rising":             {windows(hourly(100)...), []int{50, 8}, 0, time.Minute, 6},
		"also if it rose a moment before":         {windows(hourly(100)...), []int{50, 8, 0}, 0, time.Minute, 5},
		"a full window is waited out":             {windows(per(8, 2*time.Second)...), []int{7}, 0, 3 * time.Second, 0},
		"a count older than the window is not":    {windows(per(8, 2*time.Second)...), []int{7}, time.Minute, 1500 * ms, 2},
		"a short window opens over its span":      {windows(per(40, 2*time.Second)...), nil, 0, time.Second, 5},
		"less than one request takes longer":      {windows(per(2, 10*time.Second)...), nil, 0, 35 * time.Second, 2},
		"a bucket opens at its rate":              {rate(8, 40), nil, 0, 2 * time.Second, 4},
		"the slowest limit to open sets the pace": {func(c *limiter.Config) { c.Rate, c.Burst, c.Windows = 0.001, 40, per(400, 2*time.Second) }, nil, 0, 15 * time.Second, 5},
		"a slow bucket opens over 30 s":           {rate(0.001, 40), nil, 0, 30 * time.Second, 10},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := new(store)
				ours, others := limiter.New(stub.Status(200), tc.limit, shared(s), maxWait(0)), limiter.New(stub.Status(200), tc.limit, shared(s))
				for _, n := range tc.others {
					work(others, 1, n)
					work(ours, 1, 1)
					time.Sleep(100 * ms)
				}
				time.Sleep(tc.idle)
				s.set(fails(syscall.ECONNREFUSED))
				assert.Equal(t, tc.want, count(offer(ours, 10, tc.outage), answered))
			})
		})
	}
}

func TestStoreCountsWhatWasSentWithoutItOnce(t *testing.T) {
	for name, limit := range map[string]func(*limiter.Config){"a window": windows(hourly(4000)...), "a rate": rate(100, 100)} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var bypassed stub.Events
				s, reported, refuseReport := new(store), 0, false
				rt := whole(stub.Status(200), &bypassed, limit, shared(storeFunc(func(ctx context.Context, b limiter.Booking) ([]time.Duration, time.Duration, error) {
					if b.Tallies[0].Unbooked > 0 && refuseReport {
						refuseReport = false
						return nil, 0, syscall.ECONNRESET
					}
					reported += b.Tallies[0].Unbooked // even while it fails, as a frozen store does when it wakes
					return s.Book(ctx, b)
				})))
				for _, refuseReport = range []bool{false, true} {
					s.set(fails(syscall.ECONNREFUSED))
					time.AfterFunc(250*ms, func() { s.set(nil) })
					assert.Zero(t, count(offer(rt, 10, 3*time.Second), func(r stub.Result) bool { return r.Took > 0 }), "a light load is not held back")
				}
				assert.Positive(t, reported)
				assert.Len(t, bypassed.Of(transport.KindFleetBypassed), reported)
			})
		})
	}
}

func TestNoRequestGoesWithoutTheStoreWhileAProbeIsDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events stub.Events
		s := &store{fault: fails(syscall.ECONNREFUSED)}
		time.AfterFunc(200*ms, func() { s.set(nil) })
		work(whole(stub.Status(200), &events, shared(s), rate(25, 25)), 1, 3) // 160 ms apart, with probes due at 100 and 300 ms
		assert.Len(t, events.Of(transport.KindFleetBypassed), 2)
	})
}

func TestTurnThatTheShareHoldsBackLapses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{latency: 20 * ms, fault: fails(syscall.ECONNREFUSED)}
		rt := limiter.New(stub.Status(200), shared(s), rate(4, 4))
		work(rt, 1, 1)
		time.Sleep(5 * time.Second)
		s.set(nil)
		work(rt, 2, 2) // one probes and gets a turn, while the other spends the share
		assert.EqualValues(t, 4, s.trips.Load(), "the failure, the probe, the report and a new turn")
	})
}

func TestSecondFailureGoesByWhatBothHaveShown(t *testing.T) {
	for name, tc := range map[string]struct{ before, between, want int }{
		"the store has filled up":                   {0, 80, 7},
		"the others have yet to report their parts": {79, 0, 5},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, host := new(store), stub.NewHost(stub.Status(200))
				ours, others := limiter.New(host, windows(hourly(100)...), shared(s), maxWait(0)), limiter.New(stub.Status(200), windows(hourly(100)...), shared(s))
				work(others, 1, tc.before)
				work(ours, 1, min(tc.before, 1))
				s.set(fails(syscall.ECONNREFUSED))
				offer(ours, 1, 3*time.Second)
				s.set(nil)
				work(others, 1, tc.between)
				time.Sleep(time.Second)
				work(ours, 1, 1)
				s.set(fails(syscall.ECONNREFUSED))
				offer(ours, 10, time.Minute)
				assert.Equal(t, tc.want+min(tc.before, 1), host.Count())
			})
		})
	}
}

func TestHiccupDoesNotEmptyASlowBucket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{fault: hangs}
		rt := limiter.New(stub.Status(200), shared(s), rate(0.001, 100))
		work(rt, 1, 1)
		s.set(nil)
		assert.Equal(t, 99, work(rt, 1, 200))
	})
}

func TestStoreThatCannotWriteDoesNotSeemToResume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events stub.Events
		offer(whole(stub.Status(200), &events, rate(100, 100), shared(storeFunc(func(_ context.Context, b limiter.Booking) (_ []time.Duration, _ time.Duration, err error) {
			if b.Count > 0 {
				err = syscall.EROFS
			}
			return nil, 0, err
		}))), 5, 5*time.Second)
		assert.Len(t, events.Of(transport.KindFleet), 1)
	})
}

func strict(c *limiter.Config) { c.Fleet.Strict = true }

func TestStrictProbeAsksForATurnHoweverMuchWasSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events stub.Events
		s, readOnly := new(store), false
		rt := whole(stub.Status(200), &events, windows(hourly(100)...), strict, shared(storeFunc(func(ctx context.Context, b limiter.Booking) ([]time.Duration, time.Duration, error) {
			if readOnly && b.Count > 0 {
				return nil, 0, syscall.EROFS
			}
			return s.Book(ctx, b)
		})))
		work(rt, 1, 50) // twice the local share
		readOnly = true
		offer(rt, 5, 5*time.Second)
		assert.Len(t, events.Of(transport.KindFleet), 1, "the store never seems to resume")
	})
}

func TestProbeWithNothingToReportIsOneRoundTrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{latency: 10 * ms, fault: fails(syscall.ECONNREFUSED)}
		rt := limiter.New(stub.Status(200), shared(s), rate(100, 100), strict)
		require.Zero(t, work(rt, 1, 1))
		s.set(nil)
		time.Sleep(time.Second)
		got := stub.Get(t.Context(), rt, stub.URL)
		require.NoError(t, got.Err)
		assert.Equal(t, s.latency, got.Took)
	})
}

func TestStoreThatLosesItsDataIsToldTheWindowsCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(store)
		rt := fleetOf(1, stub.Status(200), s)[0]
		work(rt, 1, 900)
		s.taken = nil
		assert.Equal(t, 100, work(rt, 1, 200))
	})
}

func TestOutageSpendsOfAWindowOnlyWhatWasSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, host := &store{fault: fails(syscall.ECONNREFUSED)}, stub.NewHost(stub.Status(200))
		rt := fleetOf(1, host, s, rate(100, 100))[0]
		time.AfterFunc(5*time.Second, func() { s.set(nil) })
		offer(rt, 2, 10*time.Second)
		work(rt, 1, 1000)
		assert.Equal(t, 1000, host.Count())
	})
}

// When the store is back, a replica has it count the bucket as empty. That is no sign of busy peers.
func TestSecondOutageDoesNotTakeOurOwnReportForOthersLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(store)
		rt := limiter.New(stub.Status(200), shared(s), rate(10, 100), maxWait(0))
		work(rt, 1, 1)
		s.set(fails(syscall.ECONNREFUSED))
		offer(rt, 1, 10*time.Second)
		s.set(nil)
		offer(rt, 1, 5*time.Second)
		s.set(fails(syscall.ECONNREFUSED))
		assert.Equal(t, 10, count(offer(rt, 1, 10*time.Second), answered))
	})
}

func TestReportThatFailsAfterALongOutageRunsUpNoDebt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, failed := &store{fault: fails(syscall.ECONNREFUSED)}, false
		rt := limiter.New(stub.Status(200), rate(40, 40), maxWait(0), shared(storeFunc(func(ctx context.Context, b limiter.Booking) ([]time.Duration, time.Duration, error) {
			if b.Count == 0 && s.failing() == nil && !failed { // the report, after the probe
				failed = true
				return nil, 0, syscall.ECONNRESET
			}
			return s.Book(ctx, b)
		})))
		offer(rt, 5, 2*time.Minute)
		s.set(nil)
		offer(rt, 5, 3*time.Second)
		require.True(t, failed)
		assert.Equal(t, 50, count(offer(rt, 5, 10*time.Second), answered))
	})
}

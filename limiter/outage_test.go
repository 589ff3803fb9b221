package limiter_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
)

// ledger is a store in virtual time that keeps windows and tallies too.
type ledger struct {
	store
	taken map[time.Duration][]time.Time // by Per, in order
}

func (l *ledger) Book(ctx context.Context, b limiter.Booking) (turns []time.Duration, next time.Duration, err error) {
	time.Sleep(ms)
	l.mu.Lock()
	if fault := l.fault; fault != nil {
		l.mu.Unlock()
		return nil, 0, fault(ctx)
	}
	defer l.mu.Unlock()
	if l.taken == nil {
		l.taken = map[time.Duration][]time.Time{}
	}
	now, full, interval := time.Now(), max(time.Until(l.full), 0), time.Duration(0)
	if b.Rate > 0 {
		interval = time.Duration(float64(time.Second) / b.Rate)
		full = max(full, time.Duration(b.Tallies[0].AtLeast)*interval) + time.Duration(b.Tallies[0].Unbooked)*interval
	}
	tallies := b.Tallies[len(b.Tallies)-len(b.Windows):]
	for _, t := range tallies {
		live := slices.DeleteFunc(l.taken[t.Per], func(at time.Time) bool { return now.Sub(at) >= t.Per })
		l.taken[t.Per] = append(live, slices.Repeat([]time.Time{now}, max(t.AtLeast-len(live), 0)+t.Unbooked)...)
		slices.SortFunc(l.taken[t.Per], time.Time.Compare)
	}
	for {
		next = max(next, full-time.Duration(b.Burst-1)*interval)
		for _, w := range b.Windows {
			if taken := l.taken[w.Per]; len(taken) >= w.Count {
				next = max(next, taken[len(taken)-w.Count].Add(w.Per).Sub(now))
			}
		}
		if len(turns) == b.Count || next > b.Within || len(turns) > 0 && next > turns[0]+50*ms {
			break
		}
		if turns = append(turns, next); b.Rate > 0 {
			full = max(full, next) + interval
		}
		for _, w := range b.Windows {
			l.taken[w.Per] = append(l.taken[w.Per], now.Add(next))
		}
	}
	if l.full = now.Add(full); b.Rate > 0 {
		b.Tallies[0].Filled, b.Tallies[0].Used = true, int(math.Ceil(float64(full)/float64(interval)))
	}
	for i, t := range tallies {
		if taken := l.taken[t.Per]; len(taken) > 0 {
			tallies[i].Used, tallies[i].Reset = len(taken), taken[0].Add(t.Per).Sub(now)
		}
		tallies[i].Filled = true
	}
	return turns, next, nil
}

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

func TestFleetStaysWithinEachLimitWheneverTheStoreFails(t *testing.T) {
	const length = 20 * time.Second
	for seed := range uint64(24) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dice, s, host := rand.New(rand.NewPCG(seed, 0)), new(ledger), stub.NewHost(stub.Status(200))
				replicas := 2 + dice.IntN(4)
				cfg := limiter.Config{MaxWait: oneOf(dice, 0, 300*ms, 3*time.Second), Fleet: limiter.Fleet{Store: s, LocalShare: 1 / float64(replicas)}}
				if cfg.Rate, cfg.Burst = oneOf(dice, 0.0, 5, 20), oneOf(dice, 5, 60); cfg.Rate == 0 || dice.IntN(2) == 0 {
					short, medium, long := limiter.Window{Count: 20, Per: time.Second}, limiter.Window{Count: 60, Per: 6 * time.Second}, limiter.Window{Count: 200, Per: time.Hour}
					cfg.Windows = oneOf(dice, []limiter.Window{short}, []limiter.Window{medium}, []limiter.Window{long}, []limiter.Window{short, long})
				}
				var wg sync.WaitGroup
				for range replicas {
					rt, perSecond := limiter.New(host, func(c *limiter.Config) { *c = cfg }), oneOf(dice, 7, 13, 40)
					wg.Go(func() { offer(rt, perSecond, length) })
				}
				// The calls outlast the outages, since a replica needs a call to report what it has sent.
				for end := time.Now().Add(length - 2*time.Second); time.Now().Before(end); s.set(nil) {
					time.Sleep(min(time.Duration(dice.Int64N(int64(6*time.Second))), time.Until(end)))
					s.set(oneOf(dice, hangs, fails(syscall.ECONNREFUSED)))
					time.Sleep(min(oneOf(dice, 5*ms, 60*ms, 300*ms, 1500*ms, 7*time.Second), time.Until(end)))
				}
				wg.Wait()

				// A turn may be used 50 ms late, and a replica's first request in an outage does not wait.
				seen := host.Seen()
				t.Logf("%d replicas, %+v", replicas, cfg)
				require.Greater(t, len(seen), 60)
				if cfg.Rate > 0 {
					assertWithinRate(t, seen, cfg.Rate, cfg.Burst+int(cfg.Rate/20)+replicas)
				}
				for _, w := range cfg.Windows {
					over := replicas
					if cfg.MaxWait > w.Per {
						// A queue can take a whole window in one booking just as the store
						// fails. The other replicas cannot know, and spend their shares.
						over = w.Count - w.Count/replicas
					}
					assert.LessOrEqual(t, mostIn(seen, w.Per-50*ms), w.Count+over)
				}
			})
		})
	}
}

// fleetOf returns n replicas that share 1,000 an hour.
func fleetOf(n int, host http.RoundTripper, s limiter.Store, edits ...func(*limiter.Config)) (replicas []http.RoundTripper) {
	for range n {
		replicas = append(replicas, limiter.New(host, append(edits, shared(s), windows(limiter.Window{Count: 1000, Per: time.Hour}))...))
	}
	return replicas
}

func TestOutageOpensOnlyWhatIsLeft(t *testing.T) {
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
				s, host := new(ledger), stub.NewHost(stub.Status(200))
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

func TestCallBeyondTheShareWaitsOutAHiccup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(ledger)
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
		s := &ledger{store: store{fault: hangs}}
		rt := fleetOf(1, stub.Status(200), s)[0]
		assert.Equal(t, 250, work(rt, 10, 300))
		s.set(nil)
		time.Sleep(time.Second)
		assert.InDelta(t, 750, work(rt, 1, 1000), 1)
	})
}

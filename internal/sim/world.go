package sim

import (
	"context"
	"hash/fnv"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const (
	ms      = time.Millisecond
	second  = time.Second
	forever = 1000 * time.Hour

	onset    = 15 * second // faults start after this much health
	patience = 10 * second // a caller's usual deadline
	api      = "http://api.test"
)

// A world is one run of a scenario. Its times count from the start of the run.
type world struct {
	Setting
	run    int
	start  time.Time
	client http.RoundTripper
	host   func(*request) reply // runs under mu

	mu       sync.Mutex
	attempts map[string]int // by URL
	calls    records        // as the callers saw them
	requests records        // as the host saw them
}

// simulate calls play with a new world in a bubble of virtual time.
func simulate(t *testing.T, c Contender, set Setting, run int, play func(*world)) {
	synctest.Test(t, func(*testing.T) {
		w := &world{Setting: set, run: run, start: time.Now(), attempts: map[string]int{}}
		w.client = c(w)
		play(w)
		time.Sleep(time.Hour) // what a contender left sleeping must end inside the bubble
	})
}

func (w *world) now() time.Duration { return time.Since(w.start) }

// dice returns random numbers that depend on the run and the key alone.
func (w *world) dice(key string) *rand.Rand {
	seed := fnv.New64a()
	seed.Write([]byte(key))
	return rand.New(rand.NewPCG(uint64(w.run), seed.Sum64()))
}

// slow scales a time by the setting's slowness.
func (w *world) slow(d time.Duration) time.Duration { return scale(d, w.Slowness) }

// many scales a count by the setting's load.
func (w *world) many(n float64) int { return max(1, int(math.Round(n*w.Load))) }

func scale(d time.Duration, by float64) time.Duration { return time.Duration(float64(d) * by) }

// item is the URL of the i-th call, unless a scenario needs another.
func item(i int) string { return api + "/items/" + strconv.Itoa(i) }

// A caller makes the i-th call of a series.
type caller func(i int)

// get returns a caller that fetches url(i).
func (w *world) get(url func(int) string, deadline time.Duration) caller {
	return func(i int) { w.call(http.MethodGet, url(i), deadline) }
}

// call makes one call and records it. It counts as answered if a 200 is read to its end.
func (w *world) call(method, url string, deadline time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), deadline)
	defer cancel()
	var body io.Reader
	if method == http.MethodPost {
		body = strings.NewReader(payload)
	}
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err) // the scenario is miswritten
	}

	r := record{method: method, url: url, start: w.now()}
	if resp, err := w.client.RoundTrip(req); err == nil {
		if _, err := io.Copy(io.Discard, resp.Body); err == nil {
			r.status = resp.StatusCode
		}
		resp.Body.Close()
	}
	r.end = w.now()

	w.mu.Lock()
	defer w.mu.Unlock()
	w.calls = append(w.calls, r)
}

// poisson starts calls at random until the given time, whatever the answers,
// and waits for them. The rate, in calls a second, is scaled by the load.
func (w *world) poisson(rate float64, until time.Duration, call caller) {
	dice := w.dice("arrivals")
	var wg sync.WaitGroup
	defer wg.Wait()
	for i := 0; ; i++ {
		time.Sleep(scale(second, dice.ExpFloat64()/(rate*w.Load)))
		if w.now() >= until {
			return
		}
		wg.Go(func() { call(i) })
	}
}

// workList has each worker take the next of n calls as soon as its last one ends.
func workList(workers, n int, call caller) {
	var taken atomic.Int64
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for i := int(taken.Add(1)); i <= n; i = int(taken.Add(1)) {
				call(i - 1)
			}
		})
	}
	wg.Wait()
}

package patience_test

import (
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

var batches = flag.Uint64("batches", 60, "how many random batches to run")

// batch is a list of items, the workers who take them, and what befalls their host.
type batch struct {
	items, workers int
	latency        time.Duration
	method         string
	bad            map[int]bool // these get a plain 500
	spells         []spell
	quota          *quota // nil for none
}

// spell is an outage. It begins with a request, so that it falls within the batch however fast that is.
type spell struct {
	fault    string
	fromItem int
	lasts    time.Duration
}

func drawBatch(seed uint64) batch {
	r := rand.New(rand.NewPCG(seed, 0))
	between := func(least, most float64) float64 { return least * math.Pow(most/least, r.Float64()) }
	seconds := func(least, most float64) time.Duration {
		return time.Duration(between(least, most) * float64(time.Second))
	}
	b := batch{items: 100 + r.IntN(300), workers: int(between(1, 65)), latency: seconds(0.002, 2), bad: map[int]bool{}}
	b.method = []string{http.MethodGet, http.MethodGet, http.MethodPost}[r.IntN(3)]
	for range r.IntN(4) {
		for i, run := r.IntN(b.items), int(between(1, 12)); run > 0; run-- {
			b.bad[i+run] = true
		}
	}
	faults := []string{"503", "502", "refused", "reset", "hang"}
	if b.method == http.MethodPost { // a write that hangs is given 15 minutes, key or no key
		faults = faults[:4]
	}
	// An item that three outages catch as they begin cannot be told from one that fails while others succeed.
	for range 1 + r.IntN(2) {
		b.spells = append(b.spells, spell{faults[r.IntN(len(faults))], r.IntN(b.items), seconds(0.05, 100)})
	}
	if r.IntN(2) == 0 {
		b.quota = &quota{per: seconds(1, 30), states: []string{"", "Retry-After"}[r.IntN(2)]}
		b.quota.count = int(b.quota.per.Seconds() * between(3, 50))
	}
	return b
}

// batchHost is the host of a batch.
type batchHost struct {
	batch
	mu    sync.Mutex
	fault string
	back  time.Time
	begun map[spell]bool
	met   map[string]int
	log   map[int][]string // what each item got
	start time.Time
}

func (h *batchHost) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		req.Body.Close()
	}
	return h.decide(itemOf(req))(req)
}

func (h *batchHost) decide(i int) stub.Func {
	h.mu.Lock()
	defer h.mu.Unlock()
	note := func(what string, do stub.Func) stub.Func {
		h.met[what]++
		h.log[i] = append(h.log[i], fmt.Sprint(what, " at ", time.Since(h.start).Round(ms)))
		return do
	}
	for _, s := range h.spells {
		if i >= s.fromItem && !h.begun[s] && !time.Now().Before(h.back) {
			h.begun[s], h.fault, h.back = true, s.fault, time.Now().Add(s.lasts)
		}
	}
	switch down := time.Now().Before(h.back); {
	case down && h.fault == "hang":
		return note(h.fault, stub.Hang())
	case down:
		return note(h.fault, outages[h.fault])
	}
	if h.quota != nil {
		if header, allowed := h.quota.take(); !allowed {
			return note("429", answer(http.StatusTooManyRequests, header...))
		}
	}
	if h.bad[i] {
		return note("500", stub.After(h.latency, stub.Status(http.StatusInternalServerError)))
	}
	return note("200", stub.After(h.latency, stub.Status(http.StatusOK)))
}

// With Patience and no other setting, a batch loses no sound item that is safe to resend.
func TestABatchLosesNoSoundItem(t *testing.T) {
	met := map[string]int{}
	for seed := range short.Or(*batches, *batches/6) {
		synctest.Test(t, func(*testing.T) {
			host := &batchHost{batch: drawBatch(seed), begun: map[spell]bool{}, met: met, log: map[int][]string{}, start: time.Now()}
			rt := patient(host, func(p *policy) { p.Patience = time.Hour })
			results := work(host.workers, host.items, func(i int) stub.Result {
				if host.method == http.MethodGet {
					return stub.Get(context.Background(), rt, item(i))
				}
				return stub.Do(rt, stub.Request(context.Background(), host.method, item(i), "order", "Idempotency-Key", item(i)))
			})
			for i, r := range results {
				if !host.bad[i] && r.Status != http.StatusOK {
					t.Errorf("batch %d lost item %d to %d %v, after %q\n%+v", seed, i, r.Status, r.Err, host.log[i], host.batch)
					break
				}
			}
		})
	}
	if testing.Short() { // so few batches need not meet every fault
		return
	}
	for _, what := range []string{"503", "502", "refused", "reset", "hang", "429", "500"} {
		assert.Greater(t, met[what], 50, "requests that met %s", what)
	}
}

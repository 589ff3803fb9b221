package patience_test

import (
	"context"
	"net/http"
	"path"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// work has so many workers take the items from 0 to n in turn.
func work(workers, n int, call func(i int) stub.Result) []stub.Result {
	var taken atomic.Int32
	results := make([]stub.Result, n)
	stub.Together(workers, func(int) (_ stub.Result) {
		for i := int(taken.Add(1)) - 1; i < n; i = int(taken.Add(1)) - 1 {
			results[i] = call(i)
		}
		return
	})
	return results
}

func itemOf(req *http.Request) int {
	i, _ := strconv.Atoi(path.Base(req.URL.Path))
	return i
}

// catalog is a host at which the bad items always fail.
type catalog struct {
	bad      func(i int) bool
	fault    stub.Func
	requests [3000]atomic.Int32 // by item
}

func (c *catalog) RoundTrip(req *http.Request) (*http.Response, error) {
	i := itemOf(req)
	if c.requests[i].Add(1); c.bad(i) {
		return c.fault(req)
	}
	return ok(req)
}

// fetch gets every item. It checks that only the bad ones are lost, and that these have at most their usual attempts.
func (c *catalog) fetch(t *testing.T, workers int, edits ...edit) (took time.Duration) {
	rt, start := patient(c, edits...), time.Now()
	var wrong, mostRequests int
	for i, r := range work(workers, len(c.requests), func(i int) stub.Result { return stub.Get(context.Background(), rt, item(i)) }) {
		if mostRequests = max(mostRequests, int(c.requests[i].Load())); c.bad(i) == (r.Status == http.StatusOK) {
			wrong++
		}
	}
	assert.Zero(t, wrong, "sound items lost")
	assert.Equal(t, 3, mostRequests, "the most requests for one item")
	return time.Since(start)
}

func TestAPlain500HasOnlyItsUsualAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(answer(http.StatusInternalServerError))
		r := stub.Get(t.Context(), patient(host), stub.URL)
		assert.Equal(t, http.StatusInternalServerError, r.Status)
		assert.Equal(t, 3, host.Count())
		assert.Less(t, r.Took, time.Second)
	})
}

func TestAnItemThatFailsWhileOthersSucceedHasOnlyItsUsualAttempts(t *testing.T) {
	faults := map[string]stub.Func{"503": unavailable, "502": outages["502"], "reset": outages["reset"]}
	eachCase(t, short.Rows(faults, "503"), func(t *testing.T, fault stub.Func) {
		host := &catalog{bad: func(i int) bool { return i%100 == 50 && i < 2000 }, fault: fault}
		assert.Less(t, host.fetch(t, 8), 6*time.Second)
	})
}

func TestARunOfBadItemsDoesNotStallABatch(t *testing.T) {
	crews := map[string]int{"1 worker": 1, "8 workers": 8, "64 workers": 64}
	eachCase(t, short.Rows(crews, "8 workers"), func(t *testing.T, workers int) {
		host := &catalog{bad: func(i int) bool { return i >= 500 && i < 600 }, fault: answer(http.StatusInternalServerError)}
		// Once the run has opened the breaker, each attempt at a bad item waits up to a second to be a probe.
		assert.Less(t, host.fetch(t, workers), 100*3*time.Second+time.Minute)
	})
}

func TestARunOfBadItemsDoesNotUseUpThePatienceOfSoundOnes(t *testing.T) {
	runs := map[string]int{"100 items": 100, "130 items": 130, "250 items": 250, "500 items": 500}
	eachCase(t, short.Rows(runs, "250 items"), func(t *testing.T, run int) {
		host := &catalog{bad: func(i int) bool { return i >= 500 && i < 500+run }, fault: answer(http.StatusInternalServerError)}
		host.fetch(t, 64, func(p *policy) { p.Patience = 30 * time.Second })
	})
}

// A run that is as long as the workers are many looks just like an outage, unless it gets plain 500s.
func TestAShortRunOf503sDoesNotStallABatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := &catalog{bad: func(i int) bool { return i >= 500 && i < 507 }, fault: unavailable}
		assert.Less(t, host.fetch(t, 8), 6*time.Second)
	})
}

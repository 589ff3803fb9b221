package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/fallback"
)

// The traffic, which is the same for both clients.
const (
	callsPerSecond = 100
	pages          = 20
	longestWait    = 500 * time.Millisecond
)

type outcome int

const (
	fresh outcome = iota
	stale
	failed
)

// tally is what the callers of one client got in one phase.
type tally struct {
	outcomes [failed + 1]int
	waits    []time.Duration // sorted
}

func (t tally) percentile(p int) time.Duration { return t.waits[(len(t.waits)-1)*p/100] }

// caller stands for the users of one client.
type caller struct {
	name   string
	client *http.Client
	url    string
}

// callFor starts calls at a steady rate, whatever their answers, and waits for them all.
func (c *caller) callFor(ctx context.Context, length time.Duration) (got tally) {
	const gap = time.Second / callsPerSecond
	var mu sync.Mutex
	var wg sync.WaitGroup
	ticker := time.NewTicker(gap)
	defer ticker.Stop()
	for i := 0; i < int(length/gap) && ctx.Err() == nil; i++ {
		<-ticker.C
		wg.Go(func() {
			start := time.Now()
			result := c.call(ctx, i%pages)
			wait := time.Since(start)

			mu.Lock()
			defer mu.Unlock()
			got.outcomes[result]++
			got.waits = append(got.waits, wait)
		})
	}
	wg.Wait()
	slices.Sort(got.waits)
	return got
}

func (c *caller) call(ctx context.Context, page int) outcome {
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("%s/products/%d", c.url, page), nil)
	if err != nil {
		return failed
	}
	req.Header.Set("User-Agent", c.name)

	resp, err := c.client.Do(req)
	if err != nil {
		return failed
	}
	defer resp.Body.Close()
	switch _, err := io.Copy(io.Discard, resp.Body); {
	case err != nil, resp.StatusCode != http.StatusOK:
		return failed
	case fallback.IsStale(resp):
		return stale
	}
	return fresh
}

package sim

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const payload = `{"id":1,"name":"an item"}`

// A request is one attempt as it reaches the host.
type request struct {
	*world
	url string
	at  time.Duration
	// luck is seeded by the run, the URL and the attempt's number, so every
	// contender meets the same host, in whatever order its goroutines run.
	luck *rand.Rand
}

// A reply is what the host answers, and how long it takes to.
type reply struct {
	status int
	after  time.Duration
	header http.Header
}

// answer replies after about d, give or take a quarter.
func (r *request) answer(status int, d time.Duration) reply {
	return reply{status, scale(r.slow(d), 0.75+r.luck.Float64()/2), http.Header{}}
}

func (r *request) ok() reply             { return r.answer(http.StatusOK, 20*ms) }
func (r *request) fail(status int) reply { return r.answer(status, 5*ms) }
func (r *request) chance(p float64) bool { return r.luck.Float64() < p }

// failIf fails with status if broken, and otherwise answers as a healthy host.
func (r *request) failIf(broken bool, status int) reply {
	if broken {
		return r.fail(status)
	}
	return r.ok()
}

// hangIf never answers if hung, and otherwise answers as a healthy host.
func (r *request) hangIf(hung bool) reply {
	if hung {
		return reply{after: forever}
	}
	return r.ok()
}

// down is a host that answers 503 between two times.
func down(from, to time.Duration) func(*request) reply {
	return func(r *request) reply {
		return r.failIf(from <= r.at && r.at < to, http.StatusServiceUnavailable)
	}
}

// pool is a host whose workers serve one queue in order, and finish a job even
// if its caller has left. A job takes 20 ms before the onset and slow after it.
func pool(workers int, slow time.Duration) func(*request) reply {
	freeAt := make([]time.Duration, workers)
	return func(r *request) reply {
		worker := slices.Index(freeAt, slices.Min(freeAt))
		begin := max(freeAt[worker], r.at)
		job := r.ok()
		if begin >= onset {
			job = r.answer(http.StatusOK, slow)
		}
		freeAt[worker] = begin + job.after
		job.after = freeAt[worker] - r.at
		return job
	}
}

// quota is a host that admits limit requests in each second, and says so.
func quota(limit int) func(*request) reply {
	var window time.Duration
	var used int
	return func(r *request) reply {
		if current := r.at.Truncate(second); current != window {
			window, used = current, 0
		}
		used++
		rep := r.failIf(used > limit, http.StatusTooManyRequests)
		rep.header.Set("RateLimit-Policy", fmt.Sprintf(`"default";q=%d;w=1`, limit))
		rep.header.Set("RateLimit", fmt.Sprintf(`"default";r=%d;t=1`, max(0, limit-used)))
		if used > limit {
			rep.header.Set("Retry-After", "1")
		}
		return rep
	}
}

// RoundTrip is the simulated network: it hands req to the scenario's host.
func (w *world) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		req.Body.Close()
	}
	ctx := req.Context()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	rep := w.receive(req.Method, req.URL.String())
	timer := time.NewTimer(rep.after)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-timer.C:
	}
	return &http.Response{
		StatusCode: rep.status, ProtoMajor: 1, ProtoMinor: 1, Header: rep.header, Request: req,
		ContentLength: int64(len(payload)), Body: io.NopCloser(strings.NewReader(payload)),
	}, nil
}

func (w *world) receive(method, url string) reply {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.attempts[url]++
	r := &request{w, url, w.now(), w.dice(strconv.Itoa(w.attempts[url]) + url)}
	rep := w.host(r)
	w.requests = append(w.requests, record{method, url, r.at, r.at + rep.after, rep.status})
	return rep
}

package stub

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/transport"
)

// URL is where requests go when it does not matter.
const URL = "https://api.test/items"

// Request builds a request. Its header is given as pairs of name and value. Any
// content is a body that can be replayed.
func Request(ctx context.Context, method, url, content string, header ...string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(content))
	if err != nil {
		panic(err)
	}
	req.Header = Header(header...)
	return req
}

// Result is what a caller got, with the body read and closed.
type Result struct {
	Resp    *http.Response // nil if RoundTrip failed
	Status  int
	Content string
	Err     error // of RoundTrip, or of reading the body
	Took    time.Duration
}

// Do sends req through rt.
func Do(rt http.RoundTripper, req *http.Request) Result {
	start := time.Now()
	resp, err := rt.RoundTrip(req)
	if err != nil {
		return Result{Err: err, Took: time.Since(start)}
	}
	defer resp.Body.Close()
	content, err := io.ReadAll(resp.Body)
	return Result{Resp: resp, Status: resp.StatusCode, Content: string(content), Err: err, Took: time.Since(start)}
}

// Get sends a GET for url through rt.
func Get(ctx context.Context, rt http.RoundTripper, url string, header ...string) Result {
	return Do(rt, Request(ctx, http.MethodGet, url, "", header...))
}

// GetWithin is Get under a deadline.
func GetWithin(d time.Duration, rt http.RoundTripper, url string) Result {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	return Get(ctx, rt, url)
}

// Together makes n calls at once, and returns their results in order.
func Together(n int, call func(i int) Result) []Result {
	results := make([]Result, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { results[i] = call(i) })
	}
	wg.Wait()
	return results
}

// Paced makes n calls, one every gap, and returns their results in order. Each goroutine
// starts only when its call is due, since thousands at once are costly under the race detector.
func Paced(n int, gap time.Duration, call func(i int) Result) []Result {
	results := make([]Result, n)
	var wg sync.WaitGroup
	start := time.Now()
	for i := range n {
		time.Sleep(time.Until(start.Add(time.Duration(i) * gap)))
		wg.Go(func() { results[i] = call(i) })
	}
	wg.Wait()
	return results
}

// Events is an observer that keeps what it is told.
type Events struct {
	mu  sync.Mutex
	all []transport.Event
}

// Observe keeps e.
func (ev *Events) Observe(e transport.Event) {
	ev.mu.Lock()
	defer ev.mu.Unlock()
	ev.all = append(ev.all, e)
}

// Of returns the events of one kind, or all of them if kind is empty.
func (ev *Events) Of(kind transport.Kind) (events []transport.Event) {
	ev.mu.Lock()
	defer ev.mu.Unlock()
	for _, e := range ev.all {
		if kind == "" || e.Kind == kind {
			events = append(events, e)
		}
	}
	return events
}

// Reasons returns the reasons of the events of one kind.
func (ev *Events) Reasons(kind transport.Kind) (reasons []transport.Reason) {
	for _, e := range ev.Of(kind) {
		reasons = append(reasons, e.Reason)
	}
	return reasons
}

package property_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestPromisesHoldWhateverTheSchedule(t *testing.T) {
	checkEachModeInMemory(t, func(t *rapid.T, mode resilienthttp.Option) {
		p := drawPlan(t)
		t.Logf("plan: %+v", p)
		rapid.SyncTest(t, func(t *rapid.T) {
			r := newRun(t, p, mode)
			r.warmUp()
			r.play()
			time.Sleep(time.Minute)
			r.checkRecovery()
			for _, body := range r.abandoned {
				body.Close()
			}
			synctest.Wait() // a body that was read ahead may be closed on another goroutine
			r.checkDeliveries()
			r.checkLimits()
			for _, b := range r.bodies {
				assert.EqualValues(t, 1, b.closes.Load(), "times that %s was closed", b.name)
			}
		})
	})
}

// run is a plan being played. The world's lock guards its last two fields.
type run struct {
	*world
	t       *rapid.T
	rt      *resilienthttp.Transport
	playing atomic.Bool
	hooks   atomic.Int32

	settled   map[string]int // the latest version whose write has returned, by URL
	abandoned []io.Closer
}

func newRun(t *rapid.T, p plan, mode resilienthttp.Option) *run {
	r := &run{world: newWorld(p), t: t, settled: map[string]int{}}
	r.rt = resilienthttp.New(r.world, mode, resilienthttp.WithDefault(p.Limits.apply), resilienthttp.WithDefault(r.addHooks),
		resilienthttp.WithObserver(transport.ObserverFunc(func(transport.Event) { r.hook() })))
	return r
}

func (r *run) addHooks(p *resilienthttp.Policy) {
	p.Classify = func(resp *http.Response, err error) transport.Class { r.hook(); return transport.Classify(resp, err) }
	p.Fallback.Key = func(*http.Request) string { r.hook(); return "" }
	if respond := p.Fallback.Respond; respond != nil {
		p.Fallback.Respond = func(req *http.Request, c fallback.Cause) *http.Response { r.hook(); return respond(req, c) }
	}
}

// hook stands for the user's code, which may panic.
func (r *run) hook() {
	if r.playing.Load() && slices.Contains(r.plan.Panics, int(r.hooks.Add(1))) {
		panic(errPlanned)
	}
}

// warmUp teaches the client the first host's latency, and earns it some hedges.
func (r *run) warmUp() {
	for range 100 {
		stub.Get(context.Background(), r.rt, "https://"+hosts[0]+"/warm")
	}
}

func (r *run) play() {
	r.playing.Store(true)
	defer r.playing.Store(false)
	var wg sync.WaitGroup
	for id, c := range r.plan.Calls {
		time.Sleep(c.Gap)
		wg.Go(func() { surviving(func() { r.call(id, c) }) })
		surviving(func() {
			for _, h := range r.rt.Hosts() {
				assert.LessOrEqual(r.t, h.Queued, r.plan.Limits.Queue, "calls queued")
			}
		})
	}
	wg.Wait()
}

// surviving runs f, and recovers from the panics that are in the plan.
func surviving(f func()) {
	defer func() {
		if v := recover(); v != nil && v != any(errPlanned) {
			panic(v)
		}
	}()
	f()
}

func (c call) url() string { return "https://" + c.Host + c.Path }

func (r *run) request(id int, c call) *http.Request {
	ctx, cancel := context.WithCancel(context.Background())
	r.t.Cleanup(cancel) // no sooner, or it would tidy up after the client
	if c.Cancel > 0 {
		time.AfterFunc(c.Cancel, cancel)
	}
	if c.Deadline > 0 {
		ctx, cancel = context.WithTimeout(ctx, c.Deadline)
		r.t.Cleanup(cancel)
	}
	method := c.Kind[strings.LastIndex(c.Kind, " ")+1:]
	req := stub.Request(ctx, method, c.url(), "", callHeader, strconv.Itoa(id))
	if c.Tenant != "" {
		req.Header.Set("Authorization", c.Tenant)
	}
	if method != http.MethodGet {
		req.GetBody = func() (io.ReadCloser, error) {
			return r.track(context.Background(), fmt.Sprintf("a request body of call %d", id), upload), nil
		}
		req.Body, _ = req.GetBody()
		req.ContentLength = int64(len(upload))
	}
	switch c.Kind {
	case "keyed POST":
		req.Header.Set("Idempotency-Key", "key")
	case "safe POST":
		req = resilienthttp.SafeToRepeat(req)
	case "one-shot PUT":
		req.GetBody = nil
	}
	return req
}

const upload = "the content of a write"

func (r *run) call(id int, c call) {
	var oldest int
	r.locked(func() { oldest = r.settled[c.url()] })
	defer r.locked(func() { r.settled[c.url()] = max(r.settled[c.url()], r.wrote[id]) })

	start := time.Now()
	resp, err := r.rt.RoundTrip(r.request(id, c))
	// An upload is given 30 s after its last Read, whatever the total.
	const longest = 16 * time.Minute
	limit := min(cmp.Or(c.Deadline, longest), cmp.Or(c.Cancel, longest))
	if c.Kind != "one-shot PUT" {
		limit = min(limit, cmp.Or(r.plan.Limits.Total, longest))
	}
	assert.LessOrEqual(r.t, time.Since(start).Truncate(ms), limit.Truncate(ms), "time that call %d took", id)
	if err != nil {
		assert.Nil(r.t, resp)
		if _, refused := errors.AsType[*transport.RejectedError](err); refused {
			r.locked(func() { assert.Empty(r.t, r.received[id], "call %d was refused, and yet delivered", id) })
		}
		return
	}
	r.handle(id, c, resp, r.checkOwner(id, c, resp, oldest))
}

// checkOwner checks that resp is meant for this caller, and returns what its body must hold.
func (r *run) checkOwner(id int, c call, resp *http.Response, oldest int) string {
	origin, err := strconv.Atoi(resp.Header.Get("Call"))
	if err != nil {
		assert.True(r.t, r.plan.Limits.Respond && c.Kind == "GET", "call %d got an answer from nowhere", id)
		return fixedAnswer
	}
	assert.Equal(r.t, c.Tenant+c.url(), resp.Header.Get("For"), "whose answer call %d got", id)
	if fallback.IsStale(resp) {
		version, _ := strconv.Atoi(resp.Header.Get("Version"))
		assert.GreaterOrEqual(r.t, version, oldest, "call %d got an answer that a write had outdated", id)
		assert.Equal(r.t, "GET", c.Kind)
	} else {
		assert.Equal(r.t, id, origin, "an answer that is not marked stale is the call's own")
	}
	if resp.Header.Get("Body") == "empty" {
		return ""
	}
	return answerTo(origin)
}

func (r *run) handle(id int, c call, resp *http.Response, want string) {
	if strings.HasSuffix(c.Handling, "abandon") {
		r.locked(func() { r.abandoned = append(r.abandoned, resp.Body) })
	} else {
		defer resp.Body.Close()
	}
	switch c.Handling {
	case "close", "abandon":
		return
	case "close while reading":
		time.AfterFunc(10*ms, func() { surviving(func() { resp.Body.Close() }) })
	}
	got, err := io.ReadAll(resp.Body)
	manner := resp.Header.Get("Body")
	undisturbed := c.Deadline == 0 && c.Cancel == 0 && c.Handling != "close while reading"
	if err == nil || fallback.IsStale(resp) || undisturbed && manner != "cut" && manner != "stalled" {
		assert.NoError(r.t, err, "reading the answer to call %d", id)
		assert.Equal(r.t, want, string(got), "the answer to call %d", id)
	}
}

func (r *run) checkRecovery() {
	for _, host := range hosts {
		for _, tenant := range []string{"ann", "bob", "cat"} {
			time.Sleep(time.Second) // to keep within the plan's rate
			got := stub.Get(resilienthttp.WithoutFallback(context.Background()), r.rt, "https://"+host+"/a", "Authorization", tenant)
			assert.Equal(r.t, "OK", got.Content, "a healthy host is reached: %v", got.Err)
		}
	}
	for _, h := range r.rt.Hosts() {
		assert.Equal(r.t, transport.BreakerClosed, h.Breaker, h.Host)
		assert.Zero(r.t, h.InFlight, "slots held at %s", h.Host)
		assert.Zero(r.t, h.Queued, "calls queued for %s", h.Host)
	}
}

func (r *run) checkDeliveries() {
	hedged := r.rt.Policies()[""].Retry.Hedge.Enabled
	for id, c := range r.plan.Calls {
		want, attempts := upload, r.plan.Limits.Attempts
		switch c.Kind {
		case "GET":
			want = ""
		case "keyed POST":
			want = "key" + upload
		case "POST", "one-shot PUT":
			assert.LessOrEqual(r.t, len(r.received[id]), 1, "deliveries of call %d, a %s", id, c.Kind)
		case "PUT", "DELETE":
			assert.LessOrEqual(r.t, r.taken[id], 1, "times that the host took call %d, a %s", id, c.Kind)
		}
		if hedged && (c.Kind == "GET" || c.Kind == "safe POST") {
			attempts *= 2
		}
		assert.LessOrEqual(r.t, r.attempts[id], attempts, "attempts of call %d", id)
		for _, got := range r.received[id] {
			assert.Equal(r.t, want, got, "what call %d delivered", id)
		}
	}
}

func (r *run) checkLimits() {
	l := r.plan.Limits
	if l.Slots > 0 {
		assert.LessOrEqual(r.t, r.peak, l.Slots, "requests at one host at once")
	}
	for host, sent := range r.sent {
		for i, first := range sent {
			for n, last := range sent[i:] {
				count, span := n+1, last.Sub(first)
				overRate := l.Rate > 0 && float64(count) > float64(l.Burst)+l.Rate*(span+time.Microsecond).Seconds()
				if overRate || l.PerSecond > 0 && span < time.Second && count > l.PerSecond {
					r.t.Fatalf("%d requests went to %s within %v", count, host, span)
				}
			}
		}
	}
}

package bulkhead_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

const (
	ms = time.Millisecond
	s  = time.Second
)

var ok = stub.Status(200)

func sized(slots, queue int) func(*bulkhead.Config) {
	return func(c *bulkhead.Config) { c.MaxConcurrent, c.MaxQueue = slots, queue }
}

func TestSlotsAndQueueAreObeyed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(s, ok))
		rt := bulkhead.New(host, sized(20, 10))
		time.AfterFunc(ms, func() { assert.Equal(t, bulkhead.Stats{Slots: 20, InFlight: 20, Queued: 10}, rt.Stats()) })

		took := map[time.Duration]int{}
		for _, got := range stub.Together(50, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) }) {
			if took[got.Took]++; got.Took == 0 {
				assert.ErrorIs(t, got.Err, bulkhead.ErrFull)
			}
		}
		assert.Equal(t, map[time.Duration]int{0: 20, s: 20, 2 * s: 10}, took)
		assert.Equal(t, 20, host.Peak())
		assert.Equal(t, bulkhead.Stats{Slots: 20}, rt.Stats())
	})
}

func TestQueuedCallLeavesWhenASlotWouldComeTooLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := bulkhead.New(stub.NewHost(stub.After(800*ms, ok), stub.Hang()), sized(1, 1))
		stub.Get(t.Context(), rt, stub.URL)
		go stub.Get(t.Context(), rt, stub.URL)
		synctest.Wait()

		got := stub.GetWithin(3*s, rt, stub.URL)
		assert.ErrorIs(t, got.Err, bulkhead.ErrFull)
		assert.Equal(t, 2*s, got.Took, "1.25 times the latency before its deadline")
	})
}

func open(t *testing.T, rt http.RoundTripper) *http.Response {
	resp, err := rt.RoundTrip(stub.Request(t.Context(), "GET", stub.URL, ""))
	require.NoError(t, err)
	return resp
}

func trickle(ctx context.Context, w io.Writer) {
	for range 60 {
		if stub.Sleep(ctx, s) {
			_, _ = io.WriteString(w, "x")
		}
	}
}

func withLength(n int64, reply stub.Func) stub.Func {
	return func(req *http.Request) (*http.Response, error) {
		resp, err := reply(req)
		resp.ContentLength = n
		return resp, err
	}
}

func TestWhenASlotComesBack(t *testing.T) {
	ignore := func(io.ReadCloser) {}
	read := func(body io.ReadCloser) { _, _ = io.ReadAll(body) }
	readSlowly := func(body io.ReadCloser) {
		for err := error(nil); err == nil; time.Sleep(4 * s) {
			_, err = body.Read(make([]byte, 1))
		}
	}
	for name, tc := range map[string]struct {
		reply stub.Func
		use   func(io.ReadCloser)
		after time.Duration
	}{
		"at EOF":                                {ok, read, 0},
		"at Close, and only once":               {ok, func(body io.ReadCloser) { body.Close(); body.Close() }, 0},
		"at once for an empty body":             {stub.Reply(200, ""), ignore, 0},
		"at once for a 204":                     {stub.Status(204), ignore, 0},
		"at once for an upgrade":                {stub.Status(101), ignore, 0},
		"at once for a stream":                  {stub.Reply(200, "x", "Content-Type", "text/event-stream"), ignore, 0},
		"after 5 s if nobody reads":             {ok, ignore, 5 * s},
		"after 5 s if quiet, of unknown length": {stub.Stream(func(ctx context.Context, _ io.Writer) { stub.Sleep(ctx, time.Minute) }), read, 5 * s},
		"at the end of a chunked download":      {stub.Stream(trickle), read, 60 * s},
		"at the end of a slow download":         {withLength(60, stub.Stream(trickle)), read, 60 * s},
		"at the end, though a Read is long": {withLength(2, stub.Stream(func(ctx context.Context, w io.Writer) {
			stub.Sleep(ctx, 8*s)
			_, _ = io.WriteString(w, "xx")
		})), readSlowly, 16 * s},
		"at the end for a slow reader": {stub.Reply(200, strings.Repeat("x", 20)), readSlowly, 80 * s},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rt := bulkhead.New(stub.NewHost(tc.reply, ok), sized(1, 1))
				first := open(t, rt)
				go tc.use(first.Body)
				got := stub.Get(t.Context(), rt, stub.URL)
				assert.Equal(t, 200, got.Status)
				assert.Equal(t, tc.after, got.Took)
				time.Sleep(time.Hour)
				assert.Equal(t, bulkhead.Stats{Slots: 1}, rt.Stats())
			})
		})
	}
}

func TestBodyStaysReadableAfterItsSlotIsTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := bulkhead.New(ok, sized(1, 0))
		first := open(t, rt)
		assert.ErrorIs(t, stub.Get(t.Context(), rt, stub.URL).Err, bulkhead.ErrFull)
		time.Sleep(5 * s)
		open(t, rt)

		content, err := io.ReadAll(first.Body)
		assert.NoError(t, err)
		assert.Equal(t, "OK", string(content))
		assert.Equal(t, 1, rt.Stats().InFlight, "the slot is not given back twice")
	})
}

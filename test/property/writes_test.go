package property_test

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// write is one of a series that a single caller makes, each after the last has returned.
type write struct {
	Method   string
	Keyed    bool
	Deadline time.Duration // zero for none
	Fates    []fate        // of its attempts; the last one repeats
}

// fate is what becomes of one attempt. The host applies it after Delay, if at all,
// even when the client has stopped waiting.
type fate struct {
	Name  string
	Delay time.Duration
}

func drawWrite(t *rapid.T) write {
	return write{
		Method:   oneOf(t, "method", "PUT", "DELETE", "POST", "PATCH"),
		Keyed:    rarely(t, "keyed"),
		Deadline: oneOf(t, "deadline", 0, time.Second, 80*time.Second),
		Fates: rapid.SliceOfN(rapid.Custom(func(t *rapid.T) fate {
			return fate{
				Name:  oneOf(t, "fate", "answered", "answer lost", "delivered late", "gateway 503", "504", "declined", "refused"),
				Delay: oneOf(t, "delay", 0, 10*ms, 2*time.Second, 12*time.Second, 25*time.Second),
			}
		}), 1, 3).Draw(t, "fates"),
	}
}

// ledger is a host that records the order in which writes take effect. It applies a key once.
type ledger struct {
	writes []write

	mu       sync.Mutex
	attempts map[int]int
	effects  []int
}

func (l *ledger) RoundTrip(req *http.Request) (*http.Response, error) {
	defer req.Body.Close()
	id, _ := strconv.Atoi(req.Header.Get(callHeader))
	f := l.nextFate(id)
	if err := connect(req.Context(), step{Result: f.Name}); err != nil {
		return nil, err
	}
	if f.Name == "declined" {
		return stub.Status(http.StatusServiceUnavailable)(req)
	}
	time.AfterFunc(f.Delay, func() { l.apply(id) })
	if f.Name == "delivered late" {
		return stub.Reset()(req)
	}
	return stub.After(f.Delay+ms, map[string]stub.Func{
		"answered":    stub.Status(http.StatusOK),
		"answer lost": stub.Reset(),
		"gateway 503": stub.Status(http.StatusServiceUnavailable, "Server", "envoy"),
		"504":         stub.Status(http.StatusGatewayTimeout),
	}[f.Name])(req)
}

func (l *ledger) nextFate(id int) fate {
	l.mu.Lock()
	defer l.mu.Unlock()
	fates := l.writes[id].Fates
	l.attempts[id]++
	return fates[min(l.attempts[id], len(fates))-1]
}

func (l *ledger) apply(id int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.writes[id].Keyed || !slices.Contains(l.effects, id) {
		l.effects = append(l.effects, id)
	}
}

func TestNoWriteTakesEffectTwiceOrOutOfOrder(t *testing.T) {
	checkEachModeInMemory(t, func(t *rapid.T, mode resilienthttp.Option) {
		host := &ledger{writes: rapid.SliceOfN(rapid.Custom(drawWrite), 1, 12).Draw(t, "writes"), attempts: map[int]int{}}
		rapid.SyncTest(t, func(t *rapid.T) {
			rt := resilienthttp.New(host, mode)
			var acknowledged []int
			for id, w := range host.writes {
				if w.send(rt, id).Status == http.StatusOK {
					acknowledged = append(acknowledged, id)
				}
			}
			time.Sleep(time.Hour)

			host.mu.Lock()
			defer host.mu.Unlock()
			assert.Len(t, slices.Compact(slices.Sorted(slices.Values(host.effects))), len(host.effects), "a write took effect twice: %v", host.effects)
			// A write that failed has an unknown outcome, with any client. One that
			// was acknowledged must have taken effect before all that follow it.
			for _, id := range acknowledged {
				at := slices.Index(host.effects, id)
				require.GreaterOrEqual(t, at, 0, "write %d was lost", id)
				assert.Equal(t, id, slices.Max(host.effects[:at+1]), "write %d was overtaken: %v", id, host.effects)
			}
		})
	})
}

func (w write) send(rt http.RoundTripper, id int) stub.Result {
	ctx, cancel := context.WithCancel(context.Background())
	if w.Deadline > 0 {
		defer cancel()
		ctx, cancel = context.WithTimeout(ctx, w.Deadline)
	}
	defer cancel()
	req := stub.Request(ctx, w.Method, stub.URL, upload, callHeader, strconv.Itoa(id))
	if w.Keyed {
		req.Header.Set("Idempotency-Key", strconv.Itoa(id))
	}
	return stub.Do(rt, req)
}

package balance_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// oneByOne makes n calls, each a pause after the end of the last.
func (f *fleet) oneByOne(n int, pause time.Duration, method string) {
	for range n {
		time.Sleep(pause)
		f.drive(10*ms, method)
	}
}

func (f *fleet) burst(n int, method string) {
	stub.Together(n, func(int) stub.Result { return stub.Do(f, stub.Request(context.Background(), method, stub.URL, "")) })
}

// until makes reads until h has had n more requests.
func (f *fleet) until(h *stub.Host, n int) {
	for want := h.Count() + n; h.Count() < want; {
		f.drive(10*ms, "GET")
	}
}

// gaps returns the times between the requests that h has had since its first n.
func gaps(h *stub.Host, n int) (all []time.Duration) {
	for seen := h.Seen()[n:]; len(seen) > 1; seen = seen[1:] {
		all = append(all, seen[1].At.Sub(seen[0].At))
	}
	return all
}

// every plays odd for one request in n, and otherwise answers well.
func every(n int32, odd stub.Func) stub.Func {
	var count atomic.Int32
	return func(req *http.Request) (*http.Response, error) {
		if count.Add(1)%n == 0 {
			return odd(req)
		}
		return well(req)
	}
}

func TestHealthyEndpointDoesNotRest(t *testing.T) {
	for name, scene := range map[string]func(*fleet){
		"for the odd slow answer": func(f *fleet) {
			f.a.Play(every(10, stub.After(100*ms, well)))
			f.oneByOne(300, 0, "POST")
		},
		"for the jitter of a quick host": func(f *fleet) {
			f.play(stub.After(ms, stub.Status(200)))
			f.a.Play(stub.After(4*ms, stub.Status(200)))
			f.drive(3*time.Second, "GET")
		},
		"for being slower than its peers once were": func(f *fleet) {
			for range 50 {
				f.play(stub.After(200*ms, well))
				f.oneByOne(10, 0, "POST")
				f.play(well)
				f.oneByOne(60, 0, "POST")
			}
		},
		"for a failure that a newer answer has overtaken": func(f *fleet) {
			f.a.Play(stub.After(5*time.Second, down), well)
			time.AfterFunc(time.Second, func() { f.burst(30, "POST") })
			f.burst(30, "POST")
		},
	} {
		withFleet(t, name, func(t *testing.T, f *fleet) {
			scene(f)
			assert.Empty(t, f.events.Of(transport.KindEndpoint))
		})
	}
	withFleetUnlessShort(t, "for failing as often as its peers", func(t *testing.T, f *fleet) {
		f.play(every(10, down))
		f.drive(10*time.Second, "GET")
		before := len(f.events.Of(transport.KindEndpoint))
		f.drive(10*time.Second, "GET")
		assert.Less(t, len(f.events.Of(transport.KindEndpoint))-before, 4, "of 110 failures")
	})
}

func TestWritesAvoidEndpointsThatHaveGoneQuiet(t *testing.T) {
	withFleet(t, "two of three", func(t *testing.T, f *fleet) {
		f.drive(time.Second, "POST")
		f.a.Play(stub.Hang())
		f.b.Play(stub.Hang())
		assert.Less(t, f.drive(3*time.Second, "POST"), 15)
	})
}

func TestRetryBacksOffUnlessAHealthyEndpointIsUntried(t *testing.T) {
	withFleet(t, "in an outage", func(t *testing.T, f *fleet) {
		f.play(down)
		f.z.Play(down)
		f.oneByOne(5, time.Second, "GET")
		before := len(f.events.Of(transport.KindRetry))
		f.oneByOne(1, time.Minute, "GET") // a probe, and then the one endpoint that may not rest
		assert.Positive(t, f.events.Of(transport.KindRetry)[before].Duration)
	})
}

func TestProbes(t *testing.T) {
	withFleet(t, "an answer to a request from before the rest is none", func(t *testing.T, f *fleet) {
		f.a.Play(stub.After(ms, down), well)
		f.burst(30, "GET")
		assert.Equal(t, []string{"http://a"}, f.resting())
	})
	withFleet(t, "one that is cancelled is soon repeated", func(t *testing.T, f *fleet) {
		f.a.Play(down, well)
		f.until(f.a, 1)
		time.Sleep(time.Second)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(ms, cancel)
		stub.Get(ctx, f, stub.URL)
		require.NotEmpty(t, f.resting())
		f.drive(300*ms, "GET")
		assert.Empty(t, f.resting())
	})
	withFleetUnlessShort(t, "rests start afresh after a good spell", func(t *testing.T, f *fleet) {
		f.a.Play(down)
		f.drive(5*time.Second, "GET")
		f.a.Play(well)
		f.drive(15*time.Second, "GET")
		f.a.Play(down, well)
		f.until(f.a, 1)
		f.drive(300*ms, "GET")
		assert.Empty(t, f.resting())
	})
	withFleet(t, "no write is risked while reads come now and then", func(t *testing.T, f *fleet) {
		f.a.Play(down)
		f.until(f.a, 1)
		assert.Zero(t, f.drive(5*time.Second, "POST"))
	})
	withFleet(t, "a write probes a second later than a read would", func(t *testing.T, f *fleet) {
		time.Sleep(time.Minute)
		before := f.a.Count()
		f.a.Play(down)
		f.drive(2*time.Second, "POST")
		assert.InDelta(t, 1250*ms, gaps(f.a, before)[0], float64(25*ms))
	})
	withFleet(t, "rare writes probe too", func(t *testing.T, f *fleet) {
		f.a.Play(down, well)
		f.until(f.a, 1)
		f.oneByOne(1, time.Minute, "POST")
		assert.Empty(t, f.resting())
	})
	withFleet(t, "a retry is not spent on one", func(t *testing.T, f *fleet) {
		f.a.Play(down)
		f.until(f.a, 1)
		before, failOnce := f.a.Count(), stub.NewHost(stub.After(90*ms, down), well)
		f.b.Play(failOnce.RoundTrip)
		f.c.Play(failOnce.RoundTrip)
		time.Sleep(200 * ms)
		assert.Zero(t, f.drive(10*ms, "GET"))
		assert.Equal(t, before, f.a.Count())
	})
	withFleet(t, "a backup gets none while it is not needed", func(t *testing.T, f *fleet) {
		f.z.Play(down)
		f.play(stub.Status(429)) // which is no fault of theirs
		f.oneByOne(3, 0, "GET")
		f.play(well)
		f.drive(time.Second, "GET")
		require.Equal(t, []string{"http://z"}, f.resting())
		before := f.z.Count()
		f.drive(15*time.Second, "GET")
		assert.Equal(t, before, f.z.Count())
	})
	withFleet(t, "an endpoint returns although the backup is quicker", func(t *testing.T, f *fleet) {
		f.play(down)
		f.drive(time.Second, "GET")
		f.play(stub.After(60*ms, well))
		f.drive(3*time.Second, "GET")
		assert.Empty(t, f.resting())
	})
}

func TestQuickRefusalsDoNotMakePeersLookSlow(t *testing.T) {
	withFleetUnlessShort(t, "one endpoint answers 404 to everything", func(t *testing.T, f *fleet) {
		f.play(stub.After(100*ms, stub.Status(200)))
		f.drive(15*time.Second, "GET")
		f.a.Play(stub.After(ms, stub.Status(404)))
		before := f.a.Count()
		f.oneByOne(300, 0, "GET")
		assert.Less(t, f.a.Count()-before, 150, "its share is 100")
	})
}

func TestMostEndpointsDoNotRestForSlowAnswers(t *testing.T) {
	withFleet(t, "two of three are slow", func(t *testing.T, f *fleet) {
		f.a.Play(stub.After(200*ms, well))
		f.b.Play(stub.After(200*ms, well))
		f.drive(3*time.Second, "POST")
		assert.Len(t, f.resting(), 1)
	})
	withFleet(t, "but they do for none", func(t *testing.T, f *fleet) {
		f.a.Play(stub.Hang())
		f.b.Play(stub.Hang())
		f.oneByOne(60, 0, "GET")
		assert.Len(t, f.resting(), 2)
	})
}

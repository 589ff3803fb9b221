package bodies

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// drip sends a line every 3 s, so many times, and then nothing.
func drip(lines int, header ...string) stub.Func {
	return stub.Stream(func(ctx context.Context, w io.Writer) {
		for i := 0; i < lines && stub.Sleep(ctx, 3*time.Second); i++ {
			_, _ = io.WriteString(w, "\n")
		}
		<-ctx.Done()
	}, header...)
}

func TestLimitsOnStreamsAndWholeBodies(t *testing.T) {
	quiet := func(p *policy) { p.Timeout.StreamIdle = 5 * time.Second }
	whole := func(p *policy) { p.Timeout.BodyIdle, p.Timeout.Body = 4*time.Second, 10*time.Second }
	for name, c := range map[string]struct {
		host         http.RoundTripper
		edit         func(*policy)
		query, field string
		after        time.Duration
	}{
		"a quiet stream":                {drip(3, "Content-Type", "text/event-stream"), quiet, "", "Timeout.StreamIdle", 14 * time.Second},
		"a quiet watch":                 {drip(3), quiet, "?watch=true", "Timeout.StreamIdle", 14 * time.Second},
		"a body that is no stream":      {stallAt(5, plain), quiet, "", "Timeout.BodyIdle", 30 * time.Second},
		"a body that drips":             {drip(1000), whole, "", "Timeout.Body", 10 * time.Second},
		"a stream that goes on":         {drip(1000, "Content-Type", "text/event-stream"), whole, "", "Timeout.Body", 10 * time.Second},
		"a body whose headers are late": {stub.After(20*time.Second, drip(1000)), whole, "", "Timeout.Body", 30 * time.Second},
		"a resume that hangs":           {stub.NewHost(stallAt(5, tagged), stub.Hang()), func(p *policy) { whole(p); p.Timeout.Body = 0 }, "", "Timeout.BodyIdle", 14 * time.Second},
		"a body that was resumed":       {stub.NewHost(stallAt(5, tagged), stub.After(3*time.Second, stallAt(6, tagged))), whole, "", "Timeout.Body", 10 * time.Second},
		"a body that is resumed late":   {stub.NewHost(stallAt(5, tagged), stub.Hang()), whole, "", "Timeout.BodyIdle", 10 * time.Second},
	} {
		inBubble(t, name, func(t *testing.T) {
			rt, _ := client(c.host, c.edit)
			got := stub.Get(t.Context(), rt, stub.URL+c.query)
			var timeout *transport.TimeoutError
			require.ErrorAs(t, got.Err, &timeout)
			assert.Equal(t, c.field, timeout.Field)
			assert.Equal(t, c.after, got.Took)
		})
	}
}

func TestAQuietBodyThatCouldBeResumedStillHasItsCallersDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(drip(1, "ETag", `"v1"`, "Accept-Ranges", "bytes"))
		rt, _ := client(host)
		assert.Equal(t, time.Hour, stub.GetWithin(time.Hour, rt, stub.URL).Took)
		assert.Equal(t, 1, host.Count())
	})
}

func TestInterimResponsesKeepAReadOfASlowKindAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		working := func(req *http.Request) (*http.Response, error) {
			for range 10 {
				if trace := httptrace.ContextClientTrace(req.Context()); stub.Sleep(req.Context(), 9*time.Second) && trace != nil {
					_ = trace.Got1xxResponse(http.StatusProcessing, nil)
				}
			}
			return stub.After(0, plain)(req)
		}
		rt, _ := client(stub.NewHost(stub.After(2*time.Second, plain), working))
		for range 2 {
			assert.Equal(t, text, stub.Do(rt, request(t)).Content)
		}
	})
}

func peeking(p *policy) {
	p.Classify = func(resp *http.Response, err error) transport.Class {
		if strings.Contains(string(transport.Peek(resp, 32, time.Second)), "Throttl") {
			return transport.Throttled
		}
		return transport.Classify(resp, err)
	}
}

func TestAClassifierSeesTheStartOfABodyAndTheCallerAllOfIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late := strings.Repeat(" ", 32) + "Throttled" + large
		host := stub.NewHost(stub.Reply(400, "ThrottlingException"), stub.Reply(200, `{"errors":["Throttled"]}`), stub.Reply(200, late))
		rt, _ := client(host, peeking)
		got := stub.Do(rt, resilienthttp.SafeToRepeat(stub.Request(t.Context(), "POST", stub.URL, "query")))
		require.NoError(t, got.Err)
		assert.Len(t, got.Content, len(late))
		assert.Equal(t, 3, host.Count())

		host.Play(stub.Reply(400, "ThrottlingException"))
		assert.Equal(t, "ThrottlingException", stub.Get(t.Context(), rt, stub.URL).Content)
		host.Play(stub.Reset(), cutAt(5, tagged), tagged)
		assert.Equal(t, text, stub.Get(t.Context(), rt, stub.URL).Content, "an error, and then a cut within the peek")
	})
}

func TestAPeekWaitsNoLongerThanItSaysAndNeverForAStream(t *testing.T) {
	for media, wait := range map[string]time.Duration{"application/json": time.Second, "text/event-stream": 0} {
		inBubble(t, media, func(t *testing.T) {
			rt, _ := client(drip(2, "Content-Type", media), peeking)
			start := time.Now()
			resp, err := rt.RoundTrip(stub.Request(t.Context(), "GET", stub.URL, ""))
			require.NoError(t, err)
			defer resp.Body.Close()
			assert.Equal(t, wait, time.Since(start))
			_, err = io.ReadFull(resp.Body, make([]byte, 2))
			assert.NoError(t, err)
			assert.Equal(t, 6*time.Second, time.Since(start), "each byte comes as it is sent")
		})
	}
}

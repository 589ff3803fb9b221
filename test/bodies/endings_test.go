package bodies

import (
	"context"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestABodyOfUnknownLengthGoesOnAfterASecondCut(t *testing.T) {
	whole := edited(entire(), unsized)
	rt, _ := client(stub.NewHost(cutAt(0, whole), cutAt(1000, whole), rest()))
	got := stub.Get(t.Context(), rt, stub.URL)
	require.NoError(t, got.Err)
	assert.Equal(t, long, got.Content)
}

func TestNoRestIsAskedFor(t *testing.T) {
	for name, c := range map[string]struct {
		cut      int64
		attempts int
	}{
		"after the last byte":           {int64(len(text)), 3},
		"under a policy of one attempt": {5, 1},
	} {
		inBubble(t, name, func(t *testing.T) {
			host := stub.NewHost(cutAt(c.cut, tagged), tagged)
			rt, _ := client(host, func(p *policy) { p.Retry.MaxAttempts = c.attempts })
			assert.Equal(t, text[:c.cut], stub.Get(t.Context(), rt, stub.URL).Content)
			assert.Equal(t, 1, host.Count())
		})
	}
}

func TestAnErrorThatIsClassedAsSuccessResumesNothing(t *testing.T) {
	rt, events := client(stub.NewHost(cutAt(5, tagged), stub.Fail(io.ErrNoProgress)), func(p *policy) {
		p.Classify = func(resp *http.Response, err error) transport.Class {
			if err == io.ErrNoProgress { //nolint:errorlint // the stub's own
				return transport.Success
			}
			return transport.Classify(resp, err)
		}
	})
	assert.Equal(t, io.ErrUnexpectedEOF, stub.Get(t.Context(), rt, stub.URL).Err)
	assert.Equal(t, []transport.Reason{transport.ReasonError}, events.Reasons(transport.KindResume))
}

func TestTheTimeOfAnUploadIsNotTakenFromItsRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, answered := sipping(4*time.Second, stub.Status(503, "Retry-After", "1")), false
		rt, _ := client(stub.Func(func(req *http.Request) (*http.Response, error) {
			if answered {
				return sipping(0, plain)(req)
			}
			answered = true
			return first(req)
		}), func(p *policy) { p.Timeout.Total = 3 * time.Second })
		assert.Equal(t, 200, stub.Do(rt, request(t, putting(large, len(large)))).Status)
	})
}

func TestCallsAreCoalescedWithNoFallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := slow(plain)
		rt, _ := client(host, coalescing, func(p *policy) { p.Fallback.Disabled = true })
		for _, got := range inTurn(2, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) }) {
			assert.Equal(t, text, got.Content)
		}
		assert.Equal(t, 1, host.Count())
	})
}

func TestALeadersWholeBodyStaysWholeAfterACancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		rt, _ := client(plain, coalescing)
		resp, err := rt.RoundTrip(stub.Request(ctx, "GET", stub.URL, ""))
		require.NoError(t, err)
		defer resp.Body.Close()
		_, err = io.ReadAll(resp.Body)
		require.NoError(t, err)
		cancel()
		_, err = resp.Body.Read(make([]byte, 1))
		assert.Equal(t, io.EOF, err)
	})
}

package breaker_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestFiveFailuresCondemnTheirURLAlone(t *testing.T) {
	for name, tc := range map[string]struct {
		reply         stub.Func
		path, content string
	}{
		"resets":               {stub.Reset(), "/items", ""},
		"503s with a body":     {unavailable, "/items", "query"},
		"500s with no body":    {stub.Status(500), "/items", ""},
		"503s for a deep path": {unavailable, strings.Repeat("/a", 600), ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig()
				r.host.Play(stub.After(250*ms, tc.reply))
				for i := range 6 {
					assert.Equal(t, i < 5, r.sent("POST", tc.path, tc.content), "call %d", i)
				}
				assert.True(t, r.sent("POST", "/orders", ""))
			})
		})
	}
}

func TestManyFailuresUnderOnePathSpareTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.host.Play(stub.Status(500))
		for i := range 600 {
			r.get(fmt.Sprint("/items/", i))
		}
		r.play(".e")
		assert.False(t, r.sent("GET", "/items/new", ""))
		assert.True(t, r.sent("GET", "/orders", ""))
	})
}

func TestThrottledCallThatWasNoProbeBringsNoProbeForward(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := down(t)
		r.host.Play(stub.Status(429))
		require.True(t, r.sent("GET", "/orders", ""))
		assert.False(t, r.sent("GET", "/items", ""))
	})
}

func TestLongPollInFlightDoesNotKeepItClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.play("f")
		r.host.Play(stub.Hang())
		go stub.Get(t.Context(), r, "https://api.test/changes?wait=5m")
		r.play(".ffff")
		assert.Equal(t, open, r.state())
	})
}

func TestCallWithNoTimeLeftForAnAnswerIsNoProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.host.Play(stub.After(400*ms, ok))
		time.AfterFunc(2*s, func() { r.host.Play(stub.After(20*ms, unavailable)) })
		r.offer(3000, 20*ms, 700*ms)
		for _, seen := range r.host.Seen() {
			deadline, _ := seen.Context().Deadline()
			require.GreaterOrEqual(t, deadline.Sub(seen.At), 400*ms)
		}
	})
}

func TestCallThatIsAlreadyCanceledGetsItsOwnErrorAndNoRefusal(t *testing.T) {
	onEachKind(t, func(t *testing.T, r rig) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		assert.Equal(t, stub.Result{Err: context.Canceled}, stub.Get(ctx, r, stub.URL))
	})
}

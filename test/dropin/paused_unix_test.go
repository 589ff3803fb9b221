//go:build unix

package dropin_test

import (
	"bytes"
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// pausedURL tells a child process that it is the client of the test below.
const pausedURL = "RESILIENTHTTP_TEST_PAUSED_URL"

func TestPauseOfOurOwnProcessCutsNothing(t *testing.T) {
	const calls, limit = 30, 3 * time.Second
	if url := os.Getenv(pausedURL); url != "" {
		events := new(stub.Events)
		rt := tuned(nil, func(p *policy) { p.Timeout.Total = limit }, resilienthttp.WithObserver(events))
		assert.Zero(t, unanswered(stub.Together(calls, func(int) stub.Result { return get(t, rt, url) })))
		assertNeverOpened(t, events)
		return
	}
	t.Parallel()
	arrived, answered := make(chan struct{}, 10*calls), make(chan struct{}, 10*calls)
	held, answer := context.WithCancel(t.Context())
	host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		arrived <- struct{}{}
		<-held.Done()
		w.Header().Set("Content-Length", "0")
		w.(http.Flusher).Flush()
		answered <- struct{}{}
	}))
	defer host.Close()
	defer answer()

	var output bytes.Buffer
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env, child.Stdout = append(os.Environ(), pausedURL+"="+host.URL), &output
	require.NoError(t, child.Start())
	exited := make(chan error, 1)
	go func() { exited <- child.Wait() }()
	for range calls {
		select {
		case <-arrived:
		case err := <-exited:
			t.Fatalf("the child ended before its calls had arrived: %v\n%s", err, &output)
		}
	}
	assert.NoError(t, child.Process.Signal(syscall.SIGSTOP))
	time.Sleep(limit + 2*time.Second)
	answer()
	for range calls {
		<-answered // and now waits in the child's socket
	}
	assert.NoError(t, child.Process.Signal(syscall.SIGCONT))
	assert.NoError(t, <-exited, "%s", &output)
}

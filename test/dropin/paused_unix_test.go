//go:build unix

package dropin_test

import (
	"bytes"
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
	arrived, answer := make(chan struct{}, 10*calls), make(chan struct{})
	host := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		arrived <- struct{}{}
		<-answer
	}))
	defer host.Close()

	var output bytes.Buffer
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env, child.Stdout = append(os.Environ(), pausedURL+"="+host.URL), &output
	require.NoError(t, child.Start())
	for range calls {
		<-arrived
	}
	assert.NoError(t, child.Process.Signal(syscall.SIGSTOP))
	time.Sleep(limit + 2*time.Second)
	close(answer)
	time.Sleep(100 * time.Millisecond) // the answers now wait in the child's sockets
	assert.NoError(t, child.Process.Signal(syscall.SIGCONT))
	assert.NoError(t, child.Wait(), output.String())
}

package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestDemoShowsAnOutageAndTheRecovery(t *testing.T) {
	t.Parallel()
	short := phases()
	for i, ms := range []int{400, 100, 1800, 100, 1500} {
		short[i].length = time.Duration(ms) * time.Millisecond
	}
	var out strings.Builder

	require.NoError(t, run(t.Context(), &out, short, ""))

	// The columns are fresh, stale and failed.
	assert.Regexp(t, `DOWN.*\n  plain +0 +0 +180 .*\n  resilient +0 +[1-9].*open\n`, out.String())
	assert.Regexp(t, `HUNG.*\n  plain +0 +0 +10 .*\n  resilient +0 +[1-9]`, out.String())
	assert.Regexp(t, `RECOVERED.*\n.*\n  resilient +[1-9].*closed\n`, out.String())
	assert.Contains(t, out.String(), `resilienthttp_calls_total{code="200",method="GET",outcome="stale"}`)
}

func TestServeRepeatsUntilInterrupted(t *testing.T) {
	t.Parallel()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	healthy := phases()[:1]
	healthy[0].length = 50 * time.Millisecond
	r, w := io.Pipe()
	go func() { w.CloseWithError(run(ctx, w, healthy, "127.0.0.1:0")) }()

	var url string
	lines := bufio.NewScanner(r)
	for rounds := 0; rounds < 2; {
		require.True(t, lines.Scan(), "it ended by itself")
		if rest, ok := strings.CutPrefix(lines.Text(), "Metrics: "); ok {
			url = rest
		}
		rounds += strings.Count(lines.Text(), "HEALTHY")
	}
	assert.Contains(t, stub.Get(ctx, http.DefaultTransport, url).Content, "resilienthttp_calls_total")
	assert.Contains(t, stub.Get(ctx, http.DefaultTransport, strings.TrimSuffix(url, "metrics")+"status").Content, "1 of 1 hosts")

	interrupt()
	_, err := io.Copy(io.Discard, r)
	assert.NoError(t, err)
}

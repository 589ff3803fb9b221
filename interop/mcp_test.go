package interop

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// toolWork is the input of a tool that only takes time.
type toolWork struct {
	Takes time.Duration `json:"takes"`
}

// connectToTool returns a session with an MCP server that has the tool "work", and the number of times that it has run.
func connectToTool(t *testing.T, start mockServer) (*mcp.ClientSession, *atomic.Int64) {
	runs := new(atomic.Int64)
	server := mcp.NewServer(&mcp.Implementation{Name: "server"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "work"}, func(_ context.Context, _ *mcp.CallToolRequest, in toolWork) (*mcp.CallToolResult, any, error) {
		runs.Add(1)
		time.Sleep(in.Takes)
		return &mcp.CallToolResult{}, nil, nil
	})
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
	link := &mcp.StreamableClientTransport{Endpoint: mockURL + "/mcp", HTTPClient: start(handler.ServeHTTP)}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "client"}, nil).Connect(t.Context(), link, nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, session.Close()) })
	return session, runs
}

// MCP sends every call as a POST to one path, so a slow tool after a quick one looks like a host that has stopped answering.
func TestSlowMCPToolCallsAfterQuickOnesAreSentAtOnce(t *testing.T) {
	const (
		quickCalls, quick = 20, 10 * time.Millisecond
		slowCalls, slow   = 200, 20 * time.Second
		gap, deadline     = 50 * time.Millisecond, 25 * time.Second
	)
	againstMocks(t, func(t *testing.T, _ side, start mockServer) {
		session, runs := connectToTool(t, start)
		answers := func(takes time.Duration) bool {
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			defer cancel()
			result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "work", Arguments: toolWork{takes}})
			return err == nil && !result.IsError
		}
		for range quickCalls {
			require.True(t, answers(quick))
		}

		var wg sync.WaitGroup
		var lost, delayed atomic.Int64
		for range slowCalls {
			wg.Go(func() {
				began := time.Now()
				if !answers(slow) {
					lost.Add(1)
				}
				if time.Since(began) > slow { // in virtual time, only a wait adds to the tool's own time
					delayed.Add(1)
				}
			})
			time.Sleep(gap)
		}
		wg.Wait()
		assert.Zero(t, lost.Load(), "calls with no answer")
		assert.Zero(t, delayed.Load(), "calls that were held back")
		assert.EqualValues(t, quickCalls+slowCalls, runs.Load(), "each call runs the tool once")
	})
}

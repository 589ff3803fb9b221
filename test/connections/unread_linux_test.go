package connections_test

import (
	"context"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestFileIsUploadedBySendfileAfterARefusedDial(t *testing.T) {
	var moved, dials atomic.Int64
	from := smallBuffers(func(conn *net.TCPConn) net.Conn { return kernelOnly{conn, &moved} })
	connect := from.DialContext
	from.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if dials.Add(1) == 1 {
			return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
		}
		return connect(ctx, network, addr)
	}
	req := putFile(t.Context(), t, serveUploads(t, byPath))
	assertAnswered(t, stub.Do(ours(from), req))
	assert.Greater(t, moved.Load(), int64(fileSize-socketBuffer))
	assert.Eventually(t, func() bool { _, err := req.Body.(*os.File).Stat(); return err != nil }, 10*time.Second, time.Millisecond, "the file is closed")
}

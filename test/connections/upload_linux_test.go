package connections_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

const (
	fileSize     = 4 << 20
	socketBuffer = 64 << 10 // so that the kernel cannot take the whole file at once
)

func putFile(ctx context.Context, t *testing.T, url string) *http.Request {
	name := filepath.Join(t.TempDir(), "upload")
	require.NoError(t, os.WriteFile(name, make([]byte, fileSize), 0o600))
	file, err := os.Open(name)
	require.NoError(t, err)
	req, err := http.NewRequestWithContext(ctx, http.MethodPut, url, file)
	require.NoError(t, err)
	req.ContentLength = fileSize
	return req
}

// kernelOnly is a connection that counts the bytes which package net moves without a Read, as only sendfile does.
type kernelOnly struct {
	*net.TCPConn
	moved *atomic.Int64
}

type unreadable struct{ syscall.Conn }

func (unreadable) Read([]byte) (int, error) { return 0, assert.AnError }

func (c kernelOnly) ReadFrom(r io.Reader) (int64, error) {
	if limited, ok := r.(*io.LimitedReader); ok {
		if file, ok := limited.R.(syscall.Conn); ok {
			c.moved.Add(limited.N)
			return c.TCPConn.ReadFrom(io.LimitReader(unreadable{file}, limited.N))
		}
	}
	return c.TCPConn.ReadFrom(r)
}

// smallBuffers returns a transport whose connections hold little, and are passed through wrap.
func smallBuffers(wrap func(*net.TCPConn) net.Conn) *http.Transport {
	return &http.Transport{DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return wrap(conn.(*net.TCPConn)), conn.(*net.TCPConn).SetWriteBuffer(socketBuffer)
	}}
}

func serveUploads(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		assert.NoError(t, conn.(*net.TCPConn).SetReadBuffer(socketBuffer))
		return ctx
	}
	server.Start()
	t.Cleanup(server.Close)
	return server.URL
}

func TestFileIsUploadedBySendfile(t *testing.T) {
	url := serveUploads(t, byPath)
	var moved atomic.Int64
	rt := ours(smallBuffers(func(conn *net.TCPConn) net.Conn { return kernelOnly{conn, &moved} }))
	for _, state := range []string{"healthy", "after a failure"} {
		req := putFile(t.Context(), t, url)
		assertAnswered(t, stub.Do(rt, req))
		assert.Greater(t, moved.Swap(0), int64(fileSize-socketBuffer), state)
		assert.Eventually(t, func() bool { _, err := req.Body.(*os.File).Stat(); return err != nil }, 10*time.Second, time.Millisecond, "the file is closed")
		fail(t, rt, url)
	}
}

func TestConnectionIsNotWrapped(t *testing.T) {
	url, rt := serveUploads(t, byPath), ours(new(http.Transport))
	for _, state := range []string{"healthy", "after a failure"} {
		var conn net.Conn
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { conn = info.Conn }})
		assertAnswered(t, stub.Do(rt, putFile(ctx, t, url)))
		assert.IsType(t, new(net.TCPConn), conn, state)
		fail(t, rt, url)
	}
}

func TestFileUploadIsCutOnlyIfItStalls(t *testing.T) {
	const limit = 500 * time.Millisecond
	upload := func(t *testing.T, handler http.HandlerFunc) stub.Result {
		t.Parallel()
		from := smallBuffers(func(conn *net.TCPConn) net.Conn { return kernelOnly{conn, new(atomic.Int64)} })
		return stub.Do(ours(from, func(p *policy) { p.Timeout.Attempt, p.Timeout.BodyIdle = limit, limit }), putFile(t.Context(), t, serveUploads(t, handler)))
	}
	t.Run("slow", func(t *testing.T) {
		got := upload(t, func(_ http.ResponseWriter, r *http.Request) {
			for err := error(nil); err == nil; time.Sleep(20 * time.Millisecond) {
				_, err = io.CopyN(io.Discard, r.Body, socketBuffer)
			}
		})
		assertAnswered(t, got)
		assert.Greater(t, got.Took, 2*limit)
	})
	t.Run("stalled", func(t *testing.T) {
		got := upload(t, func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.CopyN(io.Discard, r.Body, fileSize/4)
			stub.Sleep(t.Context(), 20*limit)
		})
		assert.ErrorContains(t, got.Err, "Timeout.Attempt")
	})
}

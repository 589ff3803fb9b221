package bench

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
)

// A wire is what lies under the client.
type wire int

const (
	memory wire = iota // a transport that answers at once
	broken             // one that fails at once, so that calls come to be refused
	http1              // a loopback server
	http2              // the same, with TLS
)

var errBroken = errors.New("bench: the host is broken")

func content(size int) []byte { return bytes.Repeat([]byte("x"), size) }

// serve returns the base transport, with a pool for every caller, and the origin to call.
func (w workload) serve(tb testing.TB) (http.RoundTripper, string) {
	answer := content(w.download)
	if w.wire == memory || w.wire == broken {
		return stub{answer, strconv.Itoa(len(answer)), w.answer, w.wire == broken}, "http://api.test"
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(rw http.ResponseWriter, req *http.Request) {
		drain(req)
		rw.Header().Set("Content-Type", "application/json")
		rw.Header().Set("Content-Length", strconv.Itoa(len(answer)))
		_, _ = rw.Write(answer) // the caller counts the bytes
	}))
	tb.Cleanup(server.Close)
	if server.EnableHTTP2 = w.wire == http2; server.EnableHTTP2 {
		server.StartTLS()
	} else {
		server.Start()
	}
	base := server.Client().Transport.(*http.Transport)
	base.MaxIdleConnsPerHost = 128
	return base, server.URL
}

func drain(req *http.Request) {
	if req.Body != nil {
		_, _ = io.Copy(io.Discard, req.Body) // a failed upload fails its call too
		req.Body.Close()
	}
}

// stub is the transport in memory. It builds each response anew, as a real one does.
type stub struct {
	answer []byte
	length string
	more   http.Header
	broken bool
}

func (s stub) RoundTrip(req *http.Request) (*http.Response, error) {
	drain(req)
	if s.broken {
		return nil, errBroken
	}
	resp := &http.Response{
		StatusCode: http.StatusOK, ProtoMajor: 1, ProtoMinor: 1, Request: req,
		Header:        http.Header{"Content-Type": {"application/json"}, "Content-Length": {s.length}, "Etag": {`"v1"`}},
		ContentLength: int64(len(s.answer)), Body: http.NoBody,
	}
	if s.more != nil {
		maps.Copy(resp.Header, s.more)
	}
	if len(s.answer) > 0 {
		resp.Body = io.NopCloser(bytes.NewReader(s.answer))
	}
	return resp, nil
}

package bodies

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// change is one way in which a request differs from a GET of stub.URL.
type change func(*testing.T, *http.Request)

type changes []change

func request(t *testing.T, all ...change) *http.Request {
	req := stub.Request(t.Context(), "GET", stub.URL, "")
	for _, apply := range all {
		apply(t, req)
	}
	return req
}

var errCause = errors.New("the caller's own cause")

// within sets a deadline, whose cause is errCause.
func within(d time.Duration) change {
	return func(t *testing.T, r *http.Request) {
		ctx, cancel := context.WithTimeoutCause(r.Context(), d, errCause)
		t.Cleanup(cancel)
		*r = *r.WithContext(ctx)
	}
}

func canceledAfter(d time.Duration) change {
	return func(_ *testing.T, r *http.Request) {
		ctx, cancel := context.WithCancelCause(r.Context())
		time.AfterFunc(d, func() { cancel(errCause) })
		*r = *r.WithContext(ctx)
	}
}

// limited applies an option such as resilienthttp.WithTotalTimeout.
func limited(option func(context.Context, time.Duration) context.Context, d time.Duration) change {
	return func(_ *testing.T, r *http.Request) { *r = *r.WithContext(option(r.Context(), d)) }
}

func method(name string) change { return func(_ *testing.T, r *http.Request) { r.Method = name } }

func query(q string) change { return func(_ *testing.T, r *http.Request) { r.URL.RawQuery = q } }

func media(name string) change {
	return func(_ *testing.T, r *http.Request) { r.Header.Set("Content-Type", name) }
}

// putting makes a PUT that can be replayed, and declares the given length.
func putting(content string, length int) change {
	return func(_ *testing.T, r *http.Request) {
		r.Method, r.ContentLength = "PUT", int64(length)
		r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(content)), nil }
		r.Body, _ = r.GetBody()
	}
}

// sending makes a PUT of unknown length that cannot be replayed.
func sending(body io.ReadCloser) change {
	return func(_ *testing.T, r *http.Request) { r.Method, r.Body, r.GetBody = "PUT", body, nil }
}

// silentPipe makes a PUT from a pipe that nobody writes to.
func silentPipe(t *testing.T, r *http.Request) {
	body, _ := io.Pipe()
	t.Cleanup(func() { _ = body.Close() })
	sending(body)(t, r)
}

// duplex does as then, and meanwhile reads the upload on another goroutine.
func duplex(then stub.Func) stub.Func {
	return func(req *http.Request) (*http.Response, error) {
		go func() {
			_, _ = io.Copy(io.Discard, req.Body)
			req.Body.Close()
		}()
		return stub.After(time.Millisecond, then)(req)
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// stallWithCause is stallAt, but fails with the cause of its context, as HTTP/1 does.
func stallWithCause(n int64, reply stub.Func) stub.Func {
	return breaking(n, reply, func(ctx context.Context) io.Reader {
		return readerFunc(func([]byte) (int, error) {
			<-ctx.Done()
			return 0, context.Cause(ctx)
		})
	})
}

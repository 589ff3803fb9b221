package dropin_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestNoTwoAttemptsShareAReader(t *testing.T) {
	content := strings.Repeat("0123456789abcdef", 1<<18)
	unread := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) }
	for _, p := range protocols {
		t.Run(string(p), func(t *testing.T) {
			s := serveOnLoopback(t, p, unread, unread, reply(200, "stored"))
			assertAnswer(t, call(t, s.ours(), http.MethodPut, s.url, content), 200, "stored")
			require.Equal(t, 3, s.count())
			assert.Zero(t, strings.Compare(content, s.deliveries()[2].content), "the last attempt carries every byte")
		})
	}
}

func TestHugeUploadIsStreamedAndSentOnce(t *testing.T) {
	short.Skip(t, "uploads 192 MiB")
	for p, size := range map[protocol]int64{http1: 128 << 20, http2: 64 << 20} { // TLS is slow under the race detector
		t.Run(string(p), func(t *testing.T) {
			s := serveOnLoopback(t, p, func(w http.ResponseWriter, r *http.Request) {
				n, _ := io.Copy(io.Discard, r.Body)
				reply(429, fmt.Sprint(n))(w, r)
			})
			var grown atomic.Int64
			before := liveHeap()
			generated := io.LimitReader(readerFunc(func(p []byte) (int, error) { return len(p), nil }), size)
			measure := readerFunc(func([]byte) (int, error) {
				grown.Store(liveHeap() - before)
				return 0, io.EOF
			})

			got := stub.Do(s.ours(), oneShot(t, http.MethodPut, s.url, io.MultiReader(generated, measure)))
			assertAnswer(t, got, 429, fmt.Sprint(size))
			assert.Equal(t, 1, s.count())
			assert.Less(t, grown.Load(), int64(16<<20))
		})
	}
}

func TestRefusedRequestHasItsBodyClosedOnce(t *testing.T) {
	type arrange func(*testing.T, *resilienthttp.Transport)
	occupy := func(t *testing.T, rt *resilienthttp.Transport) {
		go call(t, rt, http.MethodPost, stub.URL, "first")
		synctest.Wait()
	}
	rows := map[string]struct {
		edit    func(*policy)
		arrange arrange
		want    error
	}{
		"by the limiter":  {func(p *policy) { p.Limiter.Rate = 0.001 }, occupy, limiter.ErrLimited},
		"by a full queue": {func(p *policy) { p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 1, 0 }, occupy, bulkhead.ErrFull},
		"by the breaker": {nil, func(t *testing.T, rt *resilienthttp.Transport) {
			require.NoError(t, rt.SetBreaker("api.test", breaker.ForcedOpen))
		}, breaker.ErrOpen},
		"by the level": {nil, func(_ *testing.T, rt *resilienthttp.Transport) { rt.SetLevel(degrade.Maintenance) }, degrade.ErrShed},
	}
	for name, row := range rows {
		send := func(t *testing.T, respond fallback.Responder) stub.Result {
			rt := tuned(stub.NewHost(stub.Hang()), row.edit, resilienthttp.WithDefault(func(p *policy) { p.Fallback.Respond = respond }))
			row.arrange(t, rt)
			body := counted("order")
			got := stub.Do(rt, oneShot(t, http.MethodPost, stub.URL, body))
			assert.EqualValues(t, 1, body.closes.Load())
			return got
		}
		bubble(t, name, func(t *testing.T) { assert.ErrorIs(t, send(t, nil).Err, row.want) })
		bubble(t, name+" and answered by the fallback", func(t *testing.T) {
			assertAnswer(t, send(t, fallback.DropWrites()), http.StatusNoContent, "")
		})
	}
}

func TestFailingBodyReaderIsTheCallersOwnError(t *testing.T) {
	causes := map[string]error{
		"a disk error":      errors.New("disk on fire"),
		"a cut-off source":  io.ErrUnexpectedEOF,
		"a source's socket": &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET},
	}
	for name, cause := range causes {
		for shape, length := range map[string]int64{"of unknown length": 0, "small": 8, "large": 1 << 20} {
			t.Run(name+" "+shape, func(t *testing.T) {
				onEachProtocol(t, func(t *testing.T, p protocol) {
					s, events := serve(t, p, hang), new(stub.Events)
					rt := s.ours(resilienthttp.WithObserver(events))
					halfway := func() (io.ReadCloser, error) {
						return io.NopCloser(io.MultiReader(strings.NewReader("half"), iotest.ErrReader(cause))), nil
					}
					for range 10 {
						body, _ := halfway()
						req := oneShot(t, http.MethodPut, s.url, body)
						req.GetBody, req.ContentLength = halfway, length
						require.ErrorIs(t, stub.Do(rt, req).Err, cause)
						time.Sleep(time.Second)
					}
					assert.Empty(t, events.Of(transport.KindRetry))
					assertNeverOpened(t, events)
				})
			})
		}
	}
}

func TestFailingGetBodyLeavesTheLastResponse(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, reply(429, "busy"), reply(200, "ok"))
		req := stub.Request(t.Context(), http.MethodPut, s.url, "content")
		req.GetBody = func() (io.ReadCloser, error) { return nil, errors.New("the file is gone") }
		assertAnswer(t, stub.Do(s.ours(), req), 429, "busy")
	})
}

func TestExpectContinueSendsTheBodyOnlyWhenAsked(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		refuse := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }
		s := serve(t, p, refuse, reply(200, "stored"))
		s.plain.ExpectContinueTimeout = time.Minute
		rt := s.ours()
		var reads atomic.Int32
		put := func() stub.Result {
			content := strings.NewReader("content")
			req := oneShot(t, http.MethodPut, s.url, readerFunc(func(p []byte) (int, error) {
				reads.Add(1)
				return content.Read(p)
			}), "Expect", "100-continue")
			req.ContentLength = content.Size()
			return stub.Do(rt, req)
		}

		assertAnswer(t, put(), 403, "")
		synctest.Wait()
		assert.Zero(t, reads.Load())

		got := put()
		assertAnswer(t, got, 200, "stored")
		assert.Zero(t, got.Took)
		assert.Equal(t, "content", s.deliveries()[1].content)
	})
}

// echoLines answers each line of the request as it comes.
func echoLines(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	_, _ = control.EnableFullDuplex(), control.Flush()
	for lines := bufio.NewScanner(r.Body); lines.Scan(); {
		_, _ = fmt.Fprintln(w, lines.Text())
		_ = control.Flush()
	}
}

// assertEchoes writes a line after each pause, and expects it back.
func assertEchoes(t *testing.T, w io.Writer, r io.Reader, pauses ...time.Duration) {
	t.Helper()
	lines := bufio.NewReader(r)
	for _, pause := range pauses {
		time.AfterFunc(pause, func() { _, _ = fmt.Fprintln(w, pause) })
		line, err := lines.ReadString('\n')
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprintln(pause), line)
	}
}

func TestFullDuplexExchangeFlowsBothWays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serve(t, http2, echoLines)
		body, send := io.Pipe()
		resp, err := s.ours().RoundTrip(oneShot(t, http.MethodPost, s.url, body))
		require.NoError(t, err)
		defer resp.Body.Close()

		assertEchoes(t, send, resp.Body, 0, 20*time.Second, 25*time.Second, time.Second)
		require.NoError(t, send.Close())
		rest, err := io.ReadAll(resp.Body)
		assert.NoError(t, err)
		assert.Empty(t, rest)
	})
}

func TestEveryAttemptCarriesTheWholeRequest(t *testing.T) {
	for name, length := range map[string]int64{"of known length": 7, "chunked with a trailer": -1} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				describe := func(w http.ResponseWriter, r *http.Request) {
					content, _ := io.ReadAll(r.Body)
					_, _ = fmt.Fprintln(w, r.Method, r.Host, r.RequestURI, r.Header, r.ContentLength, r.TransferEncoding, string(content), r.Trailer)
				}
				s := serve(t, p, describe, reply(503, "busy"), drop, describe)
				send := func(rt http.RoundTripper) stub.Result {
					req := stub.Request(t.Context(), http.MethodPut, s.url+"/a%2Fb/?q=%20&q", "content", "Cookie", "a=1", "User-Agent", "")
					req.Host, req.ContentLength, req.Header["x-lower"] = "virtual.test", length, []string{"kept"}
					if length < 0 {
						req.Trailer = http.Header{"X-Sum": {"42"}}
					}
					return stub.Do(rt, req)
				}
				want := send(s.plain)
				assertAnswer(t, send(tuned(s.base(), idempotent)), 200, want.Content)
				assert.Equal(t, 4, s.count())
			})
		})
	}
}

// fragile is a reader that takes a while for each Read, and must not be closed
// meanwhile. A reader that returns its buffer to a pool on Close is like that.
type fragile struct {
	pause             time.Duration
	done              <-chan struct{} // ends a Read early, if set
	reading, violated atomic.Bool
	closes            atomic.Int32
}

func (f *fragile) Read(p []byte) (int, error) {
	f.reading.Store(true)
	defer f.reading.Store(false)
	select {
	case <-time.After(f.pause):
		return len(p), nil
	case <-f.done:
		time.Sleep(time.Millisecond)
		return 0, io.ErrUnexpectedEOF
	}
}

func (f *fragile) Close() error {
	f.violated.Store(f.violated.Load() || f.reading.Load())
	f.closes.Add(1)
	return nil
}

func (f *fragile) assertClosedSafely(t *testing.T) {
	t.Helper()
	time.Sleep(2 * time.Hour)
	assert.False(t, f.violated.Load(), "it was closed during a Read")
	assert.EqualValues(t, 1, f.closes.Load())
}

func TestUploadIsNotClosedDuringARead(t *testing.T) {
	t.Run("when the caller cancels", func(t *testing.T) {
		onEachProtocol(t, func(t *testing.T, p protocol) {
			s, body := serve(t, p, countBytes), &fragile{pause: 100 * time.Millisecond}
			req := oneShot(t, http.MethodPut, s.url, body).WithContext(canceledAfter(t, 250*time.Millisecond, nil))
			assert.ErrorIs(t, stub.Do(s.ours(), req).Err, context.Canceled)
			body.assertClosedSafely(t)
		})
	})
	t.Run("when a timeout of ours cuts it", func(t *testing.T) {
		onEachProtocol(t, func(t *testing.T, p protocol) {
			s, body := serve(t, p, countBytes), &fragile{pause: time.Hour}
			assertCutBy(t, stub.Do(s.ours(), oneShot(t, http.MethodPut, s.url, body)).Err, "Timeout.Total")
			body.assertClosedSafely(t)
		})
	})
	bubble(t, "but a cancelled HTTP/2 upload still frees a pipe inside a wrapper", func(t *testing.T) {
		s := serve(t, http2, countBytes)
		body, send := io.Pipe()
		req := oneShot(t, http.MethodPut, s.url, struct{ io.ReadCloser }{body}).WithContext(canceledAfter(t, time.Second, nil))
		assert.ErrorIs(t, stub.Do(s.ours(), req).Err, context.Canceled)
		time.Sleep(2 * time.Second)
		_, err := send.Write([]byte("more"))
		assert.ErrorIs(t, err, io.ErrClosedPipe)
	})
}

func TestResponseBodyIsNotClosedDuringARead(t *testing.T) {
	for name, status := range map[string]int{"when it stalls": 200, "when a retry replaces it": 503} {
		bubble(t, name, func(t *testing.T) {
			body := &fragile{pause: time.Hour}
			host := stub.NewHost(func(req *http.Request) (*http.Response, error) {
				body.done = req.Context().Done()
				return &http.Response{StatusCode: status, Body: body, ContentLength: 100}, nil
			}, stub.Status(204))
			get(t, resilienthttp.New(host), stub.URL)
			body.assertClosedSafely(t)
		})
	}
}

func TestGetBodyMayRewindASharedFile(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		content := strings.Repeat("0123456789abcdef", 1<<14)
		early := func(w http.ResponseWriter, _ *http.Request) {
			control := http.NewResponseController(w)
			_ = control.EnableFullDuplex()
			w.Header().Set("Content-Length", "0")
			w.WriteHeader(http.StatusTooManyRequests)
			_ = control.Flush()
		}
		s, file := serve(t, p, early, reply(200, "stored")), strings.NewReader(content)
		req := oneShot(t, http.MethodPut, s.url, readerFunc(func(p []byte) (int, error) {
			time.Sleep(300 * time.Millisecond)
			return file.Read(p)
		}))
		req.GetBody = func() (io.ReadCloser, error) {
			_, err := file.Seek(0, io.SeekStart)
			return req.Body, err
		}
		assertAnswer(t, stub.Do(s.ours(), req), 200, "stored")
		assert.Zero(t, strings.Compare(content, s.deliveries()[1].content), "the retry carries every byte")
	})
}

package bodies

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/timeout"
)

// sipping reads an upload over the given time, and then does as then.
func sipping(d time.Duration, then stub.Func) stub.Func {
	return func(req *http.Request) (*http.Response, error) {
		for range d / time.Second {
			_, _ = req.Body.Read(make([]byte, 1))
			time.Sleep(time.Second)
		}
		return stub.NewHost(stub.After(0, then)).RoundTrip(req)
	}
}

func TestTimeThatAnUploadIsGiven(t *testing.T) {
	resends := func(req *http.Request) (*http.Response, error) {
		req.Body.Close()
		again := *req
		again.Body, _ = req.GetBody()
		return sipping(time.Minute, stub.Hang())(&again)
	}
	stopsReading := func(req *http.Request) (*http.Response, error) {
		_, _ = req.Body.Read(make([]byte, 1))
		return stub.Hang()(req)
	}
	big, ndjson := putting(large, len(large)), media("application/x-ndjson")
	for name, c := range map[string]struct {
		host    stub.Func
		request changes
		want    time.Duration
	}{
		"a large one that moves":              {sipping(time.Minute, stub.Hang()), changes{big}, 90 * time.Second},
		"one that the transport starts again": {resends, changes{big}, 90 * time.Second},
		"a large one in the socket's buffers": {sipping(0, stub.Hang()), changes{big}, 30 * time.Second},
		"one of which little has been read":   {stopsReading, changes{big}, 30 * time.Second},
		"a stream with nothing to say":        {duplex(stub.Hang()), changes{silentPipe, ndjson, within(time.Hour)}, time.Hour},
		"a stream that has been sent whole":   {sipping(0, stub.Hang()), changes{big, ndjson, within(time.Hour)}, 30 * time.Second},
	} {
		inBubble(t, name, func(t *testing.T) {
			rt := timeout.New(c.host, func(c *timeout.Config) { c.Total = time.Second })
			got := stub.Do(rt, request(t, c.request...))
			assert.ErrorIs(t, got.Err, context.DeadlineExceeded)
			assert.Equal(t, c.want, got.Took)
		})
	}
}

func TestARetryThatWouldComeAfterTheCallersDeadlineIsNotAwaited(t *testing.T) {
	for name, c := range map[string]struct {
		content       string
		upload, total time.Duration
	}{
		"under a longer Total":                   {text, 0, time.Minute},
		"when an upload has moved Total past it": {large, 4 * time.Second, 8 * time.Second},
	} {
		inBubble(t, name, func(t *testing.T) {
			rt, _ := client(sipping(c.upload, stub.Status(503, "Retry-After", "7")), func(p *policy) { p.Timeout.Total = c.total })
			got := stub.Do(rt, request(t, putting(c.content, len(c.content)), within(c.upload+5*time.Second)))
			assert.Equal(t, 503, got.Status)
			assert.Equal(t, c.upload, got.Took)
		})
	}
}

func TestARetryGoesAsSoonAsTheTransportHasClosedTheUpload(t *testing.T) {
	const holds = 300 * time.Millisecond
	for name, off := range map[string]bool{"with timeouts": false, "without": true} {
		inBubble(t, name, func(t *testing.T) {
			var answered bool
			rt, _ := client(stub.Func(func(req *http.Request) (*http.Response, error) {
				if answered {
					return plain(req)
				}
				answered = true
				time.AfterFunc(holds, func() { req.Body.Close() })
				return stub.Status(429)(req)
			}), func(p *policy) { p.Timeout.Disabled = off })
			got := stub.Do(rt, request(t, putting(large, len(large))))
			assert.Equal(t, 200, got.Status)
			assert.Equal(t, holds, got.Took)
		})
	}
}

func TestALargeUploadThatCannotBeOpenedAgainLeavesTheLastResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, _ := client(stub.NewHost(stub.Status(429)))
		req := request(t, putting(large, len(large)))
		req.GetBody = func() (io.ReadCloser, error) { return nil, errors.New("the file is gone") }
		assert.Equal(t, 429, stub.Do(rt, req).Status)
	})
}

func TestAnAttemptLastsUntilBothItsBodiesHaveEnded(t *testing.T) {
	for name, uploadFirst := range map[string]bool{"the upload first": true, "the response first": false} {
		inBubble(t, name, func(t *testing.T) {
			var sent *http.Request
			var closes int
			rt := timeout.New(stub.Func(func(req *http.Request) (*http.Response, error) {
				sent = req
				return plain(req)
			}))
			resp, err := rt.RoundTrip(request(t, sending(closing{strings.NewReader(text), func() { closes++ }})))
			require.NoError(t, err)
			first, last := resp.Body, sent.Body
			if uploadFirst {
				first, last = last, first
			}
			first.Close()
			assert.NoError(t, sent.Context().Err())
			last.Close()
			assert.Error(t, sent.Context().Err())

			sent.Body.Close()
			assert.Equal(t, 1, closes)
			_, err = sent.Body.Read(make([]byte, 1))
			assert.ErrorIs(t, err, http.ErrBodyReadAfterClose, "the caller's reader is not used once it is closed")
		})
	}
}

// We cannot tell that such a reader allows a Close during a Read, but nothing else will end that Read.
func TestAPipeInsideAWrapperIsClosedWhereAPlainClientWouldCloseIt(t *testing.T) {
	closesAtTheEnd := func(then stub.Func) stub.Func {
		return duplex(func(req *http.Request) (*http.Response, error) {
			context.AfterFunc(req.Context(), func() { req.Body.Close() })
			return then(req)
		})
	}
	declines := duplex(func(req *http.Request) (*http.Response, error) {
		req.Body.Close()
		return stub.Status(413)(req)
	})
	for name, c := range map[string]struct {
		host     stub.Func
		deadline time.Duration
	}{
		"when the host declines the upload": {declines, time.Hour},
		"when the answer has no body":       {closesAtTheEnd(stub.Reply(204, "")), time.Hour},
		"at the caller's deadline":          {closesAtTheEnd(stub.Hang()), time.Second},
	} {
		inBubble(t, name, func(t *testing.T) {
			var closed atomic.Bool
			pipe, _ := io.Pipe()
			t.Cleanup(func() { _ = pipe.Close() })
			stub.Do(timeout.New(c.host), request(t, sending(closing{pipe, func() { closed.Store(true) }}), within(c.deadline)))
			time.Sleep(2 * time.Second)
			assert.True(t, closed.Load())
		})
	}
}

// Over HTTP/1, net/http returns only when its Read of the upload does.
func TestACutBetweenTwoReadsOfAPipeEndsTheNextRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := timeout.New(stub.Func(func(req *http.Request) (*http.Response, error) {
			<-req.Context().Done()
			synctest.Wait()
			defer time.AfterFunc(time.Hour, func() { req.Body.Close() }).Stop()
			return stub.NewHost(plain).RoundTrip(req)
		}))
		assert.Equal(t, time.Second, stub.Do(rt, request(t, silentPipe, within(time.Second))).Took)
	})
}

func TestCancellingACopyEndsTheStalledDownloadThatFeedsIt(t *testing.T) {
	for name, over := range map[string]func(*http.Transport) http.RoundTripper{
		"HTTP/1": func(base *http.Transport) http.RoundTripper { return base },
		"HTTP/2": func(base *http.Transport) http.RoundTripper { return base },
		"x/net": func(base *http.Transport) http.RoundTripper {
			return &http2.Transport{TLSClientConfig: base.TLSClientConfig} //nolint:staticcheck // deprecated, but still in wide use
		},
	} {
		t.Run(name, func(t *testing.T) {
			source := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_ = http.NewResponseController(w).Flush()
				<-r.Context().Done()
				panic(http.ErrAbortHandler) // or the download might end well after all
			}))
			source.EnableHTTP2 = name != "HTTP/1"
			source.StartTLS()
			defer source.Close()
			patience, giveUp := context.WithTimeout(t.Context(), 5*time.Second)
			defer giveUp()
			download, err := over(source.Client().Transport.(*http.Transport)).RoundTrip(stub.Request(patience, "GET", source.URL, ""))
			require.NoError(t, err)

			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			rt := timeout.New(stub.Func(func(req *http.Request) (*http.Response, error) {
				cancel()
				return stub.NewHost(plain).RoundTrip(req)
			}))
			assert.Error(t, stub.Do(rt, request(t, sending(download.Body)).WithContext(ctx)).Err)
			assert.NoError(t, patience.Err())
		})
	}
}

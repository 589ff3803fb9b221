package timeout_test

import (
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/timeout"
	"github.com/resilienthttp/resilienthttp/transport"
)

const s = time.Second

func assertCutBy(t *testing.T, field string, after time.Duration, got stub.Result) {
	t.Helper()
	var cut *transport.TimeoutError
	require.ErrorAs(t, got.Err, &cut)
	assert.Equal(t, field, cut.Field)
	assert.Equal(t, "api.test", cut.Host)
	assert.ErrorContains(t, got.Err, "raise "+field)
	assert.ErrorIs(t, got.Err, context.DeadlineExceeded)
	assert.Equal(t, after, got.Took)
}

func TestHungCallIsCut(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg      timeout.Config
		deadline time.Duration
		field    string
		after    time.Duration
	}{
		"at 30 s with no deadline":            {field: "Timeout.Total", after: 30 * s},
		"at Total":                            {cfg: timeout.Config{Total: 3 * s}, deadline: time.Minute, field: "Timeout.Total", after: 3 * s},
		"at Attempt, though no retry follows": {cfg: timeout.Config{Attempt: 5 * s}, field: "Timeout.Attempt", after: 5 * s},
		"at an Attempt above 30 s":            {cfg: timeout.Config{Attempt: 90 * s}, field: "Timeout.Attempt", after: 90 * s},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rt := timeout.New(stub.Hang(), func(c *timeout.Config) { *c = tc.cfg })
				if tc.deadline > 0 {
					assertCutBy(t, tc.field, tc.after, stub.GetWithin(tc.deadline, rt, stub.URL))
				} else {
					assertCutBy(t, tc.field, tc.after, stub.Get(t.Context(), rt, stub.URL))
				}
			})
		})
	}
}

func TestEarlierCallerDeadlineWins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := stub.GetWithin(2*s, timeout.New(stub.Hang(), func(c *timeout.Config) { c.Total = 5 * s }), stub.URL)
		assert.Equal(t, context.DeadlineExceeded, got.Err)
		assert.Equal(t, 2*s, got.Took)
	})
}

func TestDisabledCutsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := timeout.New(stub.After(time.Hour, stub.Status(200)), func(c *timeout.Config) { c.Disabled = true })
		assert.Equal(t, 200, stub.Get(t.Context(), rt, stub.URL).Status)
	})
}

// pauses writes a byte after each pause.
func pauses(each ...time.Duration) func(context.Context, io.Writer) {
	return func(ctx context.Context, w io.Writer) {
		for _, pause := range each {
			if stub.Sleep(ctx, pause) {
				_, _ = io.WriteString(w, "x")
			}
		}
	}
}

func TestStalledBodyIsCutBodyIdleAfterItsLastByte(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := timeout.New(stub.Stream(pauses(29*s, 29*s, 29*s, time.Hour)))
		got := stub.Get(t.Context(), rt, stub.URL)
		assertCutBy(t, "Timeout.BodyIdle", (3*29+30)*s, got)
		assert.Equal(t, "xxx", got.Content)
	})
}

func TestShortBodyIdleHoldsUnderACallerDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := timeout.New(stub.Stream(pauses(time.Hour)), func(c *timeout.Config) { c.BodyIdle = 2 * s })
		assertCutBy(t, "Timeout.BodyIdle", 2*s, stub.GetWithin(time.Minute, rt, stub.URL))
	})
}

func TestQuietBodyIsNotCut(t *testing.T) {
	for name, tc := range map[string]struct {
		contentType string
		bodyIdle    time.Duration
	}{
		"with no limit":   {"application/json", 0},
		"event stream":    {"Text/Event-Stream ; charset=utf-8", s},
		"gRPC":            {"application/grpc+proto", s},
		"Connect":         {"application/connect+json", s},
		"NDJSON":          {"application/x-ndjson", s},
		"multipart video": {"multipart/x-mixed-replace;boundary=a", s},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host := stub.Stream(pauses(time.Hour), "Content-Type", tc.contentType)
				got := stub.Get(t.Context(), timeout.New(host, func(c *timeout.Config) { c.BodyIdle = tc.bodyIdle }), stub.URL)
				assert.NoError(t, got.Err)
				assert.Equal(t, "x", got.Content)
			})
		})
	}
}

func TestSlowConsumerIsNotCutAndIsStillGuarded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resp, err := timeout.New(stub.Stream(pauses(0, 24*time.Hour))).RoundTrip(stub.Request(t.Context(), "GET", stub.URL, ""))
		require.NoError(t, err)
		defer resp.Body.Close()
		time.Sleep(time.Hour)

		start := time.Now()
		content, err := io.ReadAll(resp.Body)
		assert.Equal(t, "x", string(content))
		assertCutBy(t, "Timeout.BodyIdle", 30*s, stub.Result{Err: err, Took: time.Since(start)})
	})
}

func TestLongBodyReadInSmallPiecesComesWholeAndIsStillGuarded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		content := strings.Repeat("0123456789", 10_000)
		resp, err := timeout.New(stub.Stream(func(ctx context.Context, w io.Writer) {
			_, _ = io.WriteString(w, content)
			<-ctx.Done()
		})).RoundTrip(stub.Request(t.Context(), "GET", stub.URL, ""))
		require.NoError(t, err)
		defer resp.Body.Close()

		start := time.Now()
		got, err := io.ReadAll(iotest.OneByteReader(resp.Body))
		assert.Equal(t, content, string(got))
		assertCutBy(t, "Timeout.BodyIdle", 30*s, stub.Result{Err: err, Took: time.Since(start)})
	})
}

func TestBodiesReadInSmallPiecesDoNotMix(t *testing.T) {
	rt := timeout.New(stub.Func(func(req *http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(strings.Repeat(req.URL.RawQuery, 5000)))}, nil
	}))
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Go(func() {
			for call := range 10 {
				word := fmt.Sprint(caller, "-", call)
				resp, err := rt.RoundTrip(stub.Request(t.Context(), "GET", stub.URL+"?"+word, ""))
				if !assert.NoError(t, err) {
					return
				}
				got, _ := io.ReadAll(iotest.OneByteReader(resp.Body))
				assert.Zero(t, strings.Compare(strings.Repeat(word, 5000), string(got)), word)
				_, err = resp.Body.Read(make([]byte, 1)) // by now another body may have the buffer
				assert.Equal(t, io.EOF, err)
				resp.Body.Close()
			}
		})
	}
	callers.Wait()
}

func TestAttemptContextEndsWithTheBody(t *testing.T) {
	for name, tc := range map[string]struct {
		reply stub.Func
		end   func(*http.Response)
	}{
		"at EOF":   {stub.Status(200), func(r *http.Response) { _, _ = io.ReadAll(r.Body) }},
		"at Close": {stub.Status(200), func(r *http.Response) { r.Body.Close() }},
		"a while after an empty body that is never closed": {stub.Status(204), func(*http.Response) { time.Sleep(time.Minute) }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host := stub.NewHost(tc.reply)
				resp, err := timeout.New(host).RoundTrip(stub.Request(t.Context(), "GET", stub.URL, ""))
				require.NoError(t, err)
				ctx := host.Seen()[0].Context()
				assert.NoError(t, ctx.Err())
				tc.end(resp)
				assert.Error(t, ctx.Err())
				assert.NoError(t, resp.Request.Context().Err())
			})
		})
	}
}

// upload returns a POST whose body yields a byte after each pause.
func upload(ctx context.Context, contentType string, each ...time.Duration) *http.Request {
	r, w := io.Pipe()
	go func() {
		pauses(each...)(ctx, w)
		_ = w.Close()
	}()
	req := stub.Request(ctx, "POST", stub.URL, "", "Content-Type", contentType)
	req.Body, req.GetBody, req.ContentLength = r, nil, -1
	return req
}

// reader is a host that reads an upload until its context ends, and then does as then.
func reader(then stub.Func) stub.Func {
	return func(req *http.Request) (*http.Response, error) {
		defer context.AfterFunc(req.Context(), func() { req.Body.Close() })()
		return stub.NewHost(then).RoundTrip(req)
	}
}

func TestUploads(t *testing.T) {
	tight := func(c *timeout.Config) { c.Attempt, c.Total = s, 2*s }
	t.Run("one that moves counts against no limit", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			got := stub.Do(timeout.New(reader(stub.After(29*s, stub.Status(200))), tight), upload(t.Context(), "", 20*s, 20*s, 20*s))
			assert.Equal(t, 200, got.Status)
		})
	})
	t.Run("the wait for headers ends BodyIdle after the last Read", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			assertCutBy(t, "Timeout.Total", 70*s, stub.Do(timeout.New(reader(stub.Hang()), tight), upload(t.Context(), "", 20*s, 20*s)))
		})
	})
	t.Run("a small one that is ready at once gets no extra time", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			assertCutBy(t, "Timeout.Attempt", s, stub.Do(timeout.New(reader(stub.Hang()), tight), upload(t.Context(), "", 0)))
		})
	})
	t.Run("nor does it if the transport stops reading at the declared length", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			host := stub.Func(func(req *http.Request) (*http.Response, error) {
				defer req.Body.Close()
				_, _ = io.CopyN(io.Discard, req.Body, req.ContentLength)
				return stub.Hang()(req)
			})
			req := stub.Request(t.Context(), "POST", stub.URL, "order")
			req.GetBody = nil
			assertCutBy(t, "Timeout.Attempt", s, stub.Do(timeout.New(host, tight), req))
		})
	})
	t.Run("a call with none gets no extra time, however long BodyIdle is", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			rt := timeout.New(stub.Hang(), tight, func(c *timeout.Config) { c.BodyIdle = math.MaxInt64 })
			assertCutBy(t, "Timeout.Attempt", s, stub.GetWithin(time.Hour, rt, stub.URL))
		})
	})
	t.Run("one that stalls is cut", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			assertCutBy(t, "Timeout.Total", 20*s+15*time.Minute, stub.Do(timeout.New(reader(stub.Hang())), upload(t.Context(), "", 20*s, time.Hour)))
		})
	})
	t.Run("a blocked reader does not outlast the caller's deadline", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), s)
			defer cancel()
			req := upload(t.Context(), "", time.Hour).WithContext(ctx)
			assert.Equal(t, s, stub.Do(timeout.New(stub.NewHost(stub.Status(200))), req).Took)
		})
	})
	t.Run("a declared stream may be quiet", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			got := stub.Do(timeout.New(reader(stub.Status(200))), upload(t.Context(), "application/grpc", time.Hour))
			assert.Equal(t, 200, got.Status)
		})
	})
	t.Run("a small replayable body is left unwrapped", func(t *testing.T) {
		host := stub.NewHost(stub.Status(200))
		req := stub.Request(t.Context(), "POST", stub.URL, strings.Repeat("x", 64<<10))
		stub.Do(timeout.New(host), req)
		assert.Equal(t, req.Body, host.Seen()[0].Body)
	})
}

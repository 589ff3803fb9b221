package dropin_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// tight limits show whether time that should not count is counted.
func tight(p *policy) { p.Timeout.Total, p.Timeout.Attempt = 2*time.Second, time.Second }

func countBytes(w http.ResponseWriter, r *http.Request) {
	n, _ := io.Copy(io.Discard, r.Body)
	_, _ = fmt.Fprint(w, n)
}

func assertCutBy(t *testing.T, err error, field string) {
	t.Helper()
	if cut, ok := errors.AsType[*transport.TimeoutError](err); assert.True(t, ok, "got %v", err) {
		assert.Equal(t, field, cut.Field)
	}
}

func TestBodyThatFollowsItsHeadersReadsInFull(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		for _, gap := range []time.Duration{50 * time.Millisecond, 29 * time.Second} {
			s := serve(t, p, flushed(reply(200, ""), after(gap, write("late"))))
			assertAnswer(t, get(t, s.ours(), s.url), 200, "late")
			assertAnswer(t, get(t, tuned(s.base(), tight), s.url), 200, "late")
		}
	})
}

func TestSteadyDownloadFinishes(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, func(w http.ResponseWriter, r *http.Request) {
			for range 60 {
				flushed(write("x"), after(10*time.Second, write("")))(w, r)
			}
		})
		got := get(t, s.ours(), s.url)
		assertAnswer(t, got, 200, strings.Repeat("x", 60))
		assert.Equal(t, 10*time.Minute, got.Took)
	})
}

func TestSlowConsumerIsNeverCut(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, reply(200, strings.Repeat("x", 100_000)))
		resp := open(t, s.ours(), s.url)
		defer resp.Body.Close()
		for range 10 {
			time.Sleep(time.Hour)
			_, err := io.CopyN(io.Discard, resp.Body, 10_000)
			require.NoError(t, err)
		}
	})
}

func TestSteadyUploadFinishes(t *testing.T) {
	answerFirst := func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_, _ = control.EnableFullDuplex(), control.Flush()
		countBytes(w, r)
	}
	for name, handler := range map[string]http.HandlerFunc{"answered at its end": countBytes, "with headers sent first": answerFirst} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				s := serve(t, p, handler)
				for _, rt := range []http.RoundTripper{s.ours(), tuned(s.base(), tight)} {
					got := stub.Do(rt, oneShot(t, http.MethodPut, s.url, trickle(60, 10*time.Second)))
					assertAnswer(t, got, 200, "60")
					assert.Equal(t, 10*time.Minute, got.Took)
				}
			})
		})
	}
}

func TestUploadThatSitsInSocketBuffersFinishes(t *testing.T) {
	// The link takes in the last 8 MiB at once, and needs 20 s to deliver them.
	const size, perSecond = 10 << 20, 400 << 10
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, countBytes)
		s.uplink = perSecond
		assertAnswer(t, call(t, s.ours(), http.MethodPut, s.url, strings.Repeat("x", size)), 200, fmt.Sprint(size))
		assert.Equal(t, 1, s.count())
	})
	bubble(t, "with a ping queued behind it", func(t *testing.T) {
		// Until it reads, the server has no cause to send a frame.
		s := serve(t, http2, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(20 * time.Second)
			countBytes(w, r)
		})
		s.uplink = 50_000
		for _, rt := range []http.RoundTripper{s.plain, s.ours()} {
			assertAnswer(t, call(t, rt, http.MethodPost, s.url, strings.Repeat("x", 1_000_000)), 200, "1000000")
		}
	})
}

func TestStalledUploadIsCut(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		got := stub.Do(s.ours(), oneShot(t, http.MethodPut, s.url, readerFunc(func(p []byte) (int, error) { return len(p), nil })))
		assertCutBy(t, got.Err, "Timeout.Total")
		assert.Equal(t, 15*time.Minute, got.Took)
	})
}

func TestUploadFromAStalledPipeIsCut(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, hang)
		body, send := io.Pipe()
		defer time.AfterFunc(time.Hour, func() { _ = send.Close() }).Stop()
		got := stub.Do(s.ours(), oneShot(t, http.MethodPut, s.url, body))
		assertCutBy(t, got.Err, "Timeout.Total")
		assert.Equal(t, 15*time.Minute, got.Took)
	})
}

func TestStalledBodyFailsAfterBodyIdle(t *testing.T) {
	for name, row := range map[string]struct {
		start http.HandlerFunc
		want  string
		limit time.Duration
	}{
		"half of a known length": {reply(200, "half", "Content-Length", "8"), "half", 0},
		"half of a JSON answer":  {reply(200, `{"a":`, "Content-Type", "application/json"), `{"a":`, 0},
		"before its first byte":  {reply(200, "", "Content-Length", "8"), "", 0},
		"inside a gzip header":   {reply(200, "\x1f\x8b", "Content-Encoding", "gzip"), "", 15 * time.Minute},
		"of a 404":               {reply(404, "half"), "half", 0},
	} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				s := serve(t, p, flushed(row.start, hang))
				got := get(t, s.ours(), s.url)
				assertCutBy(t, got.Err, "Timeout.BodyIdle")
				assert.Equal(t, row.want, got.Content)
				assert.Equal(t, cmp.Or(row.limit, 30*time.Second), got.Took)
			})
		})
	}
}

func TestSlowAnswerIsWaitedFor(t *testing.T) {
	const second, minute = time.Second, time.Minute
	for name, row := range map[string]struct {
		method, query   string
		takes, deadline time.Duration
	}{
		"a POST of 35 s":                 {"POST", "", 35 * second, 0},
		"a POST of 20 minutes given 30":  {"POST", "", 20 * minute, 30 * minute},
		"a GET of 25 s":                  {"GET", "", 25 * second, 0},
		"a GET of 12 s given 15 s":       {"GET", "", 12 * second, 15 * second},
		"a GET of 90 s given 2 minutes":  {"GET", "", 90 * second, 2 * minute},
		"a GET that asks to wait 60 s":   {"GET", "?wait=60s", 62 * second, 0},
		"a GET that blocks on its index": {"GET", "?index=7", 5 * minute, 0},
	} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				s, ctx := serve(t, p, after(row.takes, reply(200, "done"))), t.Context()
				if row.deadline > 0 {
					ctx = within(t, row.deadline)
				}
				got := stub.Do(s.ours(), stub.Request(ctx, row.method, s.url+row.query, ""))
				assertAnswer(t, got, 200, "done")
				assert.Equal(t, row.takes, got.Took)
				assert.Equal(t, 1, s.count())
			})
		})
	}
}

func TestInterimResponseIsASignOfLife(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, func(w http.ResponseWriter, r *http.Request) {
			for range 10 {
				time.Sleep(5 * time.Second)
				w.WriteHeader(http.StatusProcessing)
			}
			reply(200, "done")(w, r)
		})
		assertAnswer(t, get(t, s.ours(), s.url), 200, "done")
		assert.Equal(t, 1, s.count())
	})
}

func TestUndeclaredStreamMayPauseBetweenMessages(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p)
		for _, row := range []struct {
			query, first string
			pause        time.Duration
		}{
			{"", "", 10 * time.Minute}, {"", "{}\n", 10 * time.Minute}, {"?watch=true", "\x00\x01", time.Hour}, {"?follow=1", "log", time.Hour},
		} {
			s.play(flushed(reply(200, row.first, "Content-Type", "application/json"), after(row.pause, write("next"))))
			assertAnswer(t, get(t, s.ours(), s.url+row.query), 200, row.first+"next")
		}
	})
}

func TestQuietStreamStaysOpen(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p)
		rt := s.ours()
		for _, kind := range []string{
			"text/event-stream", "Text/Event-Stream; charset=UTF-8", "text/event-stream ;charset=utf-8",
			"application/grpc", "application/grpc+proto", "application/grpc-web-text", "application/connect+json",
			"application/x-ndjson", "multipart/x-mixed-replace; boundary=frame",
			"application/json;stream=watch", "application/vnd.kubernetes.protobuf;stream=watch",
			"application/vnd.docker.multiplexed-stream",
		} {
			s.play(flushed(reply(200, "a", "Content-Type", kind), after(10*time.Minute, write("b"))))
			got := get(t, rt, s.url)
			assert.NoError(t, got.Err, kind)
			assert.Equal(t, "ab", got.Content, kind)
		}
	})
	bubble(t, "a gRPC upload that is quiet before any headers", func(t *testing.T) {
		s := serve(t, http2, countBytes)
		req := oneShot(t, http.MethodPost, s.url, trickle(2, 10*time.Minute), "Content-Type", "application/grpc")
		assertAnswer(t, stub.Do(s.ours(), req), 200, "2")
	})
	bubble(t, "a CONNECT tunnel", func(t *testing.T) {
		s := serve(t, http2, echoLines)
		body, send := io.Pipe()
		resp, err := s.ours().RoundTrip(oneShot(t, http.MethodConnect, s.url, body))
		require.NoError(t, err)
		defer resp.Body.Close()
		assertEchoes(t, send, resp.Body, 0, 10*time.Minute)
	})
}

func TestCancelEndsEveryWaitWithTheCallersCause(t *testing.T) {
	busy := stub.Status(503, "Retry-After", "5")
	stalled := func(req *http.Request) (*http.Response, error) {
		resp, err := stub.Stream(func(ctx context.Context, _ io.Writer) { <-ctx.Done() })(req)
		resp.StatusCode = 503
		return resp, err
	}
	for name, row := range map[string]struct {
		edit    func(*policy)
		host    stub.Func
		earlier bool // another call goes first
	}{
		"a backoff":                    {nil, busy, false},
		"reading a failed response":    {nil, stalled, false},
		"a wait for a token":           {func(p *policy) { p.Limiter.Rate = 0.1 }, stub.Status(200), true},
		"a wait for the retry's token": {func(p *policy) { p.Limiter.Rate, p.Retry.BaseDelay = 0.1, 0 }, stub.Status(503), false},
		"a wait for a slot":            {func(p *policy) { p.Bulkhead.MaxConcurrent = 1 }, stub.Hang(), true},
		"a wait for the breaker": {func(p *policy) {
			p.Retry.Disabled, p.Breaker.Failures, p.Breaker.MaxWait = true, 1, time.Minute
		}, busy, true},
	} {
		bubble(t, name, func(t *testing.T) {
			rt := tuned(row.host, row.edit)
			if row.earlier {
				go get(t, rt, stub.URL+"?earlier")
				synctest.Wait()
			}
			cause := errors.New("the user left")
			got := stub.Get(canceledAfter(t, 10*time.Millisecond, cause), rt, stub.URL)
			assert.ErrorIs(t, got.Err, cause)
			assert.Equal(t, 10*time.Millisecond, got.Took)
		})
	}
}

func TestClientTimeoutCountsAsTheCallersDeadline(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s, events := serve(t, p, hang), new(stub.Events)
		client := throughClient(&http.Client{Transport: s.ours(resilienthttp.WithObserver(events)), Timeout: 100 * time.Millisecond})
		for range 100 { // the client cancels in two ways, which race
			got := get(t, client, s.url)
			failure, _ := errors.AsType[*url.Error](got.Err)
			require.True(t, failure.Timeout(), "got %v", got.Err)
			require.Equal(t, 100*time.Millisecond, got.Took)
		}
		for _, e := range events.Of(transport.KindCall) {
			require.Equal(t, transport.OutcomeTimeout, e.Outcome)
		}
		assert.Equal(t, 100, s.count())
		assertNeverOpened(t, events)
	})
	bubble(t, "so a long one lifts the automatic limit", func(t *testing.T) {
		rt := resilienthttp.New(stub.NewHost(stub.After(90*time.Second, stub.Reply(200, "done"))))
		client := throughClient(&http.Client{Transport: rt, Timeout: 2 * time.Minute})
		assertAnswer(t, call(t, client, http.MethodPost, stub.URL, "job"), 200, "done")
	})
}

package patience_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestEveryAttemptHasTheOneKeyTheWholeBodyAndItsNumber(t *testing.T) {
	eachCase(t, outages, func(t *testing.T, fault stub.Func) {
		host := stub.NewHost(downFor(time.Minute, fault))
		rt := patient(host, func(p *policy) {
			p.Retry.GenerateKeys, p.Limiter.Rate = true, 100
			p.WrapAttempt = func(next http.RoundTripper) http.RoundTripper { return next }
		})
		allSucceed(t, time.Minute, 65*time.Second, post(t.Context(), rt, "order"))
		key := host.Seen()[0].Header.Get("Idempotency-Key")
		require.NotEmpty(t, key)
		for i, seen := range host.Seen() {
			assert.Equal(t, key, seen.Header.Get("Idempotency-Key"))
			assert.Equal(t, "order", seen.Content)
			assert.Equal(t, i+1, resilienthttp.AttemptNumber(seen.Context()))
		}
	})
}

func TestAWriteThatCannotBeResentIsSentOnce(t *testing.T) {
	eachCase(t, map[string]stub.Func{
		"503": unavailable, "reset": outages["reset"], "hang": stub.Hang(),
		"429": answer(http.StatusTooManyRequests, "Retry-After", "1"),
	}, func(t *testing.T, fault stub.Func) {
		host := stub.NewHost(downFor(time.Minute, fault))
		rt := patient(host)
		work(4, 100, func(i int) stub.Result {
			req := stub.Request(t.Context(), http.MethodPost, stub.URL, item(i))
			if i%2 == 0 { // a key is of no use without the body
				req.GetBody, req.Header = nil, stub.Header("Idempotency-Key", item(i))
			}
			return stub.Do(rt, req)
		})
		contents := map[string]bool{}
		for _, seen := range host.Seen() {
			contents[seen.Content] = true
		}
		assert.Len(t, contents, 100)
		assert.Equal(t, 100, host.Count())
	})
}

// ledger makes bodies that count their closes.
type ledger struct {
	mu     sync.Mutex
	bodies []*counted
}

type counted struct {
	io.Reader
	closes atomic.Int32
}

func (c *counted) Close() error {
	c.closes.Add(1)
	return nil
}

func (l *ledger) open() (io.ReadCloser, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	body := &counted{Reader: strings.NewReader("content")}
	l.bodies = append(l.bodies, body)
	return body, nil
}

// respond gives each response of next a body from the ledger, and closes the request's.
func (l *ledger) respond(next http.RoundTripper) http.RoundTripper {
	return stub.NewHost(func(req *http.Request) (*http.Response, error) {
		bodiless := req.WithContext(req.Context())
		bodiless.Body = nil
		resp, err := next.RoundTrip(bodiless)
		if err == nil {
			resp.Body, _ = l.open()
			resp.ContentLength = -1
		}
		return resp, err
	})
}

func TestEveryBodyIsClosedOnceHoweverTheWaitEnds(t *testing.T) {
	eachCase(t, obstacles, func(t *testing.T, blocked obstacle) {
		var books ledger
		rt := blocked(t, time.Minute, func(p *policy) { p.WrapAttempt = books.respond })
		stub.Together(40, func(i int) stub.Result {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			switch after := time.Duration(i) * time.Second; i % 4 {
			case 1:
				time.AfterFunc(after, cancel)
			case 2:
				ctx = resilienthttp.WithTotalTimeout(ctx, after)
			case 3:
				ctx = resilienthttp.WithPatience(ctx, after)
			}
			req := stub.Request(ctx, http.MethodPost, stub.URL, "content", "Idempotency-Key", item(i))
			req.Body, _ = books.open()
			req.GetBody = books.open
			r := stub.Do(rt, req)
			if r.Resp != nil {
				assert.Equal(t, "content", r.Content, "the last response is whole")
			}
			return r
		})
		synctest.Wait()
		for _, body := range books.bodies {
			require.Equal(t, int32(1), body.closes.Load())
		}
	})
}

package dropin_test

import (
	"context"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestOurTimeoutIsATimeoutToEveryCheck(t *testing.T) {
	for field, edit := range map[string]func(*policy){
		"Timeout.Total":   nil,
		"Timeout.Attempt": func(p *policy) { p.Timeout.Attempt = time.Second },
		"Timeout.Connect": func(p *policy) { p.Timeout.Connect = time.Second },
	} {
		t.Run(field, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				s := serve(t, p, hang)
				if field == "Timeout.Connect" {
					s.plain.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
						<-ctx.Done()
						return nil, &net.OpError{Op: "dial", Net: "tcp", Err: ctx.Err()}
					}
				}
				err := get(t, throughClient(&http.Client{Transport: tuned(s.base(), edit)}), s.url).Err

				var failure *url.Error
				require.ErrorAs(t, err, &failure)
				assert.True(t, failure.Timeout())
				assert.True(t, os.IsTimeout(err))
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				assert.NotErrorIs(t, err, context.Canceled)
				assert.ErrorContains(t, err, field)
			})
		})
	}
}

func TestLastingErrorIsMetOnceAndKeepsItsType(t *testing.T) {
	fail := func(t *testing.T, s *server, url string, header ...string) error {
		events := new(stub.Events)
		err := get(t, throughClient(&http.Client{Transport: s.ours(resilienthttp.WithObserver(events))}), url, header...).Err
		assert.Equal(t, 1, events.Of(transport.KindCall)[0].Attempt)
		return err
	}
	bubble(t, "an untrusted certificate", func(t *testing.T) {
		s := serve(t, http2, hang)
		s.plain.TLSClientConfig.RootCAs = x509.NewCertPool()
		assert.ErrorAs(t, fail(t, s, s.url), new(x509.UnknownAuthorityError))
	})
	bubble(t, "a certificate for another name", func(t *testing.T) {
		assert.ErrorAs(t, fail(t, serve(t, http2, hang), stub.URL), new(x509.HostnameError))
	})
	bubble(t, "HTTPS to a plain port", func(t *testing.T) {
		assert.ErrorIs(t, fail(t, serve(t, http1, hang), stub.URL), http.ErrSchemeMismatch)
	})
	bubble(t, "an unknown name", func(t *testing.T) {
		s := serve(t, http1, hang)
		s.plain.DialContext = func(context.Context, string, string) (net.Conn, error) {
			return nil, &net.OpError{Op: "dial", Net: "tcp", Err: &net.DNSError{Err: "no such host", IsNotFound: true}}
		}
		assert.ErrorAs(t, fail(t, s, s.url), new(*net.DNSError))
	})
	bubble(t, "a header value with a newline", func(t *testing.T) {
		s := serve(t, http1, hang)
		assert.ErrorContains(t, fail(t, s, s.url, "X-Note", "a\nb"), "invalid header field value")
	})
}

func TestRefusedConnectionKeepsItsErrnoThroughRetries(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, hang)
		s.refuse.Store(100)
		assert.ErrorIs(t, call(t, s.ours(), http.MethodPost, s.url, "pay").Err, syscall.ECONNREFUSED)
		assert.EqualValues(t, 3, s.dialled.Load())
	})
}

func TestHopelessWaitForATokenIsRefusedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := throughClient(&http.Client{Transport: tuned(stub.Status(204), func(p *policy) { p.Limiter.Rate = 1.0 / 60 })})
		require.NoError(t, get(t, client, stub.URL).Err)

		got := stub.GetWithin(time.Second, client, stub.URL)
		assert.ErrorIs(t, got.Err, limiter.ErrLimited)
		assert.False(t, os.IsTimeout(got.Err))
		assert.Zero(t, got.Took)
		refusal, ok := errors.AsType[*transport.RejectedError](got.Err)
		require.True(t, ok)
		assert.Equal(t, "api.test", refusal.Host)

		time.Sleep(refusal.RetryAfter)
		assert.NoError(t, stub.GetWithin(time.Second, client, stub.URL).Err, "it said when to try again")
	})
}

func TestSilentlyDeadConnectionIsLeft(t *testing.T) {
	for name, edit := range map[string]func(*policy){
		"by the next call":          nil,
		"by the retry of a timeout": func(p *policy) { p.Timeout.Attempt = 5 * time.Second },
		"by a hedge":                hedging,
	} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				s := serve(t, p)
				rt := tuned(s.base(), edit)
				earnHedge(t, s, rt)
				s.eachLink(func(l *link) { l.silent.Store(true) })
				if edit == nil {
					assertCutBy(t, get(t, rt, s.url).Err, "Timeout.Total")
				}
				for range 3 {
					assertAnswer(t, get(t, rt, s.url), 200, "ok")
				}
				assert.LessOrEqual(t, s.dialled.Load(), int32(3))
			})
		})
	}
}

func TestUploadsLeaveASilentlyDeadConnection(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, reply(200, "stored"))
		rt := s.ours()
		upload := func() stub.Result { return call(t, rt, http.MethodPut, s.url, strings.Repeat("x", 100_000)) }
		assertAnswer(t, upload(), 200, "stored")
		s.eachLink(func(l *link) { l.silent.Store(true) })
		upload()
		time.Sleep(2 * time.Minute)
		assertAnswer(t, upload(), 200, "stored")
	})
}

func TestCallersOwnErrorIsNotTakenForOurs(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, hang)
		rt := s.ours()
		late := stub.GetWithin(time.Second, rt, s.url).Err
		assert.ErrorIs(t, late, context.DeadlineExceeded)
		assert.NotErrorAs(t, late, new(*transport.TimeoutError))

		canceled := stub.Get(canceledAfter(t, time.Second, nil), rt, s.url).Err
		assert.ErrorIs(t, canceled, context.Canceled)
		assert.False(t, os.IsTimeout(canceled))
	})
}

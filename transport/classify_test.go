package transport_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestClassifyStatus(t *testing.T) {
	for want, codes := range map[transport.Class][]int{
		transport.Success:   {101, 200, 304, 400, 401, 404, 409, 501, 505, 600},
		transport.Transient: {408, 500, 502, 503, 504, 529},
		transport.Throttled: {429},
	} {
		for _, code := range codes {
			assert.Equal(t, want, transport.Classify(&http.Response{StatusCode: code}, nil), "%d", code)
		}
	}
}

func TestHostsAdviceOverrulesTheStatusOnRetrying(t *testing.T) {
	for _, tc := range []struct {
		status int
		advice string
		want   transport.Class
	}{
		{409, "true", transport.Throttled},
		{503, " False", transport.Failed},
		{429, "false", transport.Inconclusive},
		{503, "true", transport.Transient},
		{404, "false", transport.Success},
		{503, "maybe", transport.Transient},
		{200, "true", transport.Success},
	} {
		for _, name := range []string{"X-Should-Retry", "Stripe-Should-Retry"} {
			resp := &http.Response{StatusCode: tc.status, Header: stub.Header(name, tc.advice)}
			assert.Equal(t, tc.want, transport.Classify(resp, nil), "%d with %s: %s", tc.status, name, tc.advice)
		}
	}
}

func TestForbiddenIsThrottledOnlyIfItSaysSo(t *testing.T) {
	for want, headers := range map[transport.Class][][]string{
		transport.Throttled: {
			{"Retry-After", "60"}, {"X-RateLimit-Remaining", " 0"}, {"X-RateLimit-Remaining", "0.0"},
		},
		transport.Success: {
			nil, {"Retry-After", "never"}, {"X-RateLimit-Remaining", "10"}, {"X-RateLimit-Remaining", ""},
			{"X-RateLimit-Used", "0"}, {"RateLimit", `"minute";r=5;t=0`}, {"X-Days-Remaining", "0"},
			// These go on every answer, so they say only that this request took the last of the quota.
			{"X-Rate-Limit-Remaining", "0"}, {"X-RateLimit-Remaining-Requests", "0"}, {"RateLimit-Remaining", "0;w=60"},
			{"RateLimit", `"day";r=9, "minute";r=0;t=30`}, {"RateLimit", "limit=10, Remaining=0, reset=5"},
		},
	} {
		for _, header := range headers {
			assert.Equal(t, want, transport.Classify(&http.Response{StatusCode: http.StatusForbidden, Header: stub.Header(header...)}, nil), header)
		}
	}
}

func TestClassifyError(t *testing.T) {
	op := func(op string, err error) error { return &net.OpError{Op: op, Net: "tcp", Err: err} }
	for want, errs := range map[transport.Class][]error{
		transport.Transient: {
			op("dial", syscall.EHOSTUNREACH), syscall.ECONNRESET, io.EOF, fmt.Errorf("broken: %w", io.ErrUnexpectedEOF),
			os.ErrDeadlineExceeded, &transport.TimeoutError{}, op("dial", &net.DNSError{IsTemporary: true}),
			errors.New("http2: client connection lost"), errors.New("stream error: stream ID 3; INTERNAL_ERROR"),
			&net.DNSError{IsTimeout: true}, &net.DNSError{IsTemporary: true}, net.ErrClosed, syscall.ECONNABORTED, syscall.EPIPE,
			op("local error", errors.New("tls: bad record MAC")), errors.New("Service Unavailable"), errors.New("Gateway Timeout"),
		},
		transport.Failed: {
			op("dial", &net.DNSError{IsNotFound: true}), op("proxyconnect", &tls.CertificateVerificationError{Err: io.EOF}),
			op("remote error", errors.New("tls: certificate required")), op("local error", errors.New("tls: unexpected message")),
			tls.RecordHeaderError{}, op("proxyconnect", tls.RecordHeaderError{}),
			errors.New("unknown"), &url.Error{Err: errors.New("token refused")},
		},
		transport.Inconclusive: {&transport.RejectedError{}},
	} {
		for _, err := range errs {
			assert.Equal(t, want, transport.Classify(nil, err), "%#v", err)
		}
	}
}

func TestRejectedErrorSaysWhenToTryAgain(t *testing.T) {
	err := &transport.RejectedError{Host: "api.test", RetryAfter: 1500*time.Millisecond + 7, Err: errors.New("closed for lunch")}
	assert.EqualError(t, err, `resilienthttp: call to "api.test" refused: closed for lunch; try again in 1.5s`)
}

func TestRuleRoundsItsSpan(t *testing.T) {
	for span, want := range map[time.Duration]string{4_123_456_789: "4.1s", 123_456_789: "123ms", 456_789: "457µs"} {
		assert.Equal(t, "Timeout.Total is "+want, transport.Rule{Name: "Timeout.Total", Span: span}.String())
	}
}

func TestPeekWithNothingToReadReturnsNil(t *testing.T) {
	assert.Nil(t, transport.Peek(&http.Response{StatusCode: http.StatusOK, ContentLength: -1}, 8, time.Second))
	for _, size := range []int{0, -1} {
		resp := &http.Response{StatusCode: http.StatusOK, ContentLength: 4, Body: io.NopCloser(strings.NewReader("text"))}
		assert.Nil(t, transport.Peek(resp, size, time.Second))
	}
}

package transport

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"

	"github.com/resilienthttp/resilienthttp/internal/enum"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/internal/nethttp"
	"github.com/resilienthttp/resilienthttp/internal/quota"
)

// Class is what the result of an attempt means to the layers.
//
//	Class         Retry  Breaker  Fallback
//	Success       no     success  no
//	Transient     yes    failure  yes
//	Throttled     yes    neither  yes
//	Failed        no     failure  yes
//	Inconclusive  no     neither  yes
//	Abandoned     no     neither  no
//
// No class makes an unsafe request safe to resend.
type Class uint8

const (
	// Inconclusive is no answer, through no fault of the host: a local refusal,
	// or a deadline too short to judge by.
	Inconclusive Class = iota
	// Success is an answer from a working host, a 404 as much as a 200.
	Success
	// Transient is a failure that may pass: a 503, a timeout, a lost connection.
	Transient
	// Throttled is a working host that asks for the request again later.
	Throttled
	// Failed is a failure that a retry would meet again, such as a bad certificate.
	Failed
	// Abandoned is the caller's own doing: a cancellation or a malformed request.
	Abandoned
)

// String returns the name of the class in lower case.
func (c Class) String() string {
	return enum.Name(c, Inconclusive, "inconclusive", "success", "transient", "throttled", "failed", "abandoned")
}

// Classifier judges one attempt, of which either resp or err is nil. It must
// not read resp.Body but through [Peek], and is called from many goroutines.
//
// It is not asked about the caller's own cancellation, deadline, malformed
// request or failed body reader.
type Classifier func(resp *http.Response, err error) Class

// Classify is the default [Classifier].
//
// A 408 and any 5xx but 501 and 505 are [Transient], a 429 is [Throttled], and
// any other status is a [Success]. A 403 with Retry-After or with an X-RateLimit-Remaining
// of 0, which is how GitHub throttles, counts as a 429. From 400 up, an X-Should-Retry or
// Stripe-Should-Retry header overrules the status on whether to retry.
//
// A timeout, a refused or lost connection and a temporary DNS error are
// Transient, a [RejectedError] is [Inconclusive], and any other error has [Failed].
func Classify(resp *http.Response, err error) Class {
	if err != nil {
		return classifyError(err)
	}
	if resp.StatusCode < http.StatusBadRequest {
		return Success
	}
	class := classifyStatus(resp)
	switch advice := retryAdvice(resp.Header); {
	case advice == "true" && class == Success:
		return Throttled
	case advice == "false" && class == Transient:
		return Failed
	case advice == "false" && class == Throttled:
		return Inconclusive
	}
	return class
}

func classifyStatus(resp *http.Response) Class {
	_, throttled := quota.Refusal(resp)
	switch code := resp.StatusCode; {
	case throttled:
		return Throttled
	case code == http.StatusNotImplemented, code == http.StatusHTTPVersionNotSupported:
		return Success // these never pass, and the host is up to say so
	case code == http.StatusRequestTimeout, code/100 == 5:
		return Transient
	}
	return Success
}

func retryAdvice(h http.Header) string {
	advice := header.Get(h, "X-Should-Retry")
	if advice == "" {
		advice = header.Get(h, "Stripe-Should-Retry")
	}
	return strings.ToLower(advice)
}

func classifyError(err error) Class {
	switch {
	case is[*RejectedError](err):
		return Inconclusive
	case is[*tls.CertificateVerificationError](err), is[tls.RecordHeaderError](err), isTLSAlert(err):
		return Failed
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok && !dns.IsTemporary && !dns.IsTimeout {
		return Failed
	}
	if isNetworkFault(err) || isLostConnection(err) {
		return Transient
	}
	return Failed
}

// isTLSAlert leaves out the alert for a record that was damaged on its way.
func isTLSAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && (op.Op == "remote error" || op.Op == "local error") && !nethttp.IsDamagedRecord(op)
}

// isNetworkFault looks past a *url.Error, which is a net.Error whatever it holds.
func isNetworkFault(err error) bool {
	return neterr.IsTimeout(err) || is[*net.OpError](err) || is[*net.DNSError](err) || isConnectionErrno(err)
}

func isLostConnection(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, net.ErrClosed) ||
		nethttp.IsLostConnection(err) || nethttp.IsProxyFault(err)
}

func isConnectionErrno(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET) ||
		errors.Is(err, syscall.ECONNABORTED) || errors.Is(err, syscall.EPIPE)
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

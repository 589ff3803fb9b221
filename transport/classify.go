package transport

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/enum"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/neterr"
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
	switch {
	case err == nil:
		return classifyResponse(resp)
	case neterr.Is[*RejectedError](err):
		return Inconclusive
	case neterr.IsTransient(err):
		return Transient
	}
	return Failed
}

func classifyResponse(resp *http.Response) Class {
	if resp.StatusCode < http.StatusBadRequest {
		return Success
	}
	_, throttled := quota.Refusal(resp)
	transient := neterr.IsTransientStatus(resp.StatusCode)
	advice := strings.ToLower(cmp.Or(header.Get(resp.Header, "X-Should-Retry"), header.Get(resp.Header, "Stripe-Should-Retry")))
	switch {
	case transient && advice == "false":
		return Failed
	case transient:
		return Transient
	case throttled && advice == "false":
		return Inconclusive
	case throttled, advice == "true":
		return Throttled
	}
	return Success
}

// Package neterr tells what kind of failure an error or a status is.
package neterr

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"syscall"

	"github.com/resilienthttp/resilienthttp/internal/nethttp"
)

// Is reports whether err is or wraps an E.
func Is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// IsTimeout reports whether err is a timeout of any kind.
func IsTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}

// IsDial reports whether err is a failure to connect.
func IsDial(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

// lost are the errors of a connection that was refused, or has ended too soon.
var lost = []error{io.EOF, io.ErrUnexpectedEOF, net.ErrClosed, syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.ECONNABORTED, syscall.EPIPE}

// IsTransient reports whether err may pass: a timeout, a refused or lost connection, or a temporary DNS error.
func IsTransient(err error) bool {
	if Is[*tls.CertificateVerificationError](err) || Is[tls.RecordHeaderError](err) {
		return false
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return dns.IsTemporary || dns.IsTimeout
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		tlsAlert := op.Op == "remote error" || op.Op == "local error"
		return !tlsAlert || nethttp.IsDamagedRecord(op)
	}
	isLost := slices.ContainsFunc(lost, func(target error) bool { return errors.Is(err, target) })
	return isLost || IsTimeout(err) || nethttp.IsLostConnection(err) || nethttp.IsProxyFault(err)
}

// IsTransientStatus reports whether a status is a failure that may pass. A 501 and a 505 never do, and the host is up to say so.
func IsTransientStatus(code int) bool {
	permanent := code == http.StatusNotImplemented || code == http.StatusHTTPVersionNotSupported
	return !permanent && (code == http.StatusRequestTimeout || code/100 == 5)
}

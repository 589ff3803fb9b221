// Package neterr tells what kind of network error an error is.
package neterr

import (
	"errors"
	"net"
)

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

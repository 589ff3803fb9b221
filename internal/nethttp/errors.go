package nethttp

import (
	"regexp"
	"slices"
	"strings"
)

// net/http exports no types for these errors, so they are known by their text.

func says(err error, phrases ...string) bool {
	text := err.Error()
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
}

// resetByPeer leaves out a stream error with a cause on our side, such as a hook that has refused a 1xx response.
var resetByPeer = regexp.MustCompile(`stream error: stream ID \d+; \w+($|; received from peer)`)

// IsLostConnection reports whether err is a connection or an HTTP/2 stream that has ended too soon.
func IsLostConnection(err error) bool {
	return resetByPeer.MatchString(err.Error()) || says(err,
		"http: server closed idle connection", "net/http: cannot rewind body after connection loss",
		"http2: client connection", "http2: client conn ", "http2: server sent GOAWAY", "http2: Transport received",
		"connection error: ")
}

// IsStreamReset reports whether err has ended one HTTP/2 stream, and not its connection.
func IsStreamReset(err error) bool { return says(err, "stream error: stream ID") }

// IsProxyFault reports whether err is a proxy's 502, 503 or 504 to a CONNECT.
func IsProxyFault(err error) bool {
	return slices.Contains([]string{"Bad Gateway", "Service Unavailable", "Gateway Timeout"}, err.Error())
}

// WantedGetBody reports whether net/http gave up a safe resend only because it could not rewind the body.
func WantedGetBody(err error) bool {
	if says(err, "cannot retry err") {
		return says(err, "REFUSED_STREAM", "graceful shutdown GOAWAY")
	}
	return says(err, "cannot rewind body after connection loss")
}

// IsDamagedRecord reports whether err is the TLS alert for a record that was damaged on its way.
func IsDamagedRecord(err error) bool { return says(err, "bad record MAC") }

// Package longpoll recognises requests that ask the server to hold its answer
// back or to keep sending. It goes by the names that APIs commonly use, in any
// letter case.
package longpoll

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/header"
)

// Waits reports whether req asks the server to wait before it answers, as with
// ?wait=60s, ?index=7, ?watch=true or "Prefer: wait=10". A value such as false or
// 0 does not ask.
//
// The duration is the longest that req states, or 0 if it states none. A bare
// number is taken for seconds unless its name says milliseconds, so the caller
// should put a limit on the result.
func Waits(req *http.Request) (longest time.Duration, asks bool) {
	note := func(p param) {
		if p.waits {
			longest, asks = max(longest, p.duration), true
		}
	}
	for name, value := range header.Pairs(req.URL.RawQuery, "&") {
		note(readParam(name, value))
	}
	for name, value := range header.Pairs(field(req, "Prefer", "prefer"), ",") {
		if header.Is(name, "wait") {
			note(readParam(name, value))
		}
	}
	return longest, asks
}

// AcceptsEvents reports whether req accepts an event stream, whose headers may come only with its first event.
func AcceptsEvents(req *http.Request) bool {
	for media := range header.Pairs(field(req, "Accept", "accept"), ",") {
		if header.Is(media, "text/event-stream") {
			return true
		}
	}
	return false
}

// field returns a header of req as one line. Two look-ups cost less than a search for any letter case.
func field(req *http.Request, name, lower string) string {
	return strings.Join(append(slices.Clip(req.Header[name]), req.Header[lower]...), ",")
}

// Watches reports whether req asks for changes as they happen, as with
// ?watch=true, ?follow=1, ?stream, ?feed=continuous or a path segment "watch".
// The body of its answer may rightly stay quiet for any length of time.
func Watches(req *http.Request) bool {
	for name, value := range header.Pairs(req.URL.RawQuery, "&") {
		if readParam(name, value).watches {
			return true
		}
	}
	for segment := range strings.SplitSeq(req.URL.Path, "/") {
		if header.Is(segment, "watch") {
			return true
		}
	}
	return false
}

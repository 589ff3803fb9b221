// Package fallback answers a call that has failed or been refused: with a stale
// copy of the caller's own last good answer, or with a response of your choice.
//
// It keeps complete 200 answers to GETs as they are read, up to 1 MiB each and
// 64 MiB in all, and serves one only when a call fails, is throttled or is refused
// locally. By default it keeps only those that the server offers for reuse; set
// [Config.MaxStale] to cover the others too. It obeys Cache-Control, drops what a
// write has outdated, and never keeps a long poll, a watch or a health check.
package fallback

import (
	"net/http"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

type decorator = stack.Decorator

// Transport gives fallback answers for one dependency. It is safe for concurrent use.
type Transport struct{ decorator }

// New returns a Transport around next, or around a tuned clone of
// http.DefaultTransport if next is nil. It panics if the edited Config is not valid.
func New(next http.RoundTripper, edits ...func(*Config)) *Transport {
	t, s, cfg := new(Transport), new(store), config.Build(DefaultConfig(), edits)
	stack.Decorate(t, next, stack.RankFallback, func(ch *stack.Chain) { s.Join(cfg, ch) })
	return t
}

// RoundTrip sends req. After a failure or a refusal it returns the stale copy,
// or else the answer of Respond, or else the original result.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return stack.RoundTrip(t, req)
}

// Our answers end their Cache-Status (RFC 9211) with one of these.
const (
	staleMark   = "resilienthttp; "
	respondMark = "resilienthttp-respond"
)

// IsStale reports whether resp is a stored copy served in place of a failure.
// Its Age header says how old it is.
func IsStale(resp *http.Response) bool { return strings.HasPrefix(lastMark(resp), staleMark) }

// IsFallback reports whether resp is not the host's own answer: it is stale, or comes from Respond.
func IsFallback(resp *http.Response) bool {
	mark := lastMark(resp)
	return mark == respondMark || strings.HasPrefix(mark, staleMark)
}

func lastMark(resp *http.Response) string {
	if resp == nil || len(resp.Header["Cache-Status"]) == 0 {
		return ""
	}
	members := resp.Header["Cache-Status"]
	return members[len(members)-1]
}

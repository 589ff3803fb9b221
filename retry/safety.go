package retry

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

const (
	keyHeader    = "Idempotency-Key"
	oldKeyHeader = "X-Idempotency-Key"
)

// repeatable reports whether c's request may reach the host twice.
func (cfg *Config) repeatable(c *stack.Call) bool {
	return c.OnlyReads || hasKey(c.Req) ||
		cfg.Idempotent == AllRequests || cfg.Idempotent == PutAndDelete && isPlainPutOrDelete(c.Req)
}

// canReplay reports whether req can be sent again even after its body has been read.
func canReplay(req *http.Request) bool { return !body.Present(req) || req.GetBody != nil }

// hasBodyToSend reports whether the next attempt of c can be given the whole body.
func hasBodyToSend(c *stack.Call) bool { return canReplay(c.Req) || c.HasBody() }

// isPlainPutOrDelete leaves out a conditional write, whose repeat would fail
// against the first attempt's result.
func isPlainPutOrDelete(req *http.Request) bool {
	plain := req.Method == http.MethodPut || req.Method == http.MethodDelete
	if plain {
		header.Each(req.Header, []string{"If-Match", "If-None-Match", "If-Unmodified-Since"}, func(string) { plain = false })
	}
	return plain
}

func hasKey(req *http.Request) (has bool) {
	header.Each(req.Header, []string{keyHeader, oldKeyHeader}, func(key string) {
		has = has || strings.Trim(key, "\" \t") != "" // an empty key may come in quotes
	})
	return has
}

// declined reports whether resp is the host's word that it did not process the request, and
// that the caller should come back. A plain 503 or a 408 is no such word: http.TimeoutHandler
// and its like send those while the handler is still running.
func declined(resp *http.Response) bool {
	switch stack.Status(resp) {
	case http.StatusTooManyRequests:
		return true
	case http.StatusServiceUnavailable:
		_, asksToWait := header.RetryAfter(resp.Header)
		return asksToWait && !fromGateway(resp)
	}
	return false
}

// fromGateway reports whether a proxy made resp itself. Envoy, Varnish and others
// answer 503, where nginx answers 502, when the server behind them takes a request
// and then drops the connection. Varnish even adds a Retry-After.
func fromGateway(resp *http.Response) bool {
	says := func(name, word string) bool {
		return strings.Contains(strings.ToLower(strings.Join(header.Values(resp.Header, name), ",")), word)
	}
	switch {
	case says("Server", "envoy") && header.Values(resp.Header, "X-Envoy-Upstream-Service-Time") == nil:
	case says("Server", "varnish"), says("Proxy-Status", "error="), says("X-Squid-Error", "err_"):
	default:
		return quotesGateway(resp)
	}
	return true
}

// quotesGateway knows a proxy by its error page, which passes unchanged through
// a second proxy that rewrites the headers. It sees only a body that was read ahead.
func quotesGateway(resp *http.Response) bool {
	held, ok := resp.Body.(*body.Prefetched)
	if !ok {
		return false
	}
	page, _ := held.Rest()
	for _, phrase := range [...]string{
		"upstream connect error or disconnect/reset", // Envoy
		"Guru Meditation", // Varnish
		"herokucdn.com/error-pages",
	} {
		if bytes.Contains(page, []byte(phrase)) {
			return true
		}
	}
	return false
}

// withNewKey returns a copy of req with a random UUID as its key.
func withNewKey(req *http.Request) *http.Request {
	var id [16]byte
	_, _ = rand.Read(id[:]) // it never fails
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	return header.With(req, keyHeader, fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]))
}

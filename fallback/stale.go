package fallback

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/cache"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// stale returns the stored answer to the request id, or nil if none may be served.
func (t *Transport) stale(c *stack.Call, key cache.Key, id *identity, failed *http.Response) *http.Response {
	e, ok := t.host.Cache.Get(key)
	now := mono.Now()
	age := e.Age + now.Sub(e.Received)
	if !ok || now >= e.Expires || !accepts(id, age, e.Fresh) {
		return nil
	}
	h := make(http.Header, len(e.Header)+2)
	for _, f := range e.Header {
		h.Add(f.Name, f.Value)
	}
	if e.Vary != nil && *e.Vary != *id.varied(h["Vary"]) {
		return nil
	}

	dropMomentary(h)
	h.Set("Age", strconv.FormatInt(int64(age/time.Second), 10))
	h.Add("Cache-Status", fmt.Sprintf("%s%s; ttl=%d", staleMark, forwarding(c, failed), (e.Fresh-age)/time.Second))
	return &http.Response{
		Header:        h,
		Body:          io.NopCloser(bytes.NewReader(e.Body)),
		ContentLength: int64(len(e.Body)),
		Uncompressed:  e.Uncompressed,
	}
}

// forwarding says whether the host was tried, and what came of it.
func forwarding(c *stack.Call, failed *http.Response) string {
	switch {
	case c.Sends == 0:
		return "hit"
	case failed == nil:
		return "fwd=stale; detail=no-response"
	}
	return "fwd=stale; fwd-status=" + strconv.Itoa(failed.StatusCode)
}

// dropMomentary removes the headers that were true only of the original exchange.
func dropMomentary(h http.Header) {
	for name := range header.List(slices.Clone(h["Connection"])) {
		h.Del(name)
	}
	for name := range h {
		switch name {
		case "Set-Cookie", "Set-Cookie2", "Retry-After", "Retry-After-Ms", "Connection", "Keep-Alive", "Te", "Trailer",
			"Transfer-Encoding", "Upgrade", "Proxy-Connection", "Proxy-Authenticate", "Proxy-Authentication-Info":
			delete(h, name)
		}
		if strings.Contains(name, "Ratelimit") || strings.Contains(name, "Rate-Limit") || strings.HasSuffix(name, "-Call-Limit") {
			delete(h, name)
		}
	}
}

package coalesce

import (
	"net/http"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/identity"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

// The most of a body that is read for sharing, and the longest that this may take.
const (
	maxBytes = 1 << 20
	maxWait  = time.Second
)

// readForSharing reports whether the result may go to every call, and if so reads its body.
// It remembers what it finds for the page's later calls.
func (f *flight) readForSharing(id *identity.Identity) bool {
	r := &f.result
	f.varied = f.variedIn(id)
	f.mu.Lock()
	wanted, known := f.wanted, f.hints.get(f.key.page)
	f.mu.Unlock()
	switch {
	case r.Sends == 0: // a refusal may be for the leader alone, which had little time or a fallback
		return false
	case r.Class == transport.Abandoned:
		return false
	case r.Resp == nil:
		return f.callers.Shares(id, nil, f.key.replaced)
	case !f.headersAllowSharing(id):
		f.remember(inHeaders)
		return false
	case !wanted: // a lone call's body is not read ahead, so an obstacle there stays
		if known.obstacle != inBody {
			f.remember(none)
		}
		return false
	}
	began := mono.Now()
	ahead := body.Prefetch(f.ctx, r.Resp.Body, maxBytes, maxWait)
	r.Resp.Body = ahead
	content, whole := ahead.Rest()
	switch {
	case whole:
		f.content = content
		f.remember(none)
	case len(content) > maxBytes, mono.Now().Sub(began) >= maxWait: // a body that broke shows nothing
		f.remember(inBody)
	}
	return whole
}

// headersAllowSharing reports whether the response to the request id may be shared, if its body fits.
func (f *flight) headersAllowSharing(id *identity.Identity) bool {
	r, resp := &f.result, f.result.Resp
	switch {
	case r.Body == body.Stream, resp.ContentLength > maxBytes:
		return false
	case len(header.Cookies(resp)) > 0, header.Has(resp.Header["Vary"], "*"):
		return false
	case r.Class == transport.Success && header.ParseCacheControl(resp.Header["Cache-Control"]).ForbidsReuse: // error pages say so too, but hold no value made for one caller
		return false
	}
	return f.callers.Shares(id, resp, f.key.replaced)
}

// remember records o for the flight's page, and brings a remembered Vary up to date.
func (f *flight) remember(o obstacle) {
	f.editHint(func(h *hint) {
		h.obstacle = o
		if h.vary != "" {
			h.vary = varyOf(f.result.Resp)
		}
	})
}

// rememberVary keeps apart the page's later calls if they differ in a header that its Vary names.
func (f *flight) rememberVary() {
	f.editHint(func(h *hint) { h.vary = varyOf(f.result.Resp) })
}

// editHint does nothing after a failure, since an error page says nothing of the real one.
func (f *flight) editHint(edit func(*hint)) {
	if f.result.Class != transport.Success {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	h := f.hints.get(f.key.page)
	edit(&h)
	f.hints.set(f.key.page, h)
}

func varyOf(resp *http.Response) string {
	vary := strings.Join(resp.Header["Vary"], ",")
	return strings.Clone(vary[:min(len(vary), maxVary)])
}

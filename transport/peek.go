package transport

import (
	"bytes"
	"cmp"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
)

// Peek returns the first size bytes of resp's body, for a [Classifier]. It returns
// fewer if the body ends or fails, wait passes or the request is cancelled first.
// The caller of the call still reads the whole body, and gets any error in its place.
//
// The response is held back meanwhile, even past Timeout.Total. Peek returns nil at
// once for a nil resp, a declared stream or an upgrade. It does not decompress.
func Peek(resp *http.Response, size int, wait time.Duration) []byte {
	if resp == nil || resp.Body == nil || size <= 0 {
		return nil
	}
	req := cmp.Or(resp.Request, new(http.Request))
	if body.KindOf(req, resp) != body.Ordinary {
		return nil
	}
	ahead := body.Prefetch(req.Context(), resp.Body, size-1, wait)
	resp.Body = ahead
	head, _ := ahead.Rest()
	return bytes.Clone(head[:min(size, len(head))])
}

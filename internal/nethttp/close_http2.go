package nethttp

import (
	"context"
	"net/http"
)

// CloseHTTP2 closes the HTTP/2 connection of t that would carry req, when its requests have ended. Unlike [Close],
// it does so under MaxConnsPerHost too, so the caller must see to that limit.
func CloseHTTP2(t *http.Transport, req *http.Request) {
	ctx, stop := context.WithTimeout(closing{context.WithoutCancel(req.Context())}, stuckWait)
	defer stop()
	bad := unwritable(req).WithContext(ctx)
	bad.Close = true
	_, _ = t.RoundTrip(bad) //nolint:bodyclose // it cannot be written, so it has no response
}

package fallback

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// write drops the answers that req may have outdated: those for its path and the
// paths above, and likewise for a location that its answer names.
//
// The paths below go too, as /users/7/keys does with a DELETE of /users/7. A POST
// spares them, since it usually adds to a collection and leaves its members alone.
func (k *keeper) write(c stack.Call, next stack.Caller) (r stack.Result) {
	req, written, target := c.Req, placeOf(&c), *c.Req.URL // a transport underneath may change the URL in place

	r.MayHaveArrived = true // which stays after a panic, whose outcome is unknown
	defer func() {
		resp := r.Resp
		declined := r.Sends == 1 && !r.Resent && saysNothingChanged(r.Status())
		if !r.MayHaveArrived || declined {
			return
		}
		k.store.outdate(written, req.Method != http.MethodPost)
		if resp == nil {
			return
		}
		header.Each(resp.Header, []string{"Location", "Content-Location"}, func(location string) {
			if path, ok := pathOnSameHost(target, req.Host, location); ok {
				k.store.outdate(written.at(path), false)
			}
		})
	}()
	return next(c)
}

// pathOnSameHost resolves location against target. One host must not be able to
// drop the answers of another, so it reports false for a location elsewhere. The
// server may know itself by the request's Host, or by another scheme behind a proxy.
func pathOnSameHost(target url.URL, host, location string) (string, bool) {
	u, err := target.Parse(location)
	if err != nil {
		return "", false
	}
	there, _ := hostname.Of(u)
	here, _ := hostname.Of(&target)
	return u.Path, there.String() == here.String() || strings.EqualFold(u.Host, host)
}

// saysNothingChanged reports whether a write was declined. A 404, 409, 410 or 412 does
// not count, since it says that our copy is out of date already. Nor does a 408,
// which some servers send while the handler is still running.
func saysNothingChanged(status int) bool {
	switch status {
	case http.StatusNotFound, http.StatusConflict, http.StatusGone, http.StatusPreconditionFailed, http.StatusRequestTimeout:
		return false
	}
	return status/100 == 4
}

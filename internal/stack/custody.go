package stack

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/body"
)

// custody is what send has done with the bodies of a call. A panic returns no
// Result, so this is the one record that is shared: send writes it, and RoundTrip
// reads it when the call is over. [Call.Cutoff] also reads it, to tell a retry.
type custody struct {
	requestSent bool // the base transport has been given an attempt
	bodyGone    bool // it has kept the caller's request body, and will close it
	// The latest response of each of two attempts that may run side by side.
	latest, latestBeside *http.Response
}

// HasBody reports whether the caller's own request body, unread and open, is there for the next attempt.
func (c *Call) HasBody() bool { return !c.custody.bodyGone }

// reclaim takes back the body of an attempt that never left, or that panicked and so has a zero result.
func (c *custody) reclaim(upload *body.Upload, r *Result) {
	if upload.Reclaim(!r.MayHaveArrived) {
		c.bodyGone = false
	}
}

func (c *custody) closeOrphans(req *http.Request, returned bool) {
	if !c.bodyGone {
		body.CloseRequest(req)
	}
	if !returned {
		body.Discard(c.latest)
		body.Discard(c.latestBeside)
	}
}

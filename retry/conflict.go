package retry

import (
	"fmt"
	"io"
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

var errAnswerLost = fmt.Errorf("retry: the request was sent, but its answer was lost: %w", io.ErrUnexpectedEOF)

// lostAttempt is a call's first keyed attempt that may have arrived, and that the
// host did not answer. A 409 after it is the host saying that it is still running.
type lostAttempt struct {
	resp  *http.Response // from a gateway
	err   error
	class transport.Class
}

func (l *lostAttempt) exists() bool { return l.resp != nil || l.err != nil }

// note keeps the attempt a, if it is the first to be lost.
func (l *lostAttempt) note(req *http.Request, a *stack.Attempt, resp *http.Response, err error) {
	status := stack.Status(resp)
	unanswered := err != nil && !a.NeverLeft || status == http.StatusBadGateway || status == http.StatusGatewayTimeout
	switch {
	case !unanswered && !a.Resent, l.exists(), !hasKey(req):
	case unanswered:
		*l = lostAttempt{resp, err, a.Class}
	default:
		*l = lostAttempt{err: errAnswerLost, class: transport.Transient}
	}
}

// keepIfWhole gives up a gateway's response that will be closed before all of it is held.
func (l *lostAttempt) keepIfWhole(resp *http.Response, held *body.Prefetched) {
	if _, whole := held.Rest(); !whole && l.resp == resp {
		l.resp, l.err = nil, errAnswerLost
	}
}

func (l *lostAttempt) stillRunning(latest *http.Response) bool {
	return l.exists() && stack.Status(latest) == http.StatusConflict
}

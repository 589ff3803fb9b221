package fallback

import (
	"cmp"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// Responder returns the answer to a failed call, or nil to let the failure
// stand. Fields that it leaves unset are filled in; the status defaults to 200.
// It must not read req.Body, which may be spent, but may use req.GetBody. It is
// called from many goroutines, and never for a health endpoint.
type Responder func(req *http.Request, cause Cause) *http.Response

// Cause is why a call needs a fallback.
type Cause struct {
	// Status is that of the failed response, or 0 if there is none.
	Status int
	// Err is the error, or nil if there was a response.
	Err error
	// MayHaveArrived is false only if the host certainly did not get the request.
	MayHaveArrived bool
}

// Fixed returns a Responder that answers GET and HEAD with a 200 and content.
// It lets any other method fail, since its caller would take the answer for success.
func Fixed(contentType, content string) Responder {
	return func(req *http.Request, _ Cause) *http.Response {
		if !stack.IsGet(req) && req.Method != http.MethodHead {
			return nil
		}
		resp := &http.Response{Header: http.Header{"Content-Type": {contentType}}, ContentLength: int64(len(content))}
		if req.Method != http.MethodHead {
			resp.Body = io.NopCloser(strings.NewReader(content))
		}
		return resp
	}
}

// DropWrites returns a Responder that answers a failed write with an empty 204,
// so that it is lost in silence. It suits analytics and little else. It lets reads fail.
func DropWrites() Responder {
	return func(req *http.Request, _ Cause) *http.Response {
		if stack.IsRead(req) {
			return nil
		}
		return &http.Response{StatusCode: http.StatusNoContent}
	}
}

// responder tells the layers below that a refused call may get an answer. Only the
// Responder could say for sure, and it must not be asked about a call that may yet be sent.
type responder struct{}

func (responder) MayAnswer(*http.Request) bool { return true }

func (respond Responder) layer(next stack.Caller) stack.Caller {
	return func(c stack.Call) stack.Result {
		if c.Options.NoFallback || isHealthCheck(c.Req.URL.Path) {
			return next(c)
		}
		c.Fallback = responder{}
		r := next(c)
		if !needsAnswer(c, &r) {
			return r
		}
		answer := respond(c.Req, Cause{Status: r.Status(), Err: r.Err, MayHaveArrived: r.MayHaveArrived})
		if answer == nil {
			return r
		}
		answer = complete(*answer, c.Req)
		answer.Header = answer.Header.Clone() // the responder may share one
		answer.Header.Add("Cache-Status", respondMark)
		return substitute(r, answer, stack.Responded)
	}
}

// complete fills in what a response from the wire would have.
func complete(resp http.Response, req *http.Request) *http.Response {
	resp.Request = req
	resp.StatusCode = cmp.Or(resp.StatusCode, http.StatusOK)
	if resp.Status == "" {
		resp.Status = strconv.Itoa(resp.StatusCode) + " " + http.StatusText(resp.StatusCode)
	}
	if resp.Proto == "" {
		resp.Proto, resp.ProtoMajor, resp.ProtoMinor = "HTTP/1.1", 1, 1
	}
	if resp.Header == nil {
		resp.Header = http.Header{}
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	} else if resp.ContentLength == 0 && resp.Body != http.NoBody {
		resp.ContentLength = -1
	}
	return &resp
}

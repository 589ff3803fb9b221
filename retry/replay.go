package retry

import (
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// withNewKey returns a copy of req with a random UUID as its key.
func withNewKey(req *http.Request) *http.Request {
	if req.Header == nil {
		return req // malformed, and net/http will say so
	}
	var id [16]byte
	_, _ = rand.Read(id[:]) // it never fails
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80

	keyed := *req
	keyed.Header = maps.Clone(req.Header)
	maps.DeleteFunc(keyed.Header, func(name string, _ []string) bool { return strings.EqualFold(name, keyHeader) })
	keyed.Header.Set(keyHeader, fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]))
	return &keyed
}

func canReplay(req *http.Request) bool { return !body.Present(req) || req.GetBody != nil }

// resend sends req through layer with a body of its own, so that no two attempts share a reader.
func resend(c *stack.Call, req *http.Request, layer stack.Layer, next stack.Handler) (*http.Response, error) {
	if !body.Present(req) {
		return layer(c, req, next)
	}
	rc, err := req.GetBody()
	if err != nil {
		c.Attempt.Class = transport.Abandoned
		return nil, err
	}
	again, sends := *req, c.Sends
	again.Body = rc
	defer func() {
		if c.Sends == sends {
			body.CloseRequest(&again)
		}
	}()
	return layer(c, &again, next)
}

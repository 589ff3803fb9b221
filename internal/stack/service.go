package stack

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/evidence"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Service is one dependency. It outlasts any policy. Its name and listener are
// set before the first call.
type Service struct {
	Name  string      // empty for a lone decorator, which goes by each request
	Named atomic.Bool // a pattern names it exactly
	// Listener hears every note, with the context of the call concerned. It may be nil.
	Listener func(context.Context, transport.Event)
	// Followers are those of the listeners that want to be told when a call or an attempt begins.
	Followers []transport.CallObserver
	Evidence  evidence.Record
	// Writes counts the attempts of writes that have ended, on any route.
	Writes atomic.Uint64
}

// Note reports a wait, a refusal or a decision that concerns req, or no request
// if req is nil. The listener is a user's code, so no lock may be held.
func (s *Service) Note(req *http.Request, e transport.Event) {
	ctx := context.Background()
	if req != nil {
		ctx = req.Context()
	}
	s.tell(ctx, optionsFrom(ctx), req, e)
}

func (s *Service) tell(ctx context.Context, options *Options, req *http.Request, e transport.Event) {
	if s.Listener == nil && options.Followers == nil {
		return
	}
	e = s.stamp(req, e)
	for _, f := range options.Followers {
		f.ObserveContext(ctx, e)
	}
	if s.Listener != nil {
		s.Listener(ctx, e)
	}
}

// stamp fills in the fields that every event has.
func (s *Service) stamp(req *http.Request, e transport.Event) transport.Event {
	e.Host, e.Named = s.Name, s.Named.Load()
	if req != nil {
		e.Host, e.Method = s.NameFor(req), methodLabel(req.Method)
	}
	return e
}

// NameFor returns the name by which errors call req's host.
func (s *Service) NameFor(req *http.Request) string {
	if s.Name != "" {
		return s.Name
	}
	addr, _ := hostname.Of(req.URL)
	return addr.String()
}

// Timeout returns the error for a cut of req by the policy field that holds limit.
func (s *Service) Timeout(req *http.Request, field string, limit time.Duration) error {
	return &transport.TimeoutError{Host: s.NameFor(req), Field: field, Limit: limit}
}

func methodLabel(method string) string {
	switch method {
	case "":
		return http.MethodGet
	case http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch,
		http.MethodDelete, http.MethodConnect, http.MethodOptions, http.MethodTrace, methodQuery:
		return method
	}
	return "OTHER"
}

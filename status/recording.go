package status

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

// recording follows one call. It is also that call's context, which is how the call's events
// find it. Any call may fail, so each has a recording. To keep that cheap, its story is
// allocated only when something happens beside a first attempt that succeeds.
type recording struct {
	context.Context
	req   http.Request // the call's, with the recording as its context; here, it needs no allocation of its own
	page  *Page        // the context key
	start mono.Time
	route string

	mu     sync.Mutex
	story  *story
	failed bool // the call is in a failure log
	// These describe a first attempt that succeeded, in case its body fails and needs a story.
	status   int
	endpoint string
	took     time.Duration
}

// story is the timeline of a call. The page keeps it, but not the call's context and request.
type story struct {
	mu       sync.Mutex
	timeline resilienthttp.Timeline
}

// Value implements context.Context.
func (r *recording) Value(key any) any {
	if key == r.page {
		return r
	}
	return r.Context.Value(key)
}

// host returns the key of the call's host, whose name is in e.
func (r *recording) host(e *transport.Event) hostKey {
	addr, _ := hostname.Of(r.req.URL)
	return hostKey{e.Host, int(addr.Port)}
}

// add records e. If e is the call's first failure, add returns the story to log. Later ones
// only lengthen that story, so a download that breaks twice counts as one failed call.
func (r *recording) add(e *transport.Event) *story {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch smooth := r.story == nil && e.Attempt == 1 && e.Status != 0 && !failingStatus(e.Status); {
	case smooth && e.Kind == transport.KindAttempt:
		r.status, r.endpoint, r.took = e.Status, e.Endpoint, e.Duration
		return nil
	case smooth && e.Outcome == transport.OutcomeFresh:
		return nil
	case r.story == nil:
		r.story = &story{timeline: resilienthttp.Timeline{Start: time.Now().Add(mono.Until(r.start)), Method: e.Method, Host: e.Host, Route: r.route}}
		if r.status != 0 {
			r.story.add(r.took, transport.Event{Kind: transport.KindAttempt, Attempt: 1, Status: r.status, Endpoint: r.endpoint, Duration: r.took})
		}
	}
	r.story.add(mono.Now().Sub(r.start), *e)
	if r.failed || !isFailure(e) {
		return nil
	}
	r.failed = true
	return r.story
}

func (s *story) add(at time.Duration, e transport.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timeline.Add(resilienthttp.Step{Event: e, At: at})
}

func (s *story) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.timeline.Start.Format(time.DateTime+" ") + s.timeline.String()
}

// MarshalText implements encoding.TextMarshaler.
func (s *story) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

func isFailure(e *transport.Event) bool {
	switch {
	case e.Kind != transport.KindCall:
		return e.Kind == transport.KindBodyFailure
	case e.Outcome == transport.OutcomeFresh:
		return failingStatus(e.Status)
	}
	return e.Outcome != transport.OutcomeCanceled
}

func failingStatus(status int) bool {
	return status >= 500 || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout
}

package stack

import (
	"context"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Options are the changes that a context makes to its calls. A zero field
// leaves the policy in force.
type Options struct {
	Total, Attempt, BodyIdle time.Duration
	MaxAttempts              int
	Patience                 *time.Duration
	NoFallback               bool
	Priority                 *degrade.Priority
	Followers                []transport.CallObserver // of the calls made with this context
	safeMethod, safeURL      string
}

type optionsKey struct{}

// noOptions is read and never written.
var noOptions Options

// optionsFrom returns the options that ctx carries. They must not be changed.
func optionsFrom(ctx context.Context) *Options {
	if o, ok := ctx.Value(optionsKey{}).(*Options); ok {
		return o
	}
	return &noOptions
}

// WithOptions returns a context that carries those of ctx, after edit.
func WithOptions(ctx context.Context, edit func(*Options)) context.Context {
	o := *optionsFrom(ctx)
	edit(&o)
	return context.WithValue(ctx, optionsKey{}, &o)
}

// MarkSafe declares req's method and URL safe to repeat.
func (o *Options) MarkSafe(req *http.Request) {
	if req.URL != nil {
		o.safeMethod, o.safeURL = req.Method, req.URL.String()
	}
}

// MarkedSafe reports whether req has the method and URL given to MarkSafe.
func (o *Options) MarkedSafe(req *http.Request) bool {
	return o.safeMethod == req.Method && o.safeURL == req.URL.String()
}

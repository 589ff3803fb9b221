package resilienthttp

import (
	"log/slog"

	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/setting"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Option configures a [Transport].
type Option func(*options)

// options is what the Options have said. Its rules have only their patterns and edits until newRules completes them.
type options struct {
	rules
	tables    map[routeSource]routeTable
	observers observers
	errs      []error
}

type routeEdit struct {
	pattern string
	edit    func(*Policy)
}

func collect(opts []Option) *options {
	others := new(rule)
	o := &options{tables: map[routeSource]routeTable{}}
	o.rules = rules{others: others, all: []*rule{others}, byPattern: map[hostname.Pattern]*rule{}}
	WithOptions(opts...)(o)
	return o
}

// host returns the rule for a host pattern. For a bad one it notes the error, and returns a rule that nothing uses.
func (o *options) host(text string) *rule {
	pattern, err := parsePattern(text)
	if err != nil {
		o.errs = append(o.errs, err)
		return new(rule)
	}
	return o.ensure(pattern)
}

// WithOptions returns opts as one Option.
func WithOptions(opts ...Option) Option {
	return func(o *options) {
		for _, opt := range opts {
			if opt != nil {
				opt(o)
			}
		}
	}
}

func init() {
	setting.WithFile = func(file *setting.File, option any) any {
		return WithOptions(func(o *options) { o.files = append(o.files, file) }, option.(Option))
	}
}

// WithError makes [Validate], [New] and [Transport.Reload] fail with err, unless it
// is nil. It lets a source of policies that cannot be read show as a failed reload.
func WithError(err error) Option {
	return func(o *options) { o.errs = append(o.errs, err) }
}

// WithDefault edits the policy of every host. All such edits run, in order,
// before those of [WithHost].
func WithDefault(edit func(*Policy)) Option {
	return func(o *options) { o.others.addEdit(edit) }
}

// WithHost edits the policy of the hosts that match pattern: "name", "name:port"
// or "*.suffix". Letter case, a trailing dot, IPv6 brackets and a pasted
// "https://name/" make no difference.
//
// Only the most specific pattern that matches a host applies to it. Edits for
// the same pattern all run, in order. State and limits are kept for each name
// and port, under a wildcard too. A nil edit only names the host, which keeps the
// policy and the routes that it would have had.
func WithHost(pattern string, edit func(*Policy)) Option {
	return func(o *options) { o.host(pattern).addEdit(edit) }
}

// WithRoute edits the policy of some requests to the hosts of a [WithHost] pattern.
// The route is written as for [http.ServeMux], less the host: "POST /export/{id}".
// The most specific route that matches a request applies, and two that conflict are an error.
//
// A route's policy is its host's, and then its own edits. A rate limit or bulkhead
// that it sets holds beside the host's, and its other settings replace the host's.
// A nil edit only names the route, for metrics.
func WithRoute(host, route string, edit func(*Policy)) Option {
	return func(o *options) {
		r := o.host(host)
		r.given = append(r.given, routeEdit{route, edit})
	}
}

// WithObserver tells observer what the client does. It may be given more than
// once. An observer that is a [transport.Watcher] can also read the client's state.
func WithObserver(observer transport.Observer) Option {
	return func(o *options) {
		if observer != nil {
			o.observers = append(o.observers, observer)
		}
	}
}

// WithLogger logs a failed reload at Error; a breaker that opens, an endpoint that rests
// and a fleet store that fails at Warn; other changes at Info; and retries, refusals
// and timeouts at Debug. A line has the context of the call that caused it. Without it, the client prints nothing.
func WithLogger(logger *slog.Logger) Option {
	if logger == nil {
		return nil
	}
	return WithObserver(logObserver{logger})
}

// Validate returns the error with which [New] would panic, or nil. It names
// each bad host, field and value, and what is allowed.
func Validate(opts ...Option) error {
	_, err := newRules(collect(opts))
	return err
}

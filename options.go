package resilienthttp

import (
	"fmt"
	"log/slog"

	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/routetree"
	"github.com/resilienthttp/resilienthttp/internal/setting"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Option configures a [Transport].
type Option func(*options)

// options is what the Options have said.
type options struct {
	edits     edits
	observers observers
	errs      []error
}

func collect(opts []Option) *options {
	o := new(options)
	WithOptions(opts...)(o)
	return o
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

// This marks each edit of a policy file as that file's.
func init() {
	setting.WithFile = func(file *setting.File, option any) any {
		given := collect([]Option{WithDefault(nil), option.(Option)}) // the nil edit lets even an empty file show its hash
		for i := range given.edits {
			given.edits[i].file = file
		}
		return Option(func(o *options) { o.edits = append(o.edits, given.edits...) })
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
	return withEdit(hostname.Pattern{}, routetree.Pattern{}, edit)
}

func withEdit(host hostname.Pattern, route routetree.Pattern, apply func(*Policy)) Option {
	return func(o *options) { o.edits = append(o.edits, edit{host: host, route: route, apply: apply}) }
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
	host, err := parsePattern(pattern)
	if err != nil {
		return WithError(err)
	}
	return withEdit(host, routetree.Pattern{}, edit)
}

// WithRoute edits the policy of some requests to the hosts of a [WithHost] pattern.
// The route is written as for [http.ServeMux], less the host: "POST /export/{id}".
// The most specific route that matches a request applies, and two that conflict are an error.
// But if one of the two is from a policy file, a request that matches both gets the code's edits and then the file's.
//
// The spellings of other routers work too: "/users/:id", "/users/*" (a last * is the rest of the path),
// "ANY /x", and "GET|POST /x", which is two routes. Such a route is ignored if it conflicts with another, and the log says so.
// A host that inherits it keeps it beside its own routes, and the log names any conflict with those.
//
// A route's policy is its host's, and then its own edits. A rate limit or bulkhead
// that it sets holds beside the host's, and its other settings replace the host's.
// A nil edit only names the route, for metrics.
func WithRoute(host, route string, edit func(*Policy)) Option {
	pattern, err := parsePattern(host)
	if err != nil {
		return WithError(err)
	}
	routes, err := routetree.Parse(route)
	if err != nil {
		return WithError(blame(pattern, "", fmt.Errorf("bad route %q: %w", route, err)))
	}
	var opts []Option
	for _, r := range routes {
		opts = append(opts, withEdit(pattern, r, edit))
	}
	return WithOptions(opts...)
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
//
// A breaker's probes are at Debug too, and so is a change that a host has already logged three times in the minute.
func WithLogger(logger *slog.Logger) Option {
	if logger == nil {
		return nil
	}
	return WithObserver(&logObserver{Logger: logger})
}

// Validate returns the error with which [New] would panic, or nil. It names
// each bad host, field and value, and what is allowed.
func Validate(opts ...Option) error {
	_, err := newRules(collect(opts))
	return err
}

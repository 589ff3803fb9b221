package resilienthttp

import (
	"context"
	"weak"

	"github.com/resilienthttp/resilienthttp/transport"
)

type observers []transport.Observer

// listener returns nil if there are no observers, so that nothing is reported.
func (all observers) listener() func(context.Context, transport.Event) {
	if len(all) == 0 {
		return nil
	}
	return func(ctx context.Context, e transport.Event) {
		for _, o := range all {
			if joined, ok := o.(transport.ContextObserver); ok {
				joined.ObserveContext(ctx, e)
			} else {
				o.Observe(e)
			}
		}
	}
}

func (all observers) followers() (followers []transport.CallObserver) {
	for _, o := range all {
		if follower, ok := o.(transport.CallObserver); ok {
			followers = append(followers, follower)
		}
	}
	return followers
}

// reloaded reports a reload. Only a logger gets the text of the error.
func (all observers) reloaded(err error) {
	e := transport.Event{Kind: transport.KindReload, Reason: transport.ReasonApplied}
	if err != nil {
		e.Reason = transport.ReasonError
	}
	for _, o := range all {
		if logger, ok := o.(logObserver); ok && err != nil {
			logger.Error("resilienthttp: policies not reloaded, so the last good ones stay", "error", err.Error())
		} else {
			o.Observe(e)
		}
	}
}

// watch lets the watchers read t's state. A collector lives as long as its
// registry, and must not keep every client that it has seen.
func (all observers) watch(t *Transport) {
	ref := weak.Make(t)
	for _, o := range all {
		if page, ok := o.(interface{ Attach(*Transport) }); ok {
			page.Attach(t)
		}
		if watcher, ok := o.(transport.Watcher); ok {
			watcher.Watch(func() (transport.Status, bool) {
				if t := ref.Value(); t != nil {
					return t.status(), true
				}
				return transport.Status{}, false
			})
		}
	}
}

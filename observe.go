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

func (all observers) reloaded(reason transport.Reason) {
	for _, o := range all {
		o.Observe(transport.Event{Kind: transport.KindReload, Reason: reason})
	}
}

// log calls write with each logger, for what an event has no room for.
func (all observers) log(write func(*logObserver)) {
	for _, o := range all {
		if logger, ok := o.(*logObserver); ok {
			write(logger)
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

// Package conn is the base transport, which lies under all layers and owns the connections.
//
// Healthy hosts share one http.Transport, and are dialled as net/http would dial them. net/http
// cannot be told to stop using one host's connections, so a host that must leave them gets a
// private http.Transport. To leave a connection is to send no more requests on it; those in
// flight run to their end.
//
//	Base   what the user holds
//	hosts  the shared transport, and the table of hosts
//	host   one name and port: which of its addresses and connections have failed, and how to dial it
//	pool   one host's connections in one transport: which failures make the host leave them
package conn

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"runtime"
	"strconv"
	"weak"

	"github.com/resilienthttp/resilienthttp/internal/delivery"
	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/internal/nethttp"
)

// Base is the base transport. Open connections keep its hosts alive but not
// the Base itself, so it is collected once the user drops it, and then closes them.
type Base struct {
	delivery.Safe
	from  *http.Transport
	hosts *hosts
}

// NewBase implements transport.NewBase, which supplies the error type that this package cannot import.
func NewBase(from *http.Transport, idle int, newTimeout TimeoutFunc) http.RoundTripper {
	template := nethttp.NewTemplate(from)
	if template == nil {
		return from
	}
	settings := template.Settings
	settings.MaxIdleConns = max(idle, cmp.Or(from.MaxIdleConns, from.MaxIdleConnsPerHost))
	if from.MaxIdleConnsPerHost >= 0 { // a negative one switches reuse off
		settings.MaxIdleConnsPerHost = max(idle, from.MaxIdleConnsPerHost)
	}
	settings.OnProxyConnectResponse = reportingProxyFaults(settings.OnProxyConnectResponse)

	b := &Base{from: from, hosts: newHosts(template, from.MaxIdleConnsPerHost, newTimeout)}
	// net/http's queues can keep a request's context, which leads back to b. A strong pointer here would then keep b for ever.
	runtime.AddCleanup(b, abandon, weak.Make(b.hosts))
	return b
}

// abandon closes the connections of a Base that has been garbage collected. It runs
// outside any synctest bubble, from where closing a bubble's connection would crash.
func abandon(ref weak.Pointer[hosts]) {
	if hs := ref.Value(); hs != nil && !hs.virtual.Load() {
		hs.closeAll(func(t *http.Transport) { drain(t.CloseIdleConnections) })
	}
}

// RoundTrip sends req on one of its host's connections, as the [dial.Path] in its context asks.
func (b *Base) RoundTrip(req *http.Request) (*http.Response, error) {
	defer runtime.KeepAlive(b)
	if req.URL == nil || req.URL.Scheme != "http" && req.URL.Scheme != "https" {
		return b.from.RoundTrip(req) // a clone lacks what RegisterProtocol has added
	}
	delivery.Vouch(req.Context(), nethttp.HeaderLimit(b.hosts.shared))
	path := dial.PathOf(req.Context())
	entry := b.hosts.acquire(req.URL, path.Pin)
	defer entry.Release()
	return entry.Value.poolFor(req, path).roundTrip(req, path.MaxAge)
}

// CloseIdleConnections also ends the dials that no attempt is waiting for.
func (b *Base) CloseIdleConnections() { b.hosts.closeAll((*http.Transport).CloseIdleConnections) }

// Settings returns the settings that all of b's transports share. They must not be changed.
func (b *Base) Settings() *http.Transport { return b.hosts.template.Settings }

// Pins implements [dial.Resolver]. Connections to addresses that the name has lost are closed as they fall idle.
func (b *Base) Pins(req *http.Request) ([]dial.Pin, error) {
	settings := b.Settings()
	if settings.Proxy != nil {
		if proxy, err := settings.Proxy(req); proxy != nil || err != nil {
			return nil, err
		}
	}
	usersTLS := req.URL.Scheme == "https" && settings.DialTLSContext != nil
	if usersTLS || !nethttp.IsNetDialer(settings.DialContext) {
		return nil, nil
	}
	u := nethttp.AsDialled(req.URL)
	name, _ := hostname.Of(u)
	target := net.JoinHostPort(u.Hostname(), strconv.Itoa(int(name.Port)))
	addrs, err := b.hosts.lookup(req.Context(), target)
	if err != nil {
		return nil, err
	}
	pins := pinsFor(name.Name, target, addrs)
	b.hosts.keepOnly(name, pins)
	return pins, nil
}

type connectHook = func(ctx context.Context, proxy *url.URL, req *http.Request, resp *http.Response) error

// reportingProxyFaults makes a proxy's passing failure to open a tunnel a network
// error. net/http would report only the status text, which each proxy words its own way.
func reportingProxyFaults(users connectHook) connectHook {
	return func(ctx context.Context, proxy *url.URL, req *http.Request, resp *http.Response) (err error) {
		if users != nil {
			err = users(ctx, proxy, req, resp)
		}
		if err == nil && neterr.IsTransientStatus(resp.StatusCode) {
			err = &net.OpError{Op: "proxyconnect", Net: "tcp", Err: errors.New(resp.Status)}
		}
		return err
	}
}

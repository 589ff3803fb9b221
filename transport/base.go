package transport

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"runtime"
	"weak"

	"github.com/resilienthttp/resilienthttp/internal/delivery"
	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/nethttp"
)

// NewBase returns a transport with the settings of from, which must not be nil, that is
// fit to lie under the decorators. It keeps up to idle connections for reuse, to one host or to
// many, or more where from sets a higher limit. It closes them once it is garbage collected.
// Otherwise a host is called as from would call it, until a connection or an address fails
// and is left. It also obeys Timeout.Connect.
//
// Requests for schemes other than http and https go to from itself. If from does something
// that a copy could not, NewBase returns from. That is so with a handler of your own
// for http, https or a protocol over TLS, and on js/wasm.
func NewBase(from *http.Transport, idle int) http.RoundTripper {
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
	b := &base{from: from, hosts: newHosts(template, from.MaxIdleConnsPerHost)}
	// net/http's queues can keep a request's context, which leads back to b. A strong
	// pointer here would then keep b for ever. Open connections keep their hosts alive.
	runtime.AddCleanup(b, func(ref weak.Pointer[hosts]) {
		if hs := ref.Value(); hs != nil {
			hs.abandon()
		}
	}, weak.Make(b.hosts))
	return b
}

// base is the handle that users hold. Open connections keep hosts alive, but not base.
type base struct {
	delivery.Safe
	from  *http.Transport
	hosts *hosts
}

func (b *base) RoundTrip(req *http.Request) (*http.Response, error) {
	defer runtime.KeepAlive(b)
	if req.URL == nil || req.URL.Scheme != "http" && req.URL.Scheme != "https" {
		return b.from.RoundTrip(req) // a clone lacks what RegisterProtocol has added
	}
	delivery.Vouch(req.Context(), nethttp.HeaderLimit(b.hosts.shared))
	addr, _ := hostname.Of(req.URL)
	path := dial.PathOf(req.Context())
	if path.Pin.Name != addr.Name { // as when a wrapper fetches a token from another host
		path.Pin = dial.Pin{}
	}
	h := b.hosts.find(hostKey{addr, path.Pin})
	if path.Fresh {
		h.refresh(req)
	}
	return h.pool.Load().roundTrip(req)
}

func (b *base) CloseIdleConnections() { b.hosts.closeAll((*http.Transport).CloseIdleConnections) }

// Template returns a transport with the settings that all of b's pools share, so
// that the decorators can tell how it picks a proxy. It must not be changed.
func (b *base) Template() *http.Transport { return b.hosts.shared }

// Pins implements dial.Resolver. Connections to addresses that the name has lost are closed as they fall idle.
func (b *base) Pins(req *http.Request) ([]dial.Pin, error) {
	if proxy := b.hosts.shared.Proxy; proxy != nil {
		if through, err := proxy(req); through != nil || err != nil {
			return nil, err
		}
	}
	addr, _ := hostname.Of(req.URL)
	if !b.hosts.dialer.standard || req.URL.Scheme == "https" && b.hosts.dialer.connectTLS != nil {
		return nil, nil
	}
	pins, err := b.hosts.dialer.pins(req.Context(), req.URL.Hostname(), addr)
	if err == nil {
		b.hosts.keepOnly(addr, pins)
	}
	return pins, err
}

type connectHook = func(ctx context.Context, proxy *url.URL, req *http.Request, resp *http.Response) error

// reportingProxyFaults makes a proxy's passing failure to open a tunnel a network
// error. net/http would report only the status text, which each proxy words its own way.
func reportingProxyFaults(users connectHook) connectHook {
	return func(ctx context.Context, proxy *url.URL, req *http.Request, resp *http.Response) (err error) {
		if users != nil {
			err = users(ctx, proxy, req, resp)
		}
		if err == nil && classifyStatus(resp) == Transient {
			err = &net.OpError{Op: "proxyconnect", Net: "tcp", Err: errors.New(resp.Status)}
		}
		return err
	}
}

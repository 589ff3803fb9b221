package transport

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
)

const (
	// nextAddressDelay is how long a dial runs alone before the next address is tried beside it, as in RFC 8305.
	nextAddressDelay = 300 * time.Millisecond
	// maxAddresses is how many addresses of one name are used.
	maxAddresses = 256
)

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// dialer is how the transport that was cloned makes its connections.
type dialer struct {
	connect dialFunc
	// standard says that connect is a net.Dialer's own method, and so may be given an
	// address in place of a name. A user's function may route or check by the name.
	standard bool
	dialsTLS bool
}

//nolint:staticcheck // Dial and DialTLS are deprecated, but net/http still obeys them
func newDialer(t *http.Transport) dialer {
	d := dialer{connect: t.DialContext, dialsTLS: t.DialTLSContext != nil || t.DialTLS != nil}
	switch {
	case d.connect != nil:
		d.standard = runtime.FuncForPC(reflect.ValueOf(d.connect).Pointer()).Name() == "net.(*Dialer).DialContext-fm"
	case t.Dial != nil:
		d.connect = func(_ context.Context, network, addr string) (net.Conn, error) { return t.Dial(network, addr) }
	default:
		d.connect, d.standard = new(net.Dialer).DialContext, true
	}
	return d
}

// dial is the DialContext of p's transport.
func (p *pool) dial(ctx context.Context, network, target string) (net.Conn, error) {
	h := p.host
	dialed := h.ticks.Add(1)
	h.makeRoom(h)
	addrs, err := p.addresses(ctx, target)
	if err != nil {
		return nil, err
	}
	raw, addr, err := dialFirst(ctx, withConnectTimeout(h.dialer.connect), network, addrs)
	if raw == nil {
		return nil, err
	}
	p.addr.Store(addr)
	p.open.Add(1)
	return &conn{Conn: raw, pool: p, dialed: dialed, connected: h.ticks.Add(1)}, nil
}

// addresses returns what to dial for target, the best first.
func (p *pool) addresses(ctx context.Context, target string) ([]string, error) {
	h := p.host
	name, _, _ := net.SplitHostPort(target)
	switch pin := h.key.pin; {
	case !h.dialer.standard, !strings.EqualFold(strings.TrimSuffix(name, "."), h.key.Name): // the second is a proxy
		return []string{target}, nil
	case pin.Addr != "":
		addrs := slices.DeleteFunc([]string{pin.Addr, pin.Fallback}, func(a string) bool { return a == "" })
		h.order(addrs, cmp.Or(p.address(), pin.Addr))
		return addrs, nil
	}
	addrs, err := h.dialer.lookup(ctx, target)
	h.several.Store(len(addrs) > 1)
	h.order(addrs, p.address())
	return addrs, err
}

// lookup returns the addresses of target, with its port. It starts a dial and
// stops it once the name is resolved, which is the only way to ask the dialer's own Resolver.
func (d dialer) lookup(ctx context.Context, target string) (addrs []string, err error) {
	name, port, _ := net.SplitHostPort(target)
	if _, err := netip.ParseAddr(name); err == nil || name == "" {
		return []string{target}, nil
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	found := make(chan []net.IPAddr, 1)
	_, err = d.connect(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{DNSDone: func(info httptrace.DNSDoneInfo) {
		if info.Err == nil && ctx.Err() == nil {
			found <- info.Addrs
			stop()
		}
	}}), "tcp", target)
	if len(found) == 0 {
		return nil, err
	}
	for _, ip := range <-found {
		addrs = append(addrs, net.JoinHostPort(ip.String(), port))
	}
	return addrs[:min(len(addrs), maxAddresses)], nil
}

// pins returns a Pin for each address in the IP family that the resolver prefers.
// Those of the other family are taken for the same replicas, and serve as fallbacks.
func (d dialer) pins(ctx context.Context, name string, host hostname.Addr) (pins []dial.Pin, err error) {
	addrs, err := d.lookup(ctx, net.JoinHostPort(name, strconv.Itoa(int(host.Port))))
	var others []string
	for _, addr := range slices.Compact(slices.Sorted(slices.Values(addrs))) {
		if strings.HasPrefix(addr, "[") == strings.HasPrefix(addrs[0], "[") {
			pins = append(pins, dial.Pin{Name: host.Name, Addr: addr})
		} else {
			others = append(others, addr)
		}
	}
	if len(pins) < 2 {
		return nil, err
	}
	for i := 0; i < len(pins) && others != nil; i++ {
		pins[i].Fallback = others[i%len(others)]
	}
	return pins, nil
}

// dialFirst returns a connection to the first of addrs that answers, or the first error.
func dialFirst(ctx context.Context, connect dialFunc, network string, addrs []string) (_ net.Conn, addr string, err error) {
	type result struct {
		conn net.Conn
		addr string
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results, returned := make(chan result), make(chan struct{})
	defer close(returned)
	for started, ended := 0, 0; ended < len(addrs); {
		var next <-chan time.Time
		if started < len(addrs) {
			go func(addr string) {
				c, err := connect(ctx, network, addr)
				select {
				case results <- result{c, addr, err}:
				case <-returned:
					if err == nil {
						_ = c.Close() // it was never used
					}
				}
			}(addrs[started])
			started, next = started+1, time.After(nextAddressDelay)
		}
		select {
		case <-next:
		case r := <-results:
			if r.err == nil {
				return r.conn, r.addr, nil
			}
			ended, err = ended+1, cmp.Or(err, r.err)
		}
	}
	return nil, "", err
}

// withConnectTimeout gives up a dial after Timeout.Connect. If connect looks up a
// name, that time is not counted, and several addresses are left to its own limit.
func withConnectTimeout(connect dialFunc) dialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		limit := dial.Timeout(ctx)
		if limit == 0 {
			return connect(ctx, network, addr)
		}
		timedOut := &TimeoutError{Host: addr, Field: "Timeout.Connect", Limit: limit}
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		timer := time.AfterFunc(limit, func() { cancel(timedOut) })
		defer timer.Stop()
		c, err := connect(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
			DNSStart: func(httptrace.DNSStartInfo) { timer.Stop() },
			DNSDone: func(info httptrace.DNSDoneInfo) {
				if len(info.Addrs) == 1 {
					timer.Reset(limit)
				}
			},
		}), network, addr)
		if err != nil && errors.Is(context.Cause(ctx), timedOut) {
			return nil, timedOut
		}
		return c, err
	}
}

package conn

import (
	"cmp"
	"context"
	"net"
	"net/http/httptrace"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/nethttp"
)

const (
	// nextAddressDelay is how long a dial runs alone before the next address is tried beside it, as in RFC 8305.
	nextAddressDelay = 300 * time.Millisecond
	// maxAddresses is how many addresses of one name are used.
	maxAddresses = 256
)

// byAddress returns a dial function that chooses among the addresses of h, and gives each to connect.
func (h *host) byAddress(connect nethttp.DialFunc) nethttp.DialFunc {
	return func(ctx context.Context, network, target string) (_ net.Conn, err error) {
		addrs := slices.DeleteFunc([]string{h.key.pin.Addr, h.key.pin.Fallback}, func(a string) bool { return a == "" })
		if !h.pinned() {
			if addrs, err = h.lookup(ctx, target); err != nil {
				return nil, err
			}
			h.several.Store(len(addrs) > 1)
		}
		return dialFirst(ctx, connect, network, h.order(addrs))
	}
}

// order returns addrs for dialling: first those that have not failed, and then the rest by how long ago
// they did. The two IP families take turns, since one of them may be out of reach altogether.
func (h *host) order(addrs []string) []string {
	h.mu.Lock()
	slices.SortStableFunc(addrs, func(a, b string) int { return slices.Index(h.shunned, a) - slices.Index(h.shunned, b) })
	h.mu.Unlock()
	mixed, others := byFamily(addrs)
	for i, addr := range others {
		mixed = slices.Insert(mixed, min(2*i+1, len(mixed)), addr)
	}
	return mixed
}

// byFamily splits addrs into those in the IP family of the first, and the others.
func byFamily(addrs []string) (first, others []string) {
	for _, addr := range addrs {
		if strings.HasPrefix(addr, "[") == strings.HasPrefix(addrs[0], "[") {
			first = append(first, addr)
		} else {
			others = append(others, addr)
		}
	}
	return first, others
}

// lookup returns the addresses of target, with its port. It starts a dial and
// stops it once the name is resolved, which is the only way to ask the dialer's own Resolver.
func (hs *hosts) lookup(ctx context.Context, target string) (addrs []string, err error) {
	name, port, _ := net.SplitHostPort(target)
	if _, err := netip.ParseAddr(name); err == nil || name == "" {
		return []string{target}, nil
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	found := make(chan []net.IPAddr, 1)
	_, err = hs.template.Settings.DialContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{DNSDone: func(info httptrace.DNSDoneInfo) {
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

// pinsFor returns a Pin for each of addrs in the IP family that the resolver prefers, or none if target is no name.
// Those of the other family are taken for the same replicas, and serve as fallbacks.
//
// A single address is pinned too, so that its connections are left when the name moves. As no
// other endpoint can stand in for it until the next lookup, its fallback is the name.
func pinsFor(name, target string, addrs []string) (pins []dial.Pin) {
	preferred, others := byFamily(addrs)
	slices.Sort(preferred)
	slices.Sort(others)
	if slices.Contains(addrs, target) {
		return nil
	}
	if preferred = slices.Compact(preferred); len(preferred) == 1 {
		others = []string{target}
	}
	for i, addr := range preferred {
		pins = append(pins, dial.Pin{Name: name, Addr: addr})
		if others != nil {
			pins[i].Fallback = others[i%len(others)]
		}
	}
	return pins
}

// dialFirst returns a connection to the first of addrs that answers, or the first error.
func dialFirst(ctx context.Context, connect nethttp.DialFunc, network string, addrs []string) (_ net.Conn, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan dialled)
	for started, ended := 0, 0; ended < len(addrs); {
		var next <-chan time.Time
		if started < len(addrs) {
			go func(addr string) {
				conn, err := connect(ctx, network, addr)
				dialled{conn, err}.offer(ctx, results)
			}(addrs[started])
			started, next = started+1, time.After(nextAddressDelay)
		}
		select {
		case <-next:
		case <-ctx.Done():
			return nil, ctx.Err()
		case d := <-results:
			if d.err == nil {
				return d.conn, nil
			}
			ended, err = ended+1, cmp.Or(err, d.err)
		}
	}
	return nil, err
}

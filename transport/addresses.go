package transport

import (
	"cmp"
	"context"
	"net"
	"net/http/httptrace"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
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
		if len(addrs) == 0 {
			if addrs, err = h.dialer.lookup(ctx, target); err != nil {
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
	preferred, others := byFamily(addrs)
	slices.Sort(preferred)
	slices.Sort(others)
	if preferred = slices.Compact(preferred); len(preferred) < 2 {
		return nil, err
	}
	for i, addr := range preferred {
		pins = append(pins, dial.Pin{Name: host.Name, Addr: addr})
		if others != nil {
			pins[i].Fallback = others[i%len(others)]
		}
	}
	return pins, nil
}

// dialFirst returns a connection to the first of addrs that answers, or the first error.
func dialFirst(ctx context.Context, connect nethttp.DialFunc, network string, addrs []string) (_ net.Conn, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results, returned := make(chan dialled), make(chan struct{})
	defer close(returned)
	for started, ended := 0, 0; ended < len(addrs); {
		var next <-chan time.Time
		if started < len(addrs) {
			go func(addr string) {
				c, err := connect(ctx, network, addr)
				select {
				case results <- dialled{c, err}:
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
				return r.conn, nil
			}
			ended, err = ended+1, cmp.Or(err, r.err)
		}
	}
	return nil, err
}

// Package hostname gives each host one spelling, and matches hosts to patterns.
package hostname

import (
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// maxName is the longest name that DNS allows.
const maxName = 253

// Addr is a host's identity.
type Addr struct {
	Name string // in lower case, with no brackets or trailing dot
	Port uint16
}

// Of returns the host that u points to. It reports false if u has none, or one
// that could not be dialled.
func Of(u *url.URL) (Addr, bool) {
	if u == nil {
		return Addr{}, false
	}
	name, port := split(u.Host)
	addr := Addr{Name: normalize(name), Port: 80}
	if u.Scheme == "https" || u.Scheme == "wss" {
		addr.Port = 443
	}
	if port != "" {
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil {
			return Addr{}, false
		}
		addr.Port = uint16(n)
	}
	return addr, addr.Name != "" && len(addr.Name) <= maxName
}

// String returns the name, with the port unless that is 80 or 443.
func (a Addr) String() string {
	name := a.Name
	if strings.Contains(name, ":") {
		name = "[" + name + "]"
	}
	if a.Port == 80 || a.Port == 443 {
		return name
	}
	return name + ":" + strconv.Itoa(int(a.Port))
}

// split parts "name:port" and "[v6]:port". A bare IPv6 address has no port.
func split(host string) (name, port string) {
	colon := strings.LastIndexByte(host, ':')
	if colon <= 0 || host[colon-1] != ']' && strings.IndexByte(host, ':') != colon {
		return host, ""
	}
	return host[:colon], host[colon+1:]
}

func normalize(name string) string {
	name = strings.TrimSuffix(name, ".")
	if strings.IndexByte(name, ':') >= 0 {
		if ip, err := netip.ParseAddr(strings.Trim(name, "[]")); err == nil {
			return ip.String()
		}
	}
	return strings.ToLower(name) // which also mends invalid UTF-8
}

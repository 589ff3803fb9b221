package hostname

import (
	"cmp"
	"errors"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// Pattern matches hosts. Equal patterns match the same hosts.
type Pattern struct {
	Name     string // or, with Wildcard, the suffix after "*."
	Port     uint16 // 0 matches any
	Wildcard bool
}

// Parse reads "name", "name:port" or "*.suffix". A scheme in front and a slash
// behind make no difference.
func Parse(text string) (Pattern, error) {
	host := strings.TrimSpace(text)
	if scheme, rest, ok := strings.Cut(host, "://"); ok && !strings.ContainsAny(scheme, "/?#") {
		host = rest
	}
	host = strings.TrimSuffix(host, "/")
	switch {
	case strings.ContainsAny(host, "/?#"):
		return Pattern{}, errors.New("it has a path or query, but a policy covers a whole host")
	case host == "*":
		return Pattern{}, errors.New("it must be name, name:port or *.suffix; WithDefault edits the policy of every host")
	case strings.Contains(host, "@"):
		return Pattern{}, errors.New("it has userinfo, but a policy covers a whole host")
	}

	var p Pattern
	host, p.Wildcard = strings.CutPrefix(host, "*.")
	name, port := split(host)
	p.Name = normalize(name)
	if name != host {
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil || n == 0 {
			return Pattern{}, errors.New("its port must be a number from 1 to 65535")
		}
		p.Port = uint16(n)
	}
	if !validName(p.Name, p.Wildcard) {
		return Pattern{}, errors.New("it must be name, name:port or *.suffix")
	}
	return p, nil
}

// labels matches a name of letters, digits, "_" and "-", in any script, with a dot after each label.
var labels = regexp.MustCompile(`^([\pL\p{Nd}\pM_-]+\.)+$`)

func validName(name string, wildcard bool) bool {
	if ip, err := netip.ParseAddr(name); err == nil {
		return !wildcard && (ip.Zone() == "" || validName(ip.Zone(), false))
	}
	return len(name) <= maxName && labels.MatchString(name+".")
}

// Matches reports whether p covers a. "*.suffix" covers names at any depth
// below suffix, and not suffix itself.
func (p Pattern) Matches(a Addr) bool { return Lookup(map[Pattern]bool{p: true}, a) }

// Covering yields the patterns that match every host that p does, the most specific
// first: an exact name before any wildcard, a longer suffix before a shorter, and then
// a port before none.
func (p Pattern) Covering(yield func(Pattern) bool) {
	for more := true; more; p.Wildcard = true {
		if p.Port != 0 && !yield(p) || !yield(Pattern{p.Name, 0, p.Wildcard}) {
			return
		}
		_, p.Name, more = strings.Cut(p.Name, ".")
	}
}

// Lookup returns the value of the most specific pattern that matches a, or the zero value.
func Lookup[V any](values map[Pattern]V, a Addr) (none V) {
	for p := range (Pattern{Name: a.Name, Port: a.Port}).Covering {
		if v, ok := values[p]; ok {
			return v
		}
	}
	return none
}

// String returns the pattern in its clean form.
func (p Pattern) String() string {
	text := Addr{Name: p.Name, Port: 80}.String()
	if p.Wildcard {
		text = "*." + text
	}
	if p.Port != 0 {
		text += ":" + strconv.Itoa(int(p.Port))
	}
	return text
}

// Example returns a host that p matches.
func (p Pattern) Example() Addr {
	addr := Addr{Name: p.Name, Port: cmp.Or(p.Port, 443)}
	if p.Wildcard {
		addr.Name = "any." + p.Name
	}
	return addr
}

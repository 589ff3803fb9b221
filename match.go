package resilienthttp

import (
	"net/http"
	"slices"

	"github.com/resilienthttp/resilienthttp/internal/hostname"
)

// Match is the policy that a request gets, and where that comes from.
type Match struct {
	Policy Policy
	// Host and Route are the most specific patterns that the request matches. Each is empty if it matches none.
	Host, Route string
	// From names the policies whose edits made Policy, in the order in which they ran. The
	// names are those of [Transport.Policies], so the default policy's is empty.
	From []string
}

// Match returns the policy that req would get now. It sends nothing, and changes no state.
func (t *Transport) Match(req *http.Request) Match {
	rules := t.rules.Load()
	host := rules.others
	if addr, ok := hostname.Of(req.URL); ok {
		host = rules.match(addr)
	}
	m := Match{Host: host.pattern.String()}
	last := host
	if route := host.routes.all.Match(req); route != nil {
		m.Route, last = route.route.Text, host.policyOf(route)
	}
	m.Policy = last.policy.clone()
	for _, r := range slices.Compact([]*rule{rules.others, host.from, last}) {
		for _, e := range r.edits {
			m.From = append(m.From, e.name())
		}
	}
	m.From = slices.Compact(m.From)
	return m
}

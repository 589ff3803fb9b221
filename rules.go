package resilienthttp

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/routetree"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// rule is the policy of the hosts that match a pattern, or of one route of theirs.
type rule struct {
	pattern hostname.Pattern // zero for the default rule
	policy  Policy
	edits   []func(*Policy) // none if the rule only gives a name

	// These are of a host's rule.
	given  []routeEdit // for this very pattern
	routes []*rule     // also those that it inherits
	tree   routetree.Tree[rule]

	// These are of a route's rule.
	route routetree.Pattern
	index int    // its place among the host's routes, from 1
	scope string // the key of its state, which outlasts the rule
	like  *rule  // for a route that is only named, the rule that its calls would have had without it

	base   http.RoundTripper // what its attempts are given to
	opaque func() bool       // whether base may add credentials; asked late, since asking copies http.DefaultTransport
}

// rules is what a client's options come to. A reload replaces it whole.
type rules struct {
	others    *rule   // for the hosts that no pattern matches
	hosts     []*rule // in the order given
	byPattern map[hostname.Pattern]*rule

	named    []string         // the hosts that a pattern names exactly
	features []transport.Kind // as in transport.Status
	// unnamedCritical says that a host can be critical although no pattern names it exactly.
	unnamedCritical bool
}

// newRules runs the edits, and checks each policy.
func newRules(o *options) (rules, error) {
	rs := rules{others: &rule{edits: o.defaults}, byPattern: map[hostname.Pattern]*rule{}}
	if err := errors.Join(rs.others.edit(defaultPolicy()), o.err); err != nil {
		return rs, err
	}
	errs := rs.group(o.hosts)
	for _, r := range rs.hosts {
		errs = append(errs, r.edit(rs.others.policy))
	}
	if err := errors.Join(errs...); err != nil {
		return rs, err // before each route and heir repeats it
	}
	for _, r := range rs.hosts {
		errs = append(errs, r.editRoutes(rs.inherit(r)))
	}
	for _, r := range rs.withRoutes() {
		rs.summarize(r)
	}
	return rs, errors.Join(errs...)
}

// group makes a rule for each host pattern, with what the options say of it.
func (rs *rules) group(given []hostEdit) (errs []error) {
	for _, h := range given {
		pattern, err := parsePattern(h.pattern)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		r := rs.ensure(pattern)
		r.edits, r.given = withEdit(r.edits, h.edit), append(r.given, h.routes...)
	}
	// What a name with no edit inherits can depend on the port. Under
	// "*.pay.test:8443", "eu.pay.test" gets a second rule, "eu.pay.test:8443".
	for _, wide := range rs.hosts {
		for i := 0; wide.pattern.Wildcard && wide.pattern.Port != 0 && i < len(rs.hosts); i++ {
			p := rs.hosts[i].pattern
			if p.Port = cmp.Or(p.Port, wide.pattern.Port); len(rs.hosts[i].edits) == 0 && wide.pattern.Matches(p.Example()) {
				rs.ensure(p)
			}
		}
	}
	return errs
}

func (rs *rules) ensure(p hostname.Pattern) *rule {
	if rs.byPattern[p] == nil {
		rs.byPattern[p] = &rule{pattern: p}
		rs.hosts = append(rs.hosts, rs.byPattern[p])
	}
	return rs.byPattern[p]
}

func withEdit(edits []func(*Policy), edit func(*Policy)) []func(*Policy) {
	if edit == nil {
		return edits
	}
	return append(edits, edit)
}

// edit gives r the policy from, after r's edits.
func (r *rule) edit(from Policy) error {
	r.policy = from.clone()
	for _, edit := range r.edits {
		edit(&r.policy)
		r.policy = r.policy.clone() // share nothing with the editor
	}
	return r.blame(r.policy.validate())
}

// inherit gives r the policy of the most specific rule that covers it and has an edit,
// which may be r. It returns the routes of that rule and of the more specific ones.
func (rs *rules) inherit(r *rule) (routes []routeEdit) {
	for p := range r.pattern.Covering {
		c := rs.byPattern[p]
		if c == nil {
			continue
		}
		if routes = slices.Concat(c.given, routes); len(c.edits) > 0 {
			r.policy = c.policy
			break
		}
	}
	return routes
}

// editRoutes gives a host's rule a rule for each of its routes.
func (r *rule) editRoutes(given []routeEdit) error {
	var errs []error
	byText := map[string]*rule{}
	for _, g := range given {
		pattern, err := routetree.Parse(g.pattern)
		if err != nil {
			errs = append(errs, r.blame(fmt.Errorf("bad route %q: %w", g.pattern, err)))
			continue
		}
		route := byText[pattern.Text]
		if route == nil {
			route = &rule{pattern: r.pattern, route: pattern, index: len(r.routes) + 1, scope: pattern.Key()}
			byText[pattern.Text], r.routes = route, append(r.routes, route)
		}
		route.edits = withEdit(route.edits, g.edit)
	}
	for _, route := range r.routes {
		if len(route.edits) > 0 {
			errs = append(errs, route.edit(r.policy), r.blame(r.tree.Add(route.route, route)))
		}
	}
	for _, route := range r.routes {
		if len(route.edits) == 0 {
			route.like = cmp.Or(r.tree.Covering(route.route), r)
			route.policy = route.like.policy
			errs = append(errs, r.blame(r.tree.Add(route.route, route)))
		}
	}
	return errors.Join(errs...)
}

// blame says which rule err is about.
func (r *rule) blame(err error) error {
	switch {
	case err == nil:
		return nil
	case r.pattern.Name == "":
		return fmt.Errorf("resilienthttp: default policy: %w", err)
	case r.index == 0:
		return fmt.Errorf("resilienthttp: host %q: %w", r.pattern, err)
	}
	return fmt.Errorf("resilienthttp: host %q: route %q: %w", r.pattern, r.route.Text, err)
}

// name returns the host pattern, and then the route if there is one.
func (r *rule) name() string { return strings.TrimSpace(r.pattern.String() + " " + r.route.Text) }

// exact reports whether the rule names one host.
func (r *rule) exact() bool { return r.pattern.Name != "" && !r.pattern.Wildcard }

// withRoutes returns the rules of the hosts, and then those of their routes.
func (rs *rules) withRoutes() []*rule {
	all := append(slices.Clone(rs.hosts), rs.others)
	for _, r := range rs.hosts {
		all = append(all, r.routes...)
	}
	return all
}

// bind sets the transport under the layers of each rule.
func (rs *rules) bind(base http.RoundTripper) error {
	for _, r := range rs.withRoutes() {
		if r.base = base; r.policy.WrapAttempt != nil {
			if r.base = r.policy.WrapAttempt(base); r.base == nil {
				return r.blame(errors.New("WrapAttempt returned nil"))
			}
		}
		r.opaque = sync.OnceValue(func() bool { return stack.Opaque(r.base) })
	}
	return nil
}

func (rs *rules) match(addr hostname.Addr) *rule {
	return cmp.Or(hostname.Lookup(rs.byPattern, addr), rs.others)
}

func parsePattern(text string) (hostname.Pattern, error) {
	pattern, err := hostname.Parse(text)
	if err != nil {
		return pattern, fmt.Errorf("resilienthttp: bad host pattern %q: %w", text, err)
	}
	return pattern, nil
}

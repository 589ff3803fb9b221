package resilienthttp

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/routetree"
	"github.com/resilienthttp/resilienthttp/internal/stack"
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
	like  *rule  // if it has no edit, the rule that its calls would have had

	base   http.RoundTripper // what its attempts are given to
	opaque bool              // base may add credentials
}

// rules is the rules of hosts, with the most specific first. It ends with the default rule.
type rules []*rule

// newRules runs the edits, and checks each policy.
func newRules(o *options) (rules, error) {
	base := &rule{edits: o.defaults}
	if err := errors.Join(base.edit(defaultPolicy()), o.err); err != nil {
		return nil, err
	}
	all, errs := group(o.hosts)
	for _, r := range all {
		errs = append(errs, r.edit(base.policy))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err // which each route and heir would repeat
	}
	for i, r := range all {
		errs = append(errs, r.editRoutes(r.inherit(all[i:])))
	}
	return append(all, base), errors.Join(errs...)
}

// group returns a rule for each host pattern, with what the options say of it.
func group(given []hostEdit) (all rules, errs []error) {
	byPattern := map[hostname.Pattern]*rule{}
	find := func(p hostname.Pattern) *rule {
		if byPattern[p] == nil {
			byPattern[p] = &rule{pattern: p}
			all = append(all, byPattern[p])
		}
		return byPattern[p]
	}
	for _, h := range given {
		pattern, err := parsePattern(h.pattern)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		r := find(pattern)
		r.edits, r.given = withEdit(r.edits, h.edit), append(r.given, h.routes...)
	}
	// What a name with no edit inherits can depend on the port. Under
	// "*.pay.test:8443", "eu.pay.test" gets a second rule, "eu.pay.test:8443".
	for _, wide := range all {
		for i := 0; wide.pattern.Wildcard && wide.pattern.Port != 0 && i < len(all); i++ {
			p := all[i].pattern
			if p.Port = cmp.Or(p.Port, wide.pattern.Port); len(all[i].edits) == 0 && wide.pattern.Covers(p) {
				find(p)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b *rule) int { return cmp.Compare(b.pattern.Specificity(), a.pattern.Specificity()) })
	return all, errs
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

// inherit gives r the policy of the first of candidates that covers it and has an
// edit, and returns the routes of all that cover it up to there. The first candidate is r.
func (r *rule) inherit(candidates rules) (routes []routeEdit) {
	for _, c := range candidates {
		if !c.pattern.Covers(r.pattern) {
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
func (rs rules) withRoutes() []*rule {
	all := slices.Clone(rs)
	for _, r := range rs {
		all = append(all, r.routes...)
	}
	return all
}

// bind sets the transport under the layers of each rule.
func (rs rules) bind(base http.RoundTripper) error {
	for _, r := range rs.withRoutes() {
		if r.base = base; r.policy.WrapAttempt != nil {
			if r.base = r.policy.WrapAttempt(base); r.base == nil {
				return r.blame(errors.New("WrapAttempt returned nil"))
			}
		}
		r.opaque = stack.Opaque(r.base)
	}
	return nil
}

func (rs rules) match(addr hostname.Addr) *rule {
	for _, r := range rs[:len(rs)-1] {
		if r.pattern.Matches(addr) {
			return r
		}
	}
	return rs[len(rs)-1]
}

func parsePattern(text string) (hostname.Pattern, error) {
	pattern, err := hostname.Parse(text)
	if err != nil {
		return pattern, fmt.Errorf("resilienthttp: bad host pattern %q: %w", text, err)
	}
	return pattern, nil
}

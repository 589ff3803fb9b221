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
	"github.com/resilienthttp/resilienthttp/internal/setting"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// rule is the policy of the hosts that match a pattern, or of one route of theirs.
type rule struct {
	pattern hostname.Pattern // zero for the default rule
	policy  Policy
	edits   []func(*Policy) // none if the rule only gives a name

	// These are of a host's rule.
	given  []routeEdit // the routes given for this very pattern
	routes routeTable  // also those that it inherits

	// These are of a route's rule.
	route routetree.Pattern
	index int // its place in rules.all, which is never 0

	base   http.RoundTripper // what its attempts are given to
	opaque func() bool       // whether base may add credentials; asked late, since asking copies http.DefaultTransport
}

// routeTable is the routes of a host. Hosts that inherit routes share the table, and a host that
// adds some extends it, so 2,000 hosts under 2,000 routes do not make four million rules.
type routeTable struct {
	all    *routetree.Tree[rule] // gives a request its route's name
	edited *routetree.Tree[rule] // gives it its policy
}

// rules is what a client's options come to. A reload replaces it whole.
type rules struct {
	others    *rule   // for the hosts that no pattern matches
	all       []*rule // others, then those of the hosts in the order given, then those of the routes
	byPattern map[hostname.Pattern]*rule
	files     []*setting.File

	named    []string         // the hosts that a pattern names exactly
	features []transport.Kind // as in transport.Status
	// unnamedCritical says that a host can be critical although no pattern names it exactly.
	unnamedCritical bool
}

// newRules runs the edits, and checks each policy. It stops after a stage that
// finds errors, or each host and route that inherits one would repeat it.
func newRules(o *options) (rules, error) {
	if err := o.others.edit(defaultPolicy()); err != nil {
		return o.rules, errors.Join(err, errors.Join(o.errs...))
	}
	for _, r := range o.all[1:] {
		o.errs = append(o.errs, r.edit(o.others.policy))
	}
	if err := errors.Join(o.errs...); err != nil {
		return o.rules, err
	}
	o.splitByPort()
	for _, r := range o.all[1:] {
		o.inherit(r)
	}
	for _, r := range o.all {
		o.summarize(r)
	}
	return o.rules, errors.Join(o.errs...)
}

// hash returns that of each policy file.
func (rs *rules) hash() string {
	hashes := make([]string, len(rs.files))
	for i, file := range rs.files {
		hashes[i] = file.Hash
	}
	return strings.Join(hashes, ",")
}

// ensure returns the rule for p, which it adds if need be.
func (rs *rules) ensure(p hostname.Pattern) *rule {
	if rs.byPattern[p] == nil {
		rs.byPattern[p] = &rule{pattern: p}
		rs.all = append(rs.all, rs.byPattern[p])
	}
	return rs.byPattern[p]
}

// splitByPort adds rules where what a name with no edit inherits depends on the port.
// Under "*.pay.test:8443", "eu.pay.test" gets a second rule, "eu.pay.test:8443".
func (rs *rules) splitByPort() {
	hosts := rs.all[1:]
	for _, wide := range hosts {
		if !wide.pattern.Wildcard || wide.pattern.Port == 0 {
			continue
		}
		for _, r := range hosts {
			p := r.pattern
			if p.Port = wide.pattern.Port; r.pattern.Port == 0 && len(r.edits) == 0 && wide.pattern.Matches(p.Example()) {
				rs.ensure(p)
			}
		}
	}
}

func (r *rule) addEdit(edit func(*Policy)) {
	if edit != nil {
		r.edits = append(r.edits, edit)
	}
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

// routeSource names a routeTable: the last rule whose routes went into it,
// and the port if anything that the table inherits depends on that.
type routeSource struct {
	rule *rule
	port uint16
}

// inherit gives r the policy of the most specific rule that covers it and has an edit,
// which may be r. It gives r the routes of that rule and of the more specific ones.
func (o *options) inherit(r *rule) {
	from := o.others
	var givers []*rule
	for p := range r.pattern.Covering {
		c := o.byPattern[p]
		if c != nil && len(c.given) > 0 {
			givers = append(givers, c)
		}
		if c != nil && len(c.edits) > 0 {
			from = c
			break
		}
	}
	r.policy = from.policy
	port := from.pattern.Port
	for _, giver := range slices.Backward(givers) {
		port = cmp.Or(port, giver.pattern.Port)
		source := routeSource{giver, port}
		if _, built := o.tables[source]; !built {
			o.tables[source] = o.extend(r, source)
		}
		r.routes = o.tables[source]
	}
}

// extend returns a table with the routes that host has so far, and those of source.
func (o *options) extend(host *rule, source routeSource) routeTable {
	table := routeTable{host.routes.all.Extend(), host.routes.edited.Extend()}
	pattern := source.rule.pattern
	pattern.Port = source.port

	first, byText := len(o.all), map[string]*rule{}
	for _, given := range source.rule.given {
		route, err := routetree.Parse(given.pattern)
		if err != nil {
			o.errs = append(o.errs, source.rule.blame(fmt.Errorf("bad route %q: %w", given.pattern, err)))
			continue
		}
		r := byText[route.Text]
		if r == nil {
			r = &rule{pattern: pattern, route: route, index: len(o.all)}
			if same := table.edited.Covering(route); same != nil && same.route.Text == route.Text {
				r.edits = slices.Clone(same.edits) // the inherited edits run first
			}
			byText[route.Text], o.all = r, append(o.all, r)
		}
		r.addEdit(given.edit)
	}
	for _, r := range o.all[first:] {
		o.errs = append(o.errs, r.edit(host.policy), source.rule.blame(table.all.Add(r.route, r)))
		if len(r.edits) > 0 {
			_ = table.edited.Add(r.route, r) // any conflict is one in table.all too
		}
	}
	return table
}

// policyOf returns the rule whose policy a route of this host follows. For a route that only
// gives a name, that is the rule which its calls would have had without it.
func (r *rule) policyOf(route *rule) *rule {
	if len(route.edits) > 0 {
		return route
	}
	return cmp.Or(r.routes.edited.Covering(route.route), r)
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

// bind sets the transport under the layers of each rule.
func (rs *rules) bind(base http.RoundTripper) error {
	for _, r := range rs.all {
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

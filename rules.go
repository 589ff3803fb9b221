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
	edits   edits // none if the rule only gives a name
	given   edits // the calls of WithRoute for this very host pattern, or for this route

	// These are of a host's rule.
	from   *rule      // whose policy it has, which is itself if it has an edit
	routes routeTable // also those that it inherits

	// These are of a route's rule.
	route  routetree.Pattern
	index  int   // its place in rules.all, which is never 0
	partOf *rule // for an overlap, the file's route; see [routeTable]

	base   http.RoundTripper // what its attempts are given to
	opaque func() bool       // whether base may add credentials; asked late, since asking copies http.DefaultTransport
}

// rules is what a client's options come to. A reload replaces it whole.
type rules struct {
	others    *rule   // for the hosts that no pattern matches
	all       []*rule // others, then those of the hosts in the order given, then those of the routes
	byPattern map[hostname.Pattern]*rule

	edits    edits // all that were given, in order
	files    []*setting.File
	warnings []error // what is probably a mistake, but does not keep the rules from working

	named    []string         // the hosts that a pattern names exactly
	features []transport.Kind // as in transport.Status
	// unnamedCritical says that a host can be critical although no pattern names it exactly.
	unnamedCritical bool
}

// builder makes rules.
type builder struct {
	rules
	tables map[routeSource]routeTable
	errs   []error
}

// newRules runs the edits, and checks each policy. It stops after a stage that
// finds errors, or each host and route that inherits one would repeat it.
func newRules(o *options) (rules, error) {
	b := &builder{tables: map[routeSource]routeTable{}, errs: o.errs}
	b.byPattern = map[hostname.Pattern]*rule{}
	b.others = b.ensure(hostname.Pattern{})
	b.others.from = b.others
	for _, e := range o.edits {
		b.add(e)
	}
	if err := b.others.edit(defaultPolicy()); err != nil {
		return b.rules, errors.Join(err, errors.Join(b.errs...))
	}
	b.splitByPort()
	b.startFromCode()
	for _, r := range b.all[1:] {
		b.errs = append(b.errs, r.edit(b.others.policy))
	}
	if err := errors.Join(b.errs...); err != nil {
		return b.rules, err
	}
	for _, r := range b.all[1:] {
		b.inherit(r)
	}
	for _, r := range b.all {
		b.summarize(r)
	}
	return b.rules, errors.Join(b.errs...)
}

// add gives e to the rule of its host.
func (rs *rules) add(e edit) {
	rs.edits = append(rs.edits, e)
	if e.inFile() && !slices.Contains(rs.files, e.file) {
		rs.files, rs.warnings = append(rs.files, e.file), append(rs.warnings, e.file.Warnings...)
	}
	if r := rs.ensure(e.host); e.route.Text != "" {
		r.given = append(r.given, e)
	} else {
		r.addEdit(e)
	}
}

// warn notes a warning, unless it is nil.
func (rs *rules) warn(warning error) {
	if warning != nil {
		rs.warnings = append(rs.warnings, warning)
	}
}

// hash returns the hashes of the policy files, with commas between.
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

func (r *rule) addEdit(e edit) {
	if e.apply != nil {
		r.edits = append(r.edits, e)
	}
}

// edit gives r the policy from, after r's edits.
func (r *rule) edit(from Policy) error {
	r.policy = from.clone()
	for _, e := range r.edits {
		e.apply(&r.policy)
		r.policy = r.policy.clone() // share nothing with the editor
	}
	return blame(r.pattern, r.route.Text, r.policy.validate())
}

// policyOf returns the rule whose policy a route of this host follows. For a route that only
// gives a name, that is the rule which its calls would have had without it.
func (r *rule) policyOf(route *rule) *rule {
	if len(route.edits) > 0 {
		return route
	}
	return cmp.Or(r.routes.edited.Covering(route.route), r)
}

// blame says which policy err is about.
func blame(host hostname.Pattern, route string, err error) error {
	if err == nil {
		return nil
	}
	return &setting.PolicyError{Host: host.String(), Route: route, Err: err}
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
				return blame(r.pattern, r.route.Text, errors.New("WrapAttempt returned nil"))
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

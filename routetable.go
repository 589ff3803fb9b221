package resilienthttp

import (
	"cmp"
	"errors"
	"slices"

	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/routetree"
)

// routeTable is the routes of a host. Hosts that inherit routes share the table, and a host that
// adds some extends it, so 2,000 hosts under 2,000 routes do not make four million rules.
//
// The code's routes must not conflict with each other, and nor must a file's. Where a file's route conflicts with one of the
// code's, as "/export/" does with "POST /", their overlap gets a rule: the code's edits and then the file's, under the file's name.
// So does a borrowed route that lies within one of the file's.
type routeTable struct {
	routeSet       // what requests are matched to
	inCode, inFile routeSet
}

type routeSet struct {
	all    *routetree.Tree[rule] // gives a request its route's name
	edited *routetree.Tree[rule] // gives it its policy
}

func (s routeSet) extend() routeSet { return routeSet{s.all.Extend(), s.edited.Extend()} }

// originOf returns the code's routes or the files', whichever e belongs to.
func (t routeTable) originOf(e edit) routeSet {
	if e.inCode() {
		return t.inCode
	}
	return t.inFile
}

// routeSource names a routeTable: the last rule whose routes went into it,
// and the port if anything that the table inherits depends on that.
type routeSource struct {
	rule *rule
	port uint16
}

// extend returns a table with the routes that host has so far, which are those of wider, and with those of source.
func (b *builder) extend(host *rule, source routeSource, wider []*rule) routeTable {
	table, given := host.routes, source.rule.given
	hasFileRoutes := func(r *rule) bool { return r.given.anyInFile() }
	if given.anyInCode() && slices.ContainsFunc(wider, hasFileRoutes) {
		table = routeTable{} // a file's inherited route may have to start from one of these, so it cannot be shared
		for _, r := range slices.Backward(wider) {
			given = slices.Concat(r.given, given)
		}
	}
	table = routeTable{table.extend(), table.inCode.extend(), table.inFile.extend()}

	routes := b.admit(table, source.rule.pattern, given)
	for _, r := range append(routes, table.overlaps(routes)...) {
		r.pattern, r.index = source.rule.pattern, len(b.all)
		r.pattern.Port = source.port
		if wide := table.inCode.edited.Covering(r.route); wide != nil && r.edits.onlyInFile() {
			r.edits = slices.Concat(wide.edits.inCode(), r.edits)
		}
		b.all, b.errs = append(b.all, r), append(b.errs, r.edit(host.policy))
		if table.all.Put(r.route, r); len(r.edits) > 0 {
			table.edited.Put(r.route, r)
		}
	}
	return table
}

// admit adds each of the given routes to those of its origin in t. It returns a rule, with
// its edits, for each route that is not ignored. One origin's may be ignored and the other's not.
func (b *builder) admit(t routeTable, host hostname.Pattern, given edits) (routes []*rule) {
	byText, admitted := map[string]*rule{}, map[target]bool{}
	for _, e := range given.foreignLast() {
		text := e.route.Text
		if admitted[target{text, e.inCode()}] { // as after "GET /x", for that half of "GET|POST /x"
			continue
		}
		r := cmp.Or(byText[text], t.newRule(e.route))
		err := blame(host, text, t.originOf(e).all.Add(e.route, r))
		switch {
		case errors.Is(err, routetree.ErrIgnored):
			b.warn(err)
			continue
		case errors.Is(err, routetree.ErrAmbiguous):
			b.warn(err)
		default:
			b.errs = append(b.errs, err)
		}
		admitted[target{text, e.inCode()}] = true
		if byText[text] == nil {
			b.warn(blame(host, text, e.route.Warning()))
			byText[text], routes = r, append(routes, r)
		}
	}
	for _, e := range given {
		if r := byText[e.route.Text]; admitted[target{e.route.Text, e.inCode()}] {
			r.given = append(r.given, e)
			if r.addEdit(e); e.apply != nil {
				t.originOf(e).edited.Put(e.route, r)
			}
		}
	}
	return routes
}

// newRule returns the rule for a route. If t has that route already, its edits run first.
func (t routeTable) newRule(route routetree.Pattern) *rule {
	r := &rule{route: route}
	if same := t.edited.Covering(route); same != nil && same.route.Text == route.Text {
		r.edits = slices.Clone(same.edits)
	}
	return r
}

// overlaps returns a rule, with the file's edits, for each overlap that one of routes makes.
func (t routeTable) overlaps(routes []*rule) (parts []*rule) {
	for _, r := range routes {
		var overlaps []routetree.Pattern
		if r.given.anyInFile() {
			overlaps = t.inCode.all.Overlaps(r.route)
		}
		if r.given[0].borrowed {
			overlaps = append(overlaps, r.route)
		}
		for _, p := range overlaps {
			if named := t.inFile.all.Covering(p); named != nil {
				p.Text = named.route.Text
				whole := cmp.Or(t.inFile.edited.Covering(p), named)
				parts = append(parts, &rule{route: p, edits: whole.edits.inFile(), partOf: whole})
			}
		}
	}
	return parts
}

// stateOwner returns the rule whose breaker, limits and endpoints the calls of r use. An overlap uses those of
// the file's route, so that a limit of 4 stays 4, unless the code has given it different ones.
func (r *rule) stateOwner() *rule {
	if r.partOf == nil {
		return r
	}
	p, w := &r.policy, &r.partOf.policy
	sameRate := p.Limiter.Disabled == w.Limiter.Disabled && sameLimits(p.Limiter, w.Limiter)
	if sameRate && p.Bulkhead == w.Bulkhead && p.Breaker == w.Breaker && sameEndpoints(p.Balance, w.Balance) {
		return r.partOf
	}
	return r
}

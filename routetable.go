package resilienthttp

import (
	"cmp"
	"errors"
	"slices"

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

// admit adds r to the routes of one origin, the code or a file, if that has given r. If
// r is to be ignored there, admit takes away that origin's edits, and leaves the other's.
func (s routeSet) admit(r *rule, origin func(edit) bool) error {
	if !slices.ContainsFunc(r.given, origin) {
		return nil
	}
	err := s.all.Add(r.route, r)
	if errors.Is(err, routetree.ErrIgnored) {
		r.given, r.edits = slices.DeleteFunc(r.given, origin), slices.DeleteFunc(r.edits, origin)
	}
	if slices.ContainsFunc(r.edits, origin) {
		s.edited.Put(r.route, r)
	}
	return err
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

	var routes []*rule
	for _, r := range table.rulesFor(given) {
		for _, err := range []error{table.inCode.admit(r, edit.inCode), table.inFile.admit(r, edit.inFile)} {
			if err = blame(source.rule.pattern, r.route.Text, err); errors.Is(err, routetree.ErrIgnored) {
				b.warn(err)
			} else {
				b.errs = append(b.errs, err)
			}
		}
		if len(r.given) > 0 {
			b.warn(blame(source.rule.pattern, r.route.Text, r.route.Warning()))
			routes = append(routes, r)
		}
	}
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

// rulesFor returns a rule for each route in given, with its edits, in the order in which to add them to t.
func (t routeTable) rulesFor(given edits) (routes []*rule) {
	byText := map[string]*rule{}
	for _, e := range given {
		r := byText[e.route.Text]
		if r == nil {
			r = &rule{route: e.route}
			if same := t.edited.Covering(e.route); same != nil && same.route.Text == e.route.Text {
				r.edits = slices.Clone(same.edits) // the inherited edits run first
			}
			byText[e.route.Text], routes = r, append(routes, r)
		}
		r.route.Foreign = r.route.Foreign && e.route.Foreign // "GET /x" is also half of "GET|POST /x"
		r.given = append(r.given, e)
		r.addEdit(e)
	}
	slices.SortStableFunc(routes, func(a, b *rule) int { return routetree.Compare(a.route, b.route) })
	return routes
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

package resilienthttp

import (
	"cmp"
	"errors"
	"slices"

	"github.com/resilienthttp/resilienthttp/internal/routetree"
)

// A rule takes from a wider one in two cases. A host with no edit has the policy and the routes of the most specific
// pattern that has one. And a host or route that only a file edits starts from what the code alone would
// give it, so that a new timeout in the file does not undo the code's request signing.

// routeTable is the routes of a host. Hosts that inherit routes share the table, and a host that
// adds some extends it, so 2,000 hosts under 2,000 routes do not make four million rules.
type routeTable struct {
	all    *routetree.Tree[rule] // gives a request its route's name
	edited *routetree.Tree[rule] // gives it its policy
	inCode *routetree.Tree[rule] // those that the code edits
}

// routeSource names a routeTable: the last rule whose routes went into it,
// and the port if anything that the table inherits depends on that.
type routeSource struct {
	rule *rule
	port uint16
}

func (r *rule) editedInCode() bool { return slices.ContainsFunc(r.edits, edit.inCode) }

func (r *rule) editedOnlyInFile() bool { return len(r.edits) > 0 && !r.editedInCode() }

// only returns the edits for which keep is true.
func only(edits []edit, keep func(edit) bool) []edit {
	return slices.DeleteFunc(slices.Clone(edits), func(e edit) bool { return !keep(e) })
}

// splitByPort adds rules where what a name inherits depends on the port.
// Under "*.pay.test:8443", "eu.pay.test" gets a second rule, "eu.pay.test:8443".
func (b *builder) splitByPort() {
	hosts := b.all[1:]
	for _, wide := range hosts {
		if !wide.pattern.Wildcard || wide.pattern.Port == 0 {
			continue
		}
		hasCode := wide.editedInCode() || slices.ContainsFunc(wide.given, edit.inCode)
		for _, r := range hosts {
			p := r.pattern
			p.Port = wide.pattern.Port
			inherits := len(r.edits) == 0 || hasCode && r.editedOnlyInFile()
			if r.pattern.Port != 0 || !inherits || !wide.pattern.Matches(p.Example()) {
				continue
			}
			if split := b.ensure(p); len(split.edits) == 0 && len(r.edits) > 0 {
				split.edits, split.given = r.edits, slices.Concat(only(r.given, edit.inFile), split.given)
			}
		}
	}
}

// startFromCode puts in front of each host that only a file edits the edits and routes that the code has for wider patterns.
func (b *builder) startFromCode() {
	inCode := map[*rule]struct{ edits, routes []edit }{}
	for _, r := range b.all[1:] {
		inCode[r] = struct{ edits, routes []edit }{only(r.edits, edit.inCode), only(r.given, edit.inCode)}
	}
	for _, r := range b.all[1:] {
		for p := range r.pattern.Covering {
			if !r.editedOnlyInFile() {
				break
			}
			if p != r.pattern {
				wide := inCode[b.byPattern[p]]
				r.edits, r.given = slices.Concat(wide.edits, r.edits), slices.Concat(wide.routes, r.given)
			}
		}
	}
}

// inherit gives r the policy of the most specific rule that covers it and has an edit,
// which may be r. It gives r the routes of that rule and of the more specific ones.
func (b *builder) inherit(r *rule) {
	r.from = b.others
	var givers []*rule
	for p := range r.pattern.Covering {
		c := b.byPattern[p]
		if c != nil && len(c.given) > 0 {
			givers = append(givers, c)
		}
		if c != nil && len(c.edits) > 0 {
			r.from = c
			break
		}
	}
	r.policy = r.from.policy
	port := r.from.pattern.Port
	slices.Reverse(givers)
	for i, giver := range givers {
		port = cmp.Or(port, giver.pattern.Port)
		source := routeSource{giver, port}
		if _, built := b.tables[source]; !built {
			b.tables[source] = b.extend(r, source, givers[:i])
		}
		r.routes = b.tables[source]
	}
}

// extend returns a table with the routes that host has so far, which are those of wider, and with those of source.
func (b *builder) extend(host *rule, source routeSource, wider []*rule) routeTable {
	table, given := host.routes, source.rule.given
	hasFileRoutes := func(r *rule) bool { return slices.ContainsFunc(r.given, edit.inFile) }
	if slices.ContainsFunc(given, edit.inCode) && slices.ContainsFunc(wider, hasFileRoutes) {
		table = routeTable{} // a file's inherited route may have to start from one of these, so it cannot be shared
		for _, r := range slices.Backward(wider) {
			given = slices.Concat(r.given, given)
		}
	}
	table = routeTable{table.all.Extend(), table.edited.Extend(), table.inCode.Extend()}
	pattern := source.rule.pattern
	pattern.Port = source.port

	first := len(b.all)
	for _, r := range table.rulesFor(given) {
		if r.editedInCode() {
			_ = table.inCode.Add(r.route, r) // any conflict is one in table.all too
		}
		err := blame(source.rule.pattern, r.route.Text, table.all.Add(r.route, r))
		if errors.Is(err, routetree.ErrIgnored) {
			b.warnings = append(b.warnings, err)
			continue
		}
		if warning := r.route.Warning(); warning != nil {
			b.warnings = append(b.warnings, blame(source.rule.pattern, r.route.Text, warning))
		}
		r.pattern, r.index = pattern, len(b.all)
		b.all, b.errs = append(b.all, r), append(b.errs, err)
	}
	for _, r := range b.all[first:] {
		if wide := table.inCode.Covering(r.route); wide != nil && r.editedOnlyInFile() {
			r.edits = slices.Concat(only(wide.edits, edit.inCode), r.edits)
		}
		b.errs = append(b.errs, r.edit(host.policy))
		if len(r.edits) > 0 {
			_ = table.edited.Add(r.route, r)
		}
	}
	return table
}

// rulesFor returns a rule for each route in given, with its edits, in the order in which to add them to t.
func (t routeTable) rulesFor(given []edit) (routes []*rule) {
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
		r.addEdit(e)
	}
	slices.SortStableFunc(routes, func(a, b *rule) int { return routetree.Compare(a.route, b.route) })
	return routes
}

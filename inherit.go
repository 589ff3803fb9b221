package resilienthttp

import (
	"cmp"
	"slices"
)

// A host takes from a wider pattern in two cases:
//
//   - A host with no edit has the policy and the routes of the most specific pattern that has one.
//   - A host that only a file edits starts from what the code alone would give it,
//     so that a new timeout in the file does not undo the code's request signing.

// splitByPort adds rules where what a name inherits depends on the port.
// Under "*.pay.test:8443", "eu.pay.test" gets a second rule, "eu.pay.test:8443".
func (b *builder) splitByPort() {
	hosts := b.all[1:]
	for _, wide := range hosts {
		if !wide.pattern.Wildcard || wide.pattern.Port == 0 {
			continue
		}
		hasCode := wide.edits.anyInCode() || wide.given.anyInCode()
		for _, r := range hosts {
			p := r.pattern
			p.Port = wide.pattern.Port
			inherits := len(r.edits) == 0 || hasCode && r.edits.onlyInFile()
			if r.pattern.Port != 0 || !inherits || !wide.pattern.Matches(p.Example()) {
				continue
			}
			if split := b.ensure(p); len(split.edits) == 0 && len(r.edits) > 0 {
				split.edits, split.given = r.edits, slices.Concat(r.given.inFile(), split.given)
			}
		}
	}
}

// startFromCode gives each host that only a file edits the code's edits and routes for wider patterns, ahead of its own.
func (b *builder) startFromCode() {
	inCode := map[*rule]struct{ edits, given edits }{}
	for _, r := range b.all[1:] {
		routes := r.given.inCode()
		for i := range routes {
			routes[i].borrowed = true
		}
		inCode[r] = struct{ edits, given edits }{r.edits.inCode(), routes}
	}
	for _, r := range b.all[1:] {
		for p := range r.pattern.Covering {
			if p != r.pattern && r.edits.onlyInFile() { // so it stops at the first pattern that the code edits
				wide := inCode[b.byPattern[p]]
				r.edits, r.given = slices.Concat(wide.edits, r.edits), slices.Concat(wide.given, r.given)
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

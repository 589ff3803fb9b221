package policyfile

import (
	"cmp"
	"errors"
	"slices"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/routetree"
)

// This file reads the outline of a policy file: its sections, hosts and routes.

func (f *file) readSection(e entry) {
	switch key := fold(e.key); {
	case key == "default":
		f.add(e, resilienthttp.WithDefault, readPolicy(e, nil))
	case key == "hosts":
		e.each(asHost, f.readHost)
	case key != "$schema" && key != "version" && !e.isExtension():
		e.fail("unknown key, must be one of default, hosts, version, $schema, or begin with x-")
	}
}

func (f *file) readHost(host entry) {
	host.at.Policy, _ = asHost(host.key) // the key has been checked
	host.record("")
	if name := host.at.Policy; name == "default" || name == "defaults" {
		m := host.warn("is indented under hosts, so it is the policy of a host of that name; for every host, write default: at the start of the line")
		f.Warnings = append(f.Warnings, m.asError())
	}
	var routes []route
	hostEdit := readPolicy(host, func(e entry) {
		patterns, _ := routetree.Parse(e.key) // the key has been checked
		routes = append(routes, route{e, patterns})
	})
	f.add(host, func(e edit) resilienthttp.Option { return resilienthttp.WithHost(host.key, e) }, hostEdit)

	// The edits of "GET|POST /x" run before those of "GET /x", which is more specific.
	slices.SortStableFunc(routes, func(a, b route) int { return len(b.patterns) - len(a.patterns) })
	for _, r := range routes {
		var routeEdit edit
		for _, p := range r.patterns { // each has the same edit, and keys of its own
			r.at.Policy = host.at.Policy + " " + p.Text
			r.record("")
			routeEdit = readPolicy(r.entry, nil)
		}
		f.add(r.entry, func(e edit) resilienthttp.Option { return resilienthttp.WithRoute(host.key, r.key, e) }, routeEdit)
	}
	checkRoutes(routes)
}

// route is the entry of a route, with a pattern for each method that its key lists.
type route struct {
	entry
	patterns []routetree.Pattern
}

// checkRoutes notes the routes of one host that conflict, or that cannot match as they are meant to.
func checkRoutes(routes []route) {
	slices.SortStableFunc(routes, func(a, b route) int { return routetree.Compare(a.patterns[0], b.patterns[0]) })
	var tree routetree.Tree[struct{}]
	for _, r := range routes {
		for _, p := range r.patterns {
			if err := tree.Add(p, nil); err != nil && !errors.Is(err, routetree.ErrIgnored) {
				r.fail("%v", err)
			} else if warning := cmp.Or(err, p.Warning()); warning != nil {
				r.warn(warning.Error())
			}
		}
	}
}

func (f *file) add(e entry, with func(edit) resilienthttp.Option, edit edit) {
	if f.policies = append(f.policies, policy{e, with, edit}); len(f.policies) == maxPolicies+1 {
		e.fail("a file may have at most %d policies", maxPolicies)
	}
}

// readPolicy returns the edit that e stands for, or nil if it sets nothing. If
// readRoute is not nil, e may have routes, and each is given to that.
func readPolicy(e entry, readRoute func(entry)) edit {
	var edits []edit
	e.each(asKey, func(e entry) {
		switch {
		case readRoute == nil:
			edits = append(edits, readField(e, nil)...)
		case fold(e.key) == "routes":
			e.each(asRoute, readRoute)
		default:
			edits = append(edits, readField(e, nil, "routes")...)
		}
	})
	if len(edits) == 0 {
		return nil
	}
	return func(p *resilienthttp.Policy) {
		for _, edit := range edits {
			edit(p)
		}
	}
}

// These are the spellings of the three kinds of key.

func asKey(key string) (string, error) { return fold(key), nil }

func asHost(key string) (string, error) {
	p, err := hostname.Parse(key)
	if key == "*" {
		err = errors.New("the policy of every host goes under default")
	}
	return p.String(), err
}

func asRoute(key string) (string, error) {
	patterns, err := routetree.Parse(key)
	if err != nil {
		return "", err
	}
	if patterns[0].Foreign { // two such spellings of one route are no repeat
		return key, nil
	}
	return patterns[0].Text, nil
}

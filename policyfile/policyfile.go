// Package policyfile reads a client's policies from YAML or JSON, and keeps a
// running client in step with the file:
//
//	default:
//	  retry: {max_attempts: 2}
//	hosts:
//	  pay.example.com:
//	    timeout: {total: 2s}
//	    routes:
//	      POST /export/{id}:
//	        timeout: {total: 1m}
//
// Each field of resilienthttp.Policy that is not code has a key, and so have Partition, Balance.Affinity
// and Classify. Letter case, underscores and hyphens in a key make no difference. A key that is
// left out leaves its field as it was. Later releases read every file that this one does.
package policyfile

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/routetree"
	"github.com/resilienthttp/resilienthttp/internal/setting"
)

// Load is [Parse] for the file at path.
func Load(path string) (resilienthttp.Option, error) {
	data, err := read(path)
	if err != nil {
		return nil, err
	}
	return parse(data, path).option()
}

// read returns the file at path, or enough of it to show that it is too large.
func read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("policyfile: %w", err)
	}
	defer f.Close() //nolint:errcheck // it is only read
	return io.ReadAll(io.LimitReader(f, maxSize+1))
}

// Parse returns the policies in data as one Option. Its edits run after those of the options before it, and
// a host or route starts from the policy that the code gives it. An error gives the line and key of each
// of the first 20 mistakes, and what is allowed. Data that is empty or over 1 MiB is an error too.
func Parse(data []byte) (resilienthttp.Option, error) { return parse(data, "").option() }

// file is what has been read so far.
type file struct {
	setting.File
	policies []policy
	lines    map[setting.Key]int // of each key in Values
	mistakes []Mistake
	weighted bool // whether any policy has weights
}

// policy is the default policy, or that of a host or route.
type policy struct {
	entry
	with func(edit) resilienthttp.Option
	edit edit // nil if it sets nothing
}

func parse(data []byte, path string) *file {
	sum := sha256.Sum256(data)
	f := &file{lines: map[setting.Key]int{}}
	f.File = setting.File{Path: path, Hash: hex.EncodeToString(sum[:6]), Values: map[setting.Key]string{}}
	if root, mistake := document(data); mistake != nil {
		mistake.Path = path
		f.mistakes = append(f.mistakes, *mistake)
	} else {
		entry{line: root.Line, value: root, file: f}.each(asKey, f.readSection)
	}
	if f.weighted && len(f.policies) <= maxPolicies {
		_ = f.validate() // the code's options may mend any other error
	}
	return f
}

// option returns the file's policies, or its mistakes.
func (f *file) option() (resilienthttp.Option, error) {
	if err := f.err(); err != nil {
		return nil, err
	}
	var opts []resilienthttp.Option
	for _, p := range f.policies {
		opts = append(opts, p.with(p.edit))
	}
	return setting.WithFile(new(f.File), resilienthttp.WithOptions(opts...)).(resilienthttp.Option), nil
}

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
	var routes []entry
	hostEdit := readPolicy(host, func(e entry) { routes = append(routes, e) })
	f.add(host, func(e edit) resilienthttp.Option { return resilienthttp.WithHost(host.key, e) }, hostEdit)
	f.readRoutes(host, routes)
}

func (f *file) readRoutes(host entry, routes []entry) {
	// The edits of "GET|POST /x" run before those of "GET /x", which is more specific.
	slices.SortStableFunc(routes, func(a, b entry) int { return len(patternsOf(b)) - len(patternsOf(a)) })
	var all []routetree.Pattern
	byText := map[string]entry{}
	for _, route := range routes {
		var routeEdit edit
		for _, p := range patternsOf(route) { // each has the same edit, and keys of its own
			route.at.Policy = host.at.Policy + " " + p.Text
			route.record("")
			routeEdit = readPolicy(route, nil)
			all, byText[p.Text] = append(all, p), route
		}
		f.add(route, func(e edit) resilienthttp.Option { return resilienthttp.WithRoute(host.key, route.key, e) }, routeEdit)
	}
	slices.SortStableFunc(all, routetree.Compare)
	var tree routetree.Tree[struct{}]
	for _, p := range all {
		switch route, err := byText[p.Text], tree.Add(p, nil); {
		case err != nil && !errors.Is(err, routetree.ErrIgnored):
			route.fail("%v", err)
		case err != nil || p.Warning() != nil:
			route.warn(cmp.Or(err, p.Warning()).Error())
		}
	}
}

func patternsOf(route entry) []routetree.Pattern {
	patterns, _ := routetree.Parse(route.key) // asRoute has checked it
	return patterns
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
	return fmt.Sprint(patterns), err
}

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
// Each field of resilienthttp.Policy that is not code has a key. Letter case,
// underscores and hyphens in a key make no difference. A key that is left out
// leaves its field as it was. Later releases read every file that this one does.
package policyfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/routetree"
)

// Load is [Parse] for the file at path.
func Load(path string) (resilienthttp.Option, error) { return read(path).parse(path) }

// content is the text of a file, or the error from reading it.
type content struct {
	data string
	err  error
}

func read(path string) content {
	f, err := os.Open(path)
	if err != nil {
		return content{err: err}
	}
	defer f.Close() //nolint:errcheck // it is only read
	data, err := io.ReadAll(io.LimitReader(f, maxSize+1))
	return content{string(data), err}
}

func (c content) parse(path string) (resilienthttp.Option, error) {
	if c.err != nil {
		return nil, fmt.Errorf("policyfile: %w", c.err)
	}
	return parse([]byte(c.data), "policyfile: "+path)
}

// Parse returns the policies in data as one Option. Its edits run after those of
// the options before it. An error gives the line and key of the first fault, and
// what is allowed. Data that is empty or over 1 MiB is an error too.
func Parse(data []byte) (resilienthttp.Option, error) { return parse(data, "policyfile") }

func parse(data []byte, source string) (resilienthttp.Option, error) {
	var f file
	root, err := document(data)
	if err == nil {
		err = f.read(entry{line: root.Line, value: root})
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return resilienthttp.WithOptions(f...), nil
}

// file is the options that have been read so far.
type file []resilienthttp.Option

func (f *file) read(root entry) error {
	return root.each(asKey, func(e entry) error {
		switch fold(e.key) {
		case "default":
			edit, err := readPolicy(e, nil)
			return cmp.Or(err, f.add(e, resilienthttp.WithDefault(edit)))
		case "hosts":
			return e.each(asHost, f.readHost)
		}
		return e.unknown([]string{"default", "hosts"})
	})
}

func (f *file) readHost(host entry) error {
	var routes routetree.Tree[struct{}]
	edit, err := readPolicy(host, func(route entry) error {
		pattern, _ := routetree.Parse(route.key) // asRoute has checked it
		if err := routes.Add(pattern, nil); err != nil {
			return route.errorf("%w", err)
		}
		edit, err := readPolicy(route, nil)
		return cmp.Or(err, f.add(route, resilienthttp.WithRoute(host.key, route.key, edit)))
	})
	return cmp.Or(err, f.add(host, resilienthttp.WithHost(host.key, edit)))
}

func (f *file) add(e entry, opt resilienthttp.Option) error {
	if *f = append(*f, opt); len(*f) > maxPatterns {
		return e.errorf("a file may have at most %d policies", maxPatterns)
	}
	return nil
}

// readPolicy returns the edit that e stands for, or nil if it sets nothing. If
// readRoute is not nil, e may have routes, and each is given to that.
func readPolicy(e entry, readRoute func(entry) error) (func(*resilienthttp.Policy), error) {
	var edits []edit
	var extra []string
	if readRoute != nil {
		extra = []string{"routes"}
	}
	err := e.each(asKey, func(e entry) error {
		if readRoute != nil && fold(e.key) == "routes" {
			return e.each(asRoute, readRoute)
		}
		return readField(e, nil, &edits, extra...)
	})
	if len(edits) == 0 {
		return nil, err
	}
	return func(p *resilienthttp.Policy) {
		for _, edit := range edits {
			edit(p)
		}
	}, err
}

// These return the canonical form of a key, so that two spellings of it count as a repeat.

func asKey(key string) (string, error) { return fold(key), nil }

func asHost(key string) (string, error) {
	p, err := hostname.Parse(key)
	if key == "*" {
		err = errors.New("the policy of every host goes under default")
	}
	return p.String(), err
}

func asRoute(key string) (string, error) {
	p, err := routetree.Parse(key)
	return p.Text, err
}

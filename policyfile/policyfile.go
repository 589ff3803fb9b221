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
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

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
	return parse(data, path)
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

// Parse returns the policies in data as one Option. Its edits run after those of
// the options before it. An error gives the line and key of the first fault, and
// what is allowed. Data that is empty or over 1 MiB is an error too.
func Parse(data []byte) (resilienthttp.Option, error) { return parse(data, "") }

// file is what has been read so far.
type file struct {
	setting.File
	options []resilienthttp.Option
	faults  []error
}

func parse(data []byte, path string) (resilienthttp.Option, error) {
	source := strings.TrimSuffix("policyfile: "+path, ": ")
	root, err := document(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	sum := sha256.Sum256(data)
	f := &file{File: setting.File{Path: path, Hash: hex.EncodeToString(sum[:6]), Values: map[setting.Key]string{}}}
	entry{line: root.Line, value: root, file: f}.each(asKey, f.readSection)
	if len(f.faults) > 0 {
		return nil, fmt.Errorf("%s: %w", source, f.faults[0])
	}
	return setting.WithFile(&f.File, resilienthttp.WithOptions(f.options...)).(resilienthttp.Option), nil
}

func (f *file) readSection(e entry) {
	switch fold(e.key) {
	case "default":
		f.add(e, resilienthttp.WithDefault(readPolicy(e, nil)))
	case "hosts":
		e.each(asHost, f.readHost)
	default:
		e.fail("unknown key, must be one of default, hosts")
	}
}

func (f *file) readHost(host entry) {
	host.at.Host, _ = asHost(host.key) // it has been checked
	f.Values[host.at] = ""
	var routes routetree.Tree[struct{}]
	readRoute := func(route entry) {
		pattern, _ := routetree.Parse(route.key) // asRoute has checked it
		route.at.Route = pattern.Text
		f.Values[route.at] = ""
		if err := routes.Add(pattern, nil); err != nil {
			route.fail("%v", err)
		}
		f.add(route, resilienthttp.WithRoute(host.key, route.key, readPolicy(route, nil)))
	}
	f.add(host, resilienthttp.WithHost(host.key, readPolicy(host, readRoute)))
}

func (f *file) add(e entry, opt resilienthttp.Option) {
	if f.options = append(f.options, opt); len(f.options) == maxPolicies+1 {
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
	p, err := routetree.Parse(key)
	return p.Text, err
}

// Package routetree matches requests to patterns of http.ServeMux. A ServeMux
// checks the patterns, but its own matching locks and allocates on each request.
package routetree

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"unicode/utf8"
)

// The steps that stand for wildcards. A clean path has no such segments.
const (
	anyOne  = "."  // any method, or one segment
	anyRest = ".." // one segment or more
)

// Pattern is a method and a path, such as "POST /export/{id}".
type Pattern struct {
	Text  string   // in its clean form
	steps []string // the method, and then each segment
}

// Parse reads a pattern. The method's letter case and the amount of space make no difference.
func Parse(text string) (Pattern, error) {
	method, path := anyOne, strings.TrimSpace(text)
	text = path
	if i := strings.IndexAny(path, " \t/"); i > 0 && path[i] != '/' {
		method, path = strings.ToUpper(path[:i]), strings.TrimSpace(path[i:])
		text = method + " " + path
	}
	if !strings.HasPrefix(path, "/") || strings.ContainsAny(path, "?#") || !utf8.ValidString(path) {
		return Pattern{}, errors.New(`it must be a path with no host or query, perhaps after a method, as in "POST /export/{id}"`)
	}
	p := Pattern{Text: text, steps: split([]string{method}, path, true)}
	for i, step := range p.steps {
		switch {
		case step == "{$}":
			p.steps[i] = ""
		case step == "", strings.HasSuffix(step, "...}"):
			p.steps[i] = anyRest
		case strings.HasPrefix(step, "{"):
			p.steps[i] = anyOne
		}
	}
	return p, register(new(http.ServeMux), text)
}

// Key is the same for patterns that differ only in the names of their wildcards.
func (p Pattern) Key() string { return fmt.Sprintf("%q", p.steps) }

// split appends the segments of path to the method in steps, and resolves "." and "..".
// A slash at the end gives an empty last segment.
func split(steps []string, path string, escaped bool) []string {
	for more := true; more; {
		var segment string
		if segment, path, more = strings.Cut(path, "/"); escaped {
			if plain, err := url.PathUnescape(segment); err == nil {
				segment = plain
			}
		}
		switch {
		case segment == "..":
			steps = steps[:max(len(steps)-1, 1)]
		case segment != "." && (segment != "" || !more):
			steps = append(steps, segment)
		}
	}
	if len(steps) == 1 {
		return append(steps, "")
	}
	return steps
}

// Tree maps patterns to values. The zero Tree is empty. Once built, it is safe for concurrent use.
type Tree[V any] struct {
	mux  http.ServeMux // finds conflicts
	root node[V]
}

type node[V any] struct {
	literal   map[string]*node[V]
	one, rest *node[V]
	value     *V
}

// Add fails if some request would match p and an earlier pattern, and neither is more specific.
func (t *Tree[V]) Add(p Pattern, value *V) error {
	if err := register(&t.mux, p.Text); err != nil {
		return err
	}
	n := &t.root
	for _, step := range p.steps {
		n = n.child(step)
	}
	n.value = value
	return nil
}

func (n *node[V]) child(step string) *node[V] {
	fresh := new(node[V])
	switch step {
	case anyOne:
		n.one = cmp.Or(n.one, fresh)
		return n.one
	case anyRest:
		n.rest = cmp.Or(n.rest, fresh)
		return n.rest
	}
	if n.literal == nil {
		n.literal = map[string]*node[V]{}
	}
	n.literal[step] = cmp.Or(n.literal[step], fresh)
	return n.literal[step]
}

var sourceLine = regexp.MustCompile(` \(registered at .*?:\d+\)`)

func register(mux *http.ServeMux, pattern string) (err error) {
	defer func() {
		if reason := recover(); reason != nil { // a ServeMux has no other way to say it
			err = errors.New(strings.Join(strings.Fields(sourceLine.ReplaceAllString(fmt.Sprint(reason), "")), " "))
		}
	}()
	mux.Handle(pattern, http.NotFoundHandler())
	return nil
}

// Match returns the value of the most specific pattern that matches req, or nil.
func (t *Tree[V]) Match(req *http.Request) *V {
	steps := append(make([]string, 0, 12), cmp.Or(req.Method, http.MethodGet))
	if req.URL.RawPath != "" { // a segment may hold an escaped slash
		return t.find(split(steps, req.URL.EscapedPath(), true))
	}
	return t.find(split(steps, req.URL.Path, false))
}

// Covering returns the value of the most specific pattern that matches all that p does, or nil.
func (t *Tree[V]) Covering(p Pattern) *V { return t.find(p.steps) }

func (t *Tree[V]) find(steps []string) *V {
	value := t.root.literal[steps[0]].find(steps[1:])
	if value == nil && steps[0] == http.MethodHead {
		value = t.root.literal[http.MethodGet].find(steps[1:])
	}
	if value == nil {
		value = t.root.one.find(steps[1:])
	}
	return value
}

// find tries the more specific branch first. With no conflicts, its first match is the best.
func (n *node[V]) find(steps []string) *V {
	if n == nil {
		return nil
	}
	if len(steps) == 0 {
		return n.value
	}
	value := n.literal[steps[0]].find(steps[1:])
	if value == nil && steps[0] != "" && steps[0] != anyRest {
		value = n.one.find(steps[1:])
	}
	if value == nil && n.rest != nil {
		value = n.rest.value
	}
	return value
}

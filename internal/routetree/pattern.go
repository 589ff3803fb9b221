package routetree

import (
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
	return p, askServeMux(text)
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

var sourceLine = regexp.MustCompile(` \(registered at .*?:\d+\)`)

// askServeMux returns the reason why an http.ServeMux would refuse the patterns, or nil.
func askServeMux(patterns ...string) (err error) {
	defer func() {
		if reason := recover(); reason != nil { // a ServeMux has no other way to say it
			err = errors.New(strings.Join(strings.Fields(sourceLine.ReplaceAllString(fmt.Sprint(reason), "")), " "))
		}
	}()
	var mux http.ServeMux
	for _, pattern := range patterns {
		mux.Handle(pattern, http.NotFoundHandler())
	}
	return nil
}

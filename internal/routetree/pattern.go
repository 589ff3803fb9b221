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
	Text string // in its clean form
	// Foreign is true if it is spelled as for some other router than ServeMux. Such a pattern never makes a conflict an error.
	Foreign bool
	steps   []string // the method, and then each segment
}

var (
	// methodsAndPath splits "GET|POST /x".
	methodsAndPath = regexp.MustCompile(`(?s)^([^/]*[ \t][^/]*)(/.*)$`)
	// foreignOne matches other routers' wildcards for one segment, and foreignRest those that can end a path.
	foreignOne  = regexp.MustCompile(`^(\*|:[\pL_][\w\pL-]*|<\w+(:\w+)?>)$`)
	foreignRest = regexp.MustCompile(`^(\*\*|\*\w*|:\w+[*+]|<path:\w+>)$`)
)

// Parse reads a route, which is one pattern for each method that it lists.
// The letter case of a method and the amount of space make no difference.
func Parse(text string) (patterns []Pattern, err error) {
	list, path := "", strings.TrimSpace(text)
	if parts := methodsAndPath.FindStringSubmatch(path); parts != nil {
		list, path = strings.ToUpper(strings.TrimSpace(parts[1])), parts[2]
	}
	methods := strings.FieldsFunc(list, func(r rune) bool { return r == '|' || r == ',' })
	if len(methods) == 0 {
		methods = []string{list}
	}
	plain := translate(path)
	for _, method := range methods {
		method = strings.TrimSpace(method)
		if strings.ContainsAny(method, " \t") || !strings.HasPrefix(path, "/") || strings.ContainsAny(path, "?#") || !utf8.ValidString(path) {
			return nil, errors.New(`it must be a path with no host or query, perhaps after a method, as in "POST /export/{id}"`)
		}
		p := Pattern{Text: strings.TrimSpace(method + " " + path), Foreign: plain != path || method != list}
		if err := askServeMux(p.Text); err != nil {
			return nil, err
		}
		if method == "ANY" || method == "ALL" || method == "*" {
			method, p.Foreign = "", true
		}
		p.steps = steps(cmp.Or(method, anyOne), plain)
		patterns = append(patterns, p)
	}
	return patterns, nil
}

// Warning returns an error if p seems to have a wildcard that is none, as in "/*.png" or "/a/**/b".
func (p Pattern) Warning() error {
	for _, step := range p.steps[1:] {
		if strings.Contains(step, "*") || strings.HasPrefix(step, ":") {
			return fmt.Errorf("%q matches only that very text, since a wildcard is one whole segment or the rest of the path", step)
		}
	}
	return nil
}

// translate respells the wildcards of other routers as those of a ServeMux, less their names.
func translate(path string) string {
	segments := strings.Split(path, "/")
	for i, segment := range segments {
		if i == len(segments)-1 && foreignRest.MatchString(segment) {
			segments[i] = "{...}"
		} else if foreignOne.MatchString(segment) {
			segments[i] = "{}"
		}
	}
	return strings.Join(segments, "/")
}

func steps(method, path string) []string {
	steps := split([]string{method}, path, true)
	for i, step := range steps {
		switch {
		case step == "{$}":
			steps[i] = ""
		case step == "", strings.HasSuffix(step, "...}"):
			steps[i] = anyRest
		case strings.HasPrefix(step, "{"):
			steps[i] = anyOne
		}
	}
	return steps
}

// Compare gives the order in which to add patterns to a Tree: the foreign ones last, so that it is they which give way.
func Compare(a, b Pattern) int {
	switch {
	case a.Foreign == b.Foreign:
		return 0
	case a.Foreign:
		return 1
	}
	return -1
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

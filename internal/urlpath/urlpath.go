// Package urlpath tells the ids in a URL's path from the names.
package urlpath

import (
	"iter"
	"strings"
)

// ID stands for any segment that is taken for an id.
const ID = "*"

// maxDepth is how many segments can tell one endpoint from another.
const maxDepth = 8

// Shape yields the first segments of path, with [ID] for each that holds a digit.
// So /users/7/keys and /users/8/keys have the same shape.
func Shape(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest, depth := path, 0; rest != "" && depth < maxDepth; {
			var segment string
			if segment, rest, _ = strings.Cut(rest, "/"); segment == "" {
				continue
			}
			if hasDigit(segment) {
				segment = ID
			}
			if depth++; !yield(segment) {
				return
			}
		}
	}
}

func hasDigit(segment string) bool {
	for i := range len(segment) {
		if '0' <= segment[i] && segment[i] <= '9' {
			return true
		}
	}
	return false
}

// Within reports whether path is parent or lies under it. Parent has no trailing slash.
func Within(path, parent string) bool {
	rest, ok := strings.CutPrefix(path, parent)
	return ok && (rest == "" || rest[0] == '/')
}

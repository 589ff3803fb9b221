// Package urlpath tells the ids in a URL's path from the names.
package urlpath

import "iter"

// ID stands for any segment that is taken for an id.
const ID = "*"

// maxDepth is how many segments can tell one endpoint from another.
const maxDepth = 8

// Shape yields the first segments of path, with [ID] for each that holds a digit.
// So /users/7/keys and /users/8/keys have the same shape.
func Shape(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for end, depth := 0, 0; end < len(path) && depth < maxDepth; end++ {
			start, isID := end, false
			for ; end < len(path) && path[end] != '/'; end++ {
				isID = isID || '0' <= path[end] && path[end] <= '9'
			}
			segment := path[start:end]
			if isID {
				segment = ID
			}
			if segment != "" {
				if depth++; !yield(segment) {
					return
				}
			}
		}
	}
}

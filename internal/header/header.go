// Package header reads HTTP headers as people and servers really write them.
package header

import (
	"iter"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// Values returns the values of the field name, which must be in canonical form.
// Unlike http.Header.Values, it also finds a map key set in another letter case.
func Values(h http.Header, name string) []string {
	if values, ok := h[name]; ok {
		return values
	}
	for key, values := range h {
		if Is(key, name) {
			return values
		}
	}
	return nil
}

// Is reports whether two field names are the same.
func Is(key, name string) bool { return len(key) == len(name) && strings.EqualFold(key, name) }

// Get returns the first of [Values] without surrounding space, or "".
func Get(h http.Header, name string) string {
	if values := Values(h, name); len(values) > 0 {
		return strings.TrimSpace(values[0])
	}
	return ""
}

// First is [Get] for a header that net/http has parsed, whose keys are all in canonical form.
func First(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return strings.TrimSpace(values[0])
	}
	return ""
}

// Each calls visit with what [Get] gives for each of the names, unless that is empty.
// It looks through h only once, so the order is not fixed.
func Each(h http.Header, names []string, visit func(value string)) {
	for key, values := range h {
		if len(values) > 0 && slices.ContainsFunc(names, func(name string) bool { return Is(key, name) }) {
			if value := strings.TrimSpace(values[0]); value != "" {
				visit(value)
			}
		}
	}
}

// With returns a copy of req in which the field name has the given value alone, whatever
// its letter case was. A request with no Header is returned as it is, for net/http to refuse.
func With(req *http.Request, name, value string) *http.Request {
	if req.Header == nil {
		return req
	}
	changed := *req
	changed.Header = maps.Clone(req.Header)
	maps.DeleteFunc(changed.Header, func(key string, _ []string) bool { return Is(key, name) })
	changed.Header.Set(name, value)
	return &changed
}

// List yields the members of a comma-separated field, trimmed. It knows nothing of quotes.
func List(values []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, value := range values {
			for member := range strings.SplitSeq(value, ",") {
				if member = strings.TrimSpace(member); member != "" && !yield(member) {
					return
				}
			}
		}
	}
}

// Has reports whether a [List] has the member want, in any letter case.
func Has(values []string, want string) bool {
	for member := range List(values) {
		if Is(member, want) {
			return true
		}
	}
	return false
}

// Pairs yields each name=value of a list, with its name trimmed. A semicolon separates too.
func Pairs(list, separator string) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for rest := strings.ReplaceAll(list, ";", separator); rest != ""; {
			var pair string
			pair, rest, _ = strings.Cut(rest, separator)
			name, value, _ := strings.Cut(pair, "=")
			if !yield(strings.TrimSpace(name), value) {
				return
			}
		}
	}
}

// Cookies returns the Set-Cookie lines of resp, which may be nil.
func Cookies(resp *http.Response) []string {
	if resp == nil {
		return nil
	}
	return resp.Header["Set-Cookie"]
}

// CarryCookies puts lines, from responses that were discarded, before the
// Set-Cookie lines of resp, so that they still reach the caller's jar. It leaves out
// a line that resp has too. A nil resp is left alone.
func CarryCookies(resp *http.Response, lines []string) {
	if resp == nil || len(lines) == 0 {
		return
	}
	h := http.Header{} // a stub may give one header to many callers
	maps.Copy(h, resp.Header)
	own := Cookies(resp)
	repeated := func(line string) bool { return slices.Contains(own, line) }
	h["Set-Cookie"] = append(slices.DeleteFunc(slices.Clone(lines), repeated), own...)
	resp.Header = h
}

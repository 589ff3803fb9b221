package header

import (
	"net/http"
	"strings"
)

// NoQuotaLeft reports whether h says that a rate limit is spent: by a 0 in a
// header such as X-RateLimit-Remaining, or in the IETF RateLimit field.
func NoQuotaLeft(h http.Header) bool {
	for name, values := range h {
		name = strings.ReplaceAll(strings.ToLower(name), "-", "")
		if !strings.Contains(name, "ratelimit") {
			continue
		}
		for member := range List(values) {
			count, _, _ := strings.Cut(member, ";")
			if strings.Contains(name, "remaining") && isZero(count) || name == "ratelimit" && noneRemaining(member) {
				return true
			}
		}
	}
	return false
}

// noneRemaining knows each name that the RateLimit field has had for what is left.
func noneRemaining(member string) bool {
	for param := range strings.SplitSeq(strings.ToLower(member), ";") {
		key, value, _ := strings.Cut(param, "=")
		if key = strings.TrimSpace(key); (key == "a" || key == "r" || key == "remaining") && isZero(value) {
			return true
		}
	}
	return false
}

func isZero(text string) bool {
	n, ok := Number(strings.Trim(text, "\" \t"))
	return ok && n == 0
}

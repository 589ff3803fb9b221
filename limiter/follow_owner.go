package limiter

import (
	"hash/maphash"
	"net/http"
	"strings"
)

// ownerOf returns a hash that stands for whose quota req spends: the hash of
// quotaKey's result or, if quotaKey is nil, of req's credentials. The hashes of the
// credentials are added up, so that their order does not matter.
func ownerOf(seed maphash.Seed, quotaKey func(*http.Request) string, req *http.Request) (sum uint64) {
	if quotaKey != nil {
		return maphash.String(seed, quotaKey(req))
	}
	sum = maphash.String(seed, "") // so that requests with no credentials also differ by host
	add := func(name, value string) { sum += maphash.Comparable(seed, [2]string{name, strings.TrimSpace(value)}) }
	if req.URL.User != nil {
		add("", req.URL.User.String())
	}
	for name, values := range req.Header {
		if name = http.CanonicalHeaderKey(name); isCredential(name) {
			for _, value := range values {
				add(name, value)
			}
		}
	}
	for pair := range strings.SplitSeq(req.URL.RawQuery, "&") {
		name, value, _ := strings.Cut(pair, "=")
		switch name = strings.ToLower(name); name {
		case "key", "apikey", "api_key", "api-key", "access_token":
			add(name, value)
		}
	}
	return sum
}

// isCredential goes by the last word of a canonical header name, so X-Api-Key is
// a credential and X-Key-Format is not.
func isCredential(name string) bool {
	switch name[strings.LastIndexByte(name, '-')+1:] {
	case "Authorization", "Auth", "Cookie", "Key", "Apikey", "Token", "Secret", "Account", "Organization", "Project", "Tenant":
		return !strings.Contains(name, "Idempotency")
	}
	return strings.HasSuffix(name, "Tenant-Id") || strings.HasSuffix(name, "Client-Id")
}

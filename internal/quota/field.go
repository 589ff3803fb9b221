package quota

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/header"
)

// maxMembers bounds the work that one field can cause.
const maxMembers = 4 * MaxStatements

// readField reads the IETF RateLimit field in each spelling that it has had:
//
//	"name";a=50;w=30
//	"name";r=50;t=30
//	limit=100, remaining=50, reset=30
//
// limiter.Handler adds an exact time to a member: "more=3;more-ms=20" if a window frees
// 3 places in 20 ms, or "full-ms=20" if a token bucket is full by then. Its policy
// has "w-ms=1500" if the span is no whole number of seconds.
func readField(h http.Header) (all []Statement) {
	members := list(h, "Ratelimit")
	if len(members) == 0 {
		return nil
	}
	policies := list(h, "Ratelimit-Policy")
	for _, member := range members {
		name, policy := nameOf(member), ""
		for _, p := range policies {
			if nameOf(p) == name {
				policy = p
			}
		}
		unit := param(policy, "qu")
		if unit == "concurrent-requests" {
			continue // not a rate
		}
		cost, _ := number(param(member, "c"))
		s := Statement{Name: name, Units: cost > 1 || unit != "" && unit != "requests"}
		s.Window = timeUntil(param(policy, "w"), h)
		remaining, reset := cmp.Or(param(member, "a"), param(member, "r")), cmp.Or(param(member, "t"), param(member, "w"))
		if more, full := param(member, "more-ms"), param(member, "full-ms"); more != "" || full != "" {
			s.Exact, s.Steady, reset = true, full != "", cmp.Or(full, more)+"ms"
			s.Window = cmp.Or(timeUntil(param(policy, "w-ms")+"ms", h), s.Window)
			s.Freed, _ = number(param(member, "more"))
		}
		all = add(all, s, h, remaining, param(policy, "q"), reset)
	}
	if len(all) > 0 {
		return all
	}
	dict := strings.Join(members, ";")
	return add(all, Statement{}, h, param(dict, "remaining"), param(dict, "limit"), param(dict, "reset"))
}

func list(h http.Header, name string) (members []string) {
	for member := range header.List(header.Values(h, name)) {
		if members = append(members, member); len(members) == maxMembers {
			break
		}
	}
	return members
}

func nameOf(member string) string {
	name, _, _ := strings.Cut(member, ";")
	return strings.Trim(name, "\" \t")
}

// param returns the value of key among pairs that semicolons keep apart.
func param(pairs, key string) string {
	for name, value := range header.Pairs(pairs, ";") {
		if strings.EqualFold(name, key) {
			return strings.Trim(value, "\" \t")
		}
	}
	return ""
}

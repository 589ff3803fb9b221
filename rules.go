package resilienthttp

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// rule is the policy of the hosts that match a pattern.
type rule struct {
	pattern hostname.Pattern // zero for the default rule
	policy  Policy

	base   http.RoundTripper // what its attempts are given to
	opaque bool              // base may add credentials
}

// bind sets the transport under the rule's layers.
func (r *rule) bind(base http.RoundTripper) {
	if wrap := r.policy.WrapAttempt; wrap != nil {
		if base = wrap(base); base == nil {
			panic(fmt.Errorf("resilienthttp: host %q: WrapAttempt returned nil", r.pattern))
		}
	}
	r.base, r.opaque = base, stack.Opaque(base)
}

// exact reports whether the rule names one host.
func (r *rule) exact() bool { return r.pattern.Name != "" && !r.pattern.Wildcard }

// rules is sorted with the most specific first, and ends with the default rule.
type rules []*rule

// newRules runs every edit, once.
func newRules(o *options) (rules, error) {
	base := &rule{policy: defaultPolicy()}
	for _, edit := range o.defaults {
		base.apply(edit)
	}
	if err := base.policy.validate(); err != nil {
		return nil, fmt.Errorf("resilienthttp: default policy: %w", err)
	}

	var all rules
	var errs []error
	for _, h := range o.hosts {
		pattern, err := parsePattern(h.pattern)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		i := slices.IndexFunc(all, func(r *rule) bool { return r.pattern == pattern })
		if i < 0 {
			i, all = len(all), append(all, &rule{pattern: pattern, policy: base.policy.clone()})
		}
		all[i].apply(h.edit)
	}
	for _, r := range all {
		if err := r.policy.validate(); err != nil {
			errs = append(errs, fmt.Errorf("resilienthttp: host %q: %w", r.pattern, err))
		}
	}
	slices.SortStableFunc(all, func(a, b *rule) int { return cmp.Compare(b.pattern.Specificity(), a.pattern.Specificity()) })
	return append(all, base), errors.Join(errs...)
}

func (r *rule) apply(edit func(*Policy)) {
	if edit != nil {
		edit(&r.policy)
		r.policy = r.policy.clone() // share nothing with the editor
	}
}

func (rs rules) match(addr hostname.Addr) *rule {
	for _, r := range rs[:len(rs)-1] {
		if r.pattern.Matches(addr) {
			return r
		}
	}
	return rs[len(rs)-1]
}

func parsePattern(text string) (hostname.Pattern, error) {
	pattern, err := hostname.Parse(text)
	if err != nil {
		return pattern, fmt.Errorf("resilienthttp: bad host pattern %q: %w", text, err)
	}
	return pattern, nil
}

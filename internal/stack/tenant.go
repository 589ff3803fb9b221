package stack

import (
	"maps"
	"slices"
	"sync"

	"github.com/resilienthttp/resilienthttp/internal/table"
)

// Tenant is one key of Policy.Partition at one service. Each layer keeps
// what it knows of the tenant in a [PerTenant], until the client forgets the tenant.
type Tenant struct {
	// Keyless says that the key is empty. Such calls get a share like any other, but have the host's own breaker.
	Keyless bool

	mu     sync.Mutex
	forget []func()
}

// TenantKey finds a tenant in the client's table.
type TenantKey struct {
	Service *Service
	Key     string
}

// TenantEntry is a tenant's place in the client's table.
type TenantEntry = table.Entry[TenantKey, *Tenant]

// Forget drops what the layers keep of t. No call may have t any more.
func (t *Tenant) Forget() {
	for _, forget := range t.forget {
		forget()
	}
}

// PerTenant holds a T for each tenant that has needed one. The zero value is empty. It is safe for concurrent use.
type PerTenant[T any] struct {
	mu   sync.Mutex
	each map[*Tenant]T
}

// Of returns the value for t. If there is none, it gets one from create, which runs with p's lock held.
func (p *PerTenant[T]) Of(t *Tenant, create func() T) T {
	p.mu.Lock()
	defer p.mu.Unlock()
	value, ok := p.each[t]
	if ok {
		return value
	}
	if p.each == nil {
		p.each = map[*Tenant]T{}
	}
	p.each[t] = create()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.forget = append(t.forget, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.each, t)
	})
	return p.each[t]
}

// All returns the value of each tenant.
func (p *PerTenant[T]) All() []T {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.each))
}

// FairShare returns how much of a limit one tenant may use, given how much the other tenants leave. That is
// four fifths, so that a newcomer always finds room: of 100, one flood gets 80, and two floods get 44 each.
func FairShare(left float64) float64 { return 0.8 * left }

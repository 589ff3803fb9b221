// Package chaos makes requests fail on purpose: with a status, an error, a
// delay, a hang or a cut body. Put it under a resilient client to see how the
// client, and the program above it, cope.
//
// It is fit for a production binary. The package chaos/drill, for tests, builds on it.
package chaos

import (
	"math/rand/v2"
	"net/http"
	"sync"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

type conduit = stack.Conduit

// Transport injects faults into requests to any number of hosts. It is safe for concurrent use.
type Transport struct {
	conduit
	next http.RoundTripper
	seed uint64

	mu     sync.Mutex
	faults []armed
}

// armed is a Fault with its own random numbers, so that requests which only one
// fault matches do not change which requests another fault strikes.
type armed struct {
	Fault
	hosts *hostname.Pattern
	dice  *rand.Rand
}

// New returns a Transport around next, or around a tuned clone of
// http.DefaultTransport if next is nil. It panics if the edited Config is not valid.
func New(next http.RoundTripper, edits ...func(*Config)) *Transport {
	cfg := config.Build(DefaultConfig(), edits)
	next = stack.Base(stack.Over(next))
	t := &Transport{conduit: stack.ConduitTo(next), next: next, seed: cfg.Seed}
	t.arm(cfg.Faults)
	return t
}

// Set replaces the faults, and starts again from the seed. With none, requests
// pass untouched. If one is not valid, Set says why and changes nothing.
func (t *Transport) Set(faults ...Fault) error {
	err := Config{Faults: faults}.Validate()
	if err == nil {
		t.arm(faults)
	}
	return err
}

func (t *Transport) arm(faults []Fault) {
	all := make([]armed, len(faults))
	for i, f := range faults {
		hosts, _ := f.pattern() // it has been validated
		all[i] = armed{f, hosts, rand.New(rand.NewPCG(t.seed, uint64(i)))}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.faults = all
}

// RoundTrip sends req, unless a fault strikes it.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if f := t.draw(req); f != nil {
		return f.strike(req, t.next)
	}
	return t.next.RoundTrip(req)
}

// draw returns the fault that strikes req, or nil.
func (t *Transport) draw(req *http.Request) *Fault {
	addr, ok := hostname.Of(req.URL)
	if !ok {
		return nil // it is malformed, and net/http will say so
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range t.faults {
		if f := &t.faults[i]; (f.hosts == nil || f.hosts.Matches(addr)) && f.dice.Float64() < f.Rate {
			return &f.Fault
		}
	}
	return nil
}

// CloseIdleConnections closes the idle connections of the transport underneath.
func (t *Transport) CloseIdleConnections() { (&http.Client{Transport: t.next}).CloseIdleConnections() }

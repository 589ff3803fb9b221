// Package health answers the liveness, readiness and startup probes of
// Kubernetes and of load balancers, with 200 or 503 and a short JSON body.
package health

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/internal/config"
)

// maxListed is the most hosts that one answer names.
const maxListed = 10

// Probes is an http.Handler for the three probes. Mount it at "/health/", or
// under any other prefix. It is safe for concurrent use.
type Probes struct {
	client            *resilienthttp.Transport
	checks            []*checker
	started, draining atomic.Bool
}

// New returns Probes whose readiness covers checks and the critical hosts of
// client, which may be nil. It panics if a check is not valid.
func New(client *resilienthttp.Transport, checks ...Check) *Probes {
	p := &Probes{client: client}
	for i, check := range checks {
		taken := slices.ContainsFunc(checks[:i], func(c Check) bool { return c.Name == check.Name })
		if err := errors.Join(
			config.Check(check.Name != "" && !taken, "Name", `"`+check.Name+`"`, "set, and unlike the others"),
			config.Check(check.Run != nil, "Run", "nil", "a function"),
			config.Span("Timeout", check.Timeout),
		); err != nil {
			panic(fmt.Errorf("health: check %q: %w", check.Name, err))
		}
		p.checks = append(p.checks, &checker{Check: check})
	}
	return p
}

// Started says that the program has finished starting. Until then, the startup
// and readiness probes fail.
func (p *Probes) Started() { p.started.Store(true) }

// Drain fails readiness for good, so that traffic moves away before a shutdown.
func (p *Probes) Drain() { p.draining.Store(true) }

// ServeHTTP answers the probe that the last element of the path names:
//
//   - "live" always passes. A restart cannot mend what is outside the process.
//   - "startup" passes after [Probes.Started].
//   - "ready" passes between Started and [Probes.Drain], while every check
//     passes and no critical host is being refused by a breaker; see [resilienthttp.Transport.Down].
//
// An unready program gets no traffic, so it sends no call that could close a breaker.
// An open breaker therefore fails readiness only until its next probe is due.
func (p *Probes) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a := answer{Status: statusOK}
	switch probe := strings.ToLower(path.Base(r.URL.Path)); {
	case !slices.Contains([]string{"live", "startup", "ready"}, probe):
		http.Error(w, "health: the probes are live, ready and startup", http.StatusNotFound)
		return
	case probe == "ready" && p.draining.Load():
		a.Status = "draining"
	case probe != "live" && !p.started.Load():
		a.Status = "starting"
	case probe == "ready":
		a.Checks = failing(p.checks)
		a.Hosts = p.refusedHosts()
		if len(a.Checks)+len(a.Hosts) > 0 {
			a.Status = "unready"
		}
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	if a.Status != statusOK {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(a) // it fails only if the prober has left
}

// refusedHosts names critical hosts that a call made now would not reach.
func (p *Probes) refusedHosts() (hosts []string) {
	if p.client == nil {
		return nil
	}
	for h := range p.client.Down() {
		if h.Policy.Priority == degrade.Critical {
			if hosts = append(hosts, h.Host); len(hosts) == maxListed {
				break
			}
		}
	}
	return hosts
}

const statusOK = "ok"

// answer is the body of a probe's response.
type answer struct {
	Status string            `json:"status"`
	Hosts  []string          `json:"hosts_down,omitempty"`
	Checks map[string]string `json:"checks,omitempty"`
}

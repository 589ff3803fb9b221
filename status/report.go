package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/internal/telemetry"
	"github.com/resilienthttp/resilienthttp/transport"
)

// The most hosts that are listed, and the most routes or endpoints for each.
const (
	mostHosts = 50
	mostRows  = 20
)

// mostErrorText is how many characters of a failed reload's error are shown.
const mostErrorText = 2000

// report is what the page shows, in either form.
type report struct {
	Time  time.Time     `json:"time"`
	Level degrade.Level `json:"level"`
	// Policies leaves out the clients that have neither a file nor a failed reload.
	Policies []policies `json:"policies"`
	// Total counts the hosts whose name contains Filter. Hosts holds the worst of them.
	Filter string  `json:"filter"`
	Total  int     `json:"total"`
	Hosts  []*host `json:"hosts"`
}

// policies says which file a client has in force, and why its latest reload failed.
type policies struct {
	Hash     string    `json:"hash,omitzero"`
	Error    string    `json:"reload_error,omitzero"`
	FailedAt time.Time `json:"reload_failed_at,omitzero"`
}

func policiesOf(s transport.Status) policies {
	p := policies{Hash: s.PolicyHash, FailedAt: s.ReloadFailedAt}
	if s.ReloadError != nil {
		p.Error = fmt.Sprintf("%.*s", mostErrorText, s.ReloadError)
	}
	return p
}

type host struct {
	State  *resilienthttp.HostState `json:"state"`
	Failed int                      `json:"failed_in_5m"`
	Calls  []*story                 `json:"latest_failed_calls"`
	Spared map[string]int           `json:"observed_in_5m"` // how often each thing would have happened

	trouble int // how many of its partitions, routes and endpoints are shut off or resting
}

func (p *Page) report(filter string) report {
	r := report{Time: time.Now(), Filter: filter, Policies: []policies{}, Hosts: []*host{}}
	for _, s := range p.statuses.Read() {
		r.Level = max(r.Level, s.Level)
		if own := policiesOf(s); own != (policies{}) && !slices.Contains(r.Policies, own) {
			r.Policies = append(r.Policies, own)
		}
	}
	logs := map[hostKey]*failureLog{}
	for _, entry := range p.logs.All() {
		logs[entry.Value.host] = entry.Value
	}
	for _, client := range p.clients.Read() {
		states := client.Hosts()
		for i := range states {
			if state := &states[i]; strings.Contains(state.Host, filter) {
				h := &host{State: state, trouble: troubleOf(state)}
				logs[hostKey{state.Host, state.Port}].read(h)
				r.Hosts = append(r.Hosts, h)
			}
		}
	}
	slices.SortStableFunc(r.Hosts, worstFirst)
	r.Total, r.Hosts = len(r.Hosts), r.Hosts[:min(len(r.Hosts), mostHosts)]
	return r
}

func troubleOf(s *resilienthttp.HostState) int {
	n := s.PartitionsOpen
	for _, e := range s.Endpoints {
		n += telemetry.OneIf(unwell(e))
	}
	for _, r := range s.Routes {
		n += telemetry.OneIf(r.Breaker != transport.BreakerClosed)
	}
	return n
}

func unwell(e transport.EndpointStatus) bool { return e.Resting || e.Failing && !e.Drained }

func worstFirst(a, b *host) int {
	return cmp.Or(
		cmp.Compare(telemetry.OneIf(b.Open()), telemetry.OneIf(a.Open())),
		cmp.Compare(b.Failed, a.Failed),
		cmp.Compare(b.trouble, a.trouble),
		cmp.Compare(len(b.Spared), len(a.Spared)),
		cmp.Compare(b.State.Queued, a.State.Queued),
		cmp.Compare(telemetry.OneIf(b.State.Named), telemetry.OneIf(a.State.Named)),
		cmp.Compare(b.State.InFlight, a.State.InFlight),
	)
}

// The methods below are for the template.

// Open reports whether the host's breaker, or a route's, is anything but closed.
func (h host) Open() bool { return h.State.WorstBreaker != transport.BreakerClosed }

// Strained reports whether the host has failed, spared or queued calls, or a part that is shut off or resting.
func (h host) Strained() bool { return h.Failed+h.trouble+len(h.Spared)+h.State.Queued > 0 }

// Latency returns the host's recent latency, rounded.
func (h host) Latency() time.Duration { return h.State.Latency.Round(100 * time.Microsecond) }

// Endpoints returns at most mostRows of the host's endpoints, the resting and failing ones first.
func (h host) Endpoints() []transport.EndpointStatus {
	return worst(h.State.Endpoints, unwell)
}

// Routes returns at most mostRows of the routes that have been called, those whose breaker is not closed first.
func (h host) Routes() []resilienthttp.RouteState {
	return worst(h.State.Routes, func(r resilienthttp.RouteState) bool { return r.Breaker != transport.BreakerClosed })
}

func worst[T any](rows []T, bad func(T) bool) []T {
	slices.SortStableFunc(rows, func(a, b T) int { return telemetry.OneIf(bad(b)) - telemetry.OneIf(bad(a)) })
	return rows[:min(len(rows), mostRows)]
}

// Limits returns the main limits of a policy in words.
func (host) Limits(p resilienthttp.Policy) string {
	var limits []string
	add := func(set bool, format string, values ...any) {
		if set {
			limits = append(limits, fmt.Sprintf(format, values...))
		}
	}
	add(!p.Timeout.Disabled && p.Timeout.Total == 0, "automatic time limit")
	add(!p.Timeout.Disabled && p.Timeout.Total > 0, "%v a call", p.Timeout.Total)
	add(!p.Timeout.Disabled && p.Timeout.Attempt > 0, "%v an attempt", p.Timeout.Attempt)
	add(!p.Retry.Disabled && p.Retry.MaxAttempts > 1, "up to %d attempts", p.Retry.MaxAttempts)
	add(!p.Limiter.Disabled && p.Limiter.Rate > 0, "%v requests a second", p.Limiter.Rate)
	for _, w := range p.Limiter.Windows {
		add(!p.Limiter.Disabled, "%d requests in %v", w.Count, w.Per)
	}
	add(!p.Limiter.Disabled && p.Limiter.FollowServer, "the host's own quota")
	text := cmp.Or(strings.Join(limits, ", "), "none")
	if p.ObserveOnly {
		return "only observed: " + text
	}
	return text
}

package breaker

import (
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/window"
)

const (
	autoFailures = 5
	// autoSilence is how long nothing must have succeeded. Retries ride out a shorter blip.
	autoSilence = time.Second

	minCooldown = 100 * time.Millisecond
	maxCooldown = 30 * time.Second
)

type verdict uint8

const (
	neither verdict = iota
	success
	failure
	plain500 // a failure that speaks of one request more than of the host
)

type result struct {
	verdict      verdict
	began, ended mono.Time
}

func (r result) failed() bool { return r.verdict >= failure }

// history is what has happened since the breaker last closed. gobreaker's own
// window forgets slow and rare failures, which is what a hung or seldom-called
// host produces.
type history struct {
	lastSuccess         mono.Time
	run                 run
	successes, failures window.Counter
	closedAt            mono.Time
}

// run is the failures since the last success.
type run struct {
	all, hard int // hard leaves out plain 500s
	since     mono.Time
	suspects
}

func newHistory(span time.Duration, now mono.Time) history {
	return history{successes: window.New(span), failures: window.New(span), closedAt: now, lastSuccess: now}
}

func (h *history) succeed(now mono.Time) {
	h.successes.Add(now)
	h.lastSuccess = now
	if h.run.all > 0 {
		h.run = run{}
	}
}

func (h *history) fail(req *http.Request, r result) {
	h.failures.Add(mono.Now())
	h.blame(req, r)
}

// blame adds a failure to the run.
func (h *history) blame(req *http.Request, r result) {
	if h.run.all == 0 {
		h.run.since = max(r.began, h.lastSuccess)
	}
	h.run.all++
	if r.verdict != plain500 {
		h.run.hard++
	}
	h.run.add(req)
}

func (h *history) shouldOpen(cfg *Config, now mono.Time) bool {
	if cfg.Failures > 0 {
		return h.run.all >= cfg.Failures || h.overRatio(cfg, cfg.Failures, now)
	}
	if now.Sub(h.lastSuccess) >= autoSilence {
		return h.run.hard >= autoFailures || h.overRatio(cfg, autoFailures, now)
	}
	return now.Sub(h.closedAt) >= cfg.Window && h.overRatio(cfg, autoFailures, now)
}

func (h *history) overRatio(cfg *Config, least int, now mono.Time) bool {
	failures := h.failures.Sum(now)
	return failures >= least && float64(failures) > cfg.FailureRatio*float64(failures+h.successes.Sum(now))
}

// cooldown grows with the outage, so that a short one ends promptly and a long
// one is hardly probed. Jitter keeps a fleet from probing in step.
func (h *history) cooldown(cfg *Config, now mono.Time) time.Duration {
	if cfg.Cooldown > 0 {
		return cfg.Cooldown
	}
	tenth := min(now.Sub(h.run.since)/10, maxCooldown)
	return max(time.Duration(float64(tenth)*(1-rand.Float64()/4)), minCooldown)
}

// untried reports whether the run of failures says little about req.
func (h *history) untried(req *http.Request) bool {
	// A batch meets runs of bad items on one route, each answered with a 500.
	return h.run.newRoute(req) || h.run.hard == 0 && h.run.all < maxBadItems && h.run.newItem(req)
}

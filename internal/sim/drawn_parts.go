package sim

import (
	"math"
	"math/rand/v2"
	"time"
)

// A lottery draws the parts that every kind of world is made of. Sizes and times
// are drawn evenly on a log scale: 10 to 100 ms is as likely as 100 ms to 1 s.
type lottery struct{ *rand.Rand }

func (l lottery) number(low, high float64) float64 {
	return math.Exp(math.Log(low) + l.Float64()*math.Log(high/low))
}

func (l lottery) count(low, high int) int { return int(l.number(float64(low), float64(high+1))) }

func (l lottery) duration(low, high time.Duration) time.Duration {
	return time.Duration(l.number(float64(low), float64(high)))
}

func (l lottery) chance(p float64) bool { return l.Float64() < p }

// oneOf draws a choice. To make one likelier, list it twice.
func oneOf[T any](l lottery, choices ...T) T { return choices[l.IntN(len(choices))] }

// routes draws one to four routes. The first takes between quickest and usual,
// and the rest take longer, up to slowest.
func (l lottery) routes(quickest, usual, slowest time.Duration) []route {
	verbs := oneOf(l, []verb{plainGet}, []verb{plainGet, plainGet, keylessPost, keyedPost}, []verb{keylessPost, keyedPost})
	paths := []string{"/products", "/orders", "/invoices", "/reports"}
	first := l.duration(quickest, usual)
	routes := make([]route, 1+l.IntN(len(paths)))
	for i := range routes {
		routes[i] = route{verb: oneOf(l, verbs...), path: paths[i], latency: first, weight: 1}
		if i > 0 {
			routes[i].latency, routes[i].weight = l.duration(first, min(100*first, slowest)), l.number(0.05, 1.5)
		}
	}
	return routes
}

// deadline leaves a quarter of crowds with none. The rest get from a tight to a
// lavish multiple of the time that their slowest call needs.
func (l lottery) deadline(needed time.Duration) time.Duration {
	if l.chance(0.25) {
		return 0
	}
	return min(max(scale(needed, l.number(2.5, 50)), 300*ms), 2*time.Minute)
}

// paced draws how a crowd's calls arrive, so that they take about the given span.
func (l lottery) paced(c crowd, span time.Duration) crowd {
	c.pace, c.over = oneOf(l, openPace, openPace, openPace, loopPace, loopPace, burstPace), span
	switch c.pace {
	case loopPace:
		c.rest = oneOf(l, 0, scale(c.meanLatency(), l.number(0.1, 2)))
		oneWorker := time.Duration(c.calls) * (c.meanLatency() + c.rest)
		c.size = int(math.Ceil(float64(oneWorker) / float64(span)))
		c.over = oneWorker / time.Duration(c.size)
	case burstPace:
		c.size = max(1, c.calls/l.count(3, 30))
	}
	return c
}

// server draws a capacity. Half are ample, and the rest have between too few
// workers for the crowd and several times what it needs.
func (l lottery) server(c crowd) serverPlan {
	return serverPlan{
		capacity: oneOf(l, ample, ample, ample, queueing, backlogged, shedding),
		workers:  int(math.Ceil(c.inFlight() * l.number(0.6, 5))),
		jitter:   l.number(0.05, 0.6),
	}
}

// period draws when a trouble lasts: for at least the given share of the span and
// at most half of it. One in six is there from the start.
func (l lottery) period(span time.Duration, least float64) trouble {
	from := scale(span, l.number(0.15, 0.4))
	if l.chance(1.0 / 6) {
		from = 0
	}
	return trouble{from: from, to: from + scale(span, l.number(least, 0.5))}
}

// trouble draws no fault, an outage, random failures, a broken route or a slowdown.
func (l lottery) trouble(span time.Duration, routes []route) trouble {
	tr := l.period(span, 0.2)
	symptom := oneOf(l, answers503, answers500, refusesDial, hangs, hangs)
	switch oneOf(l, "none", "outage", "outage", "outage", "random", "random", "route", "slow") {
	case "outage":
		tr = l.period(span, 0.03)
		tr.share, tr.symptom = 1, symptom
	case "random":
		tr.share, tr.symptom = l.number(0.02, 0.75), symptom
	case "route":
		tr = l.breakage(span, oneOf(l, routes...).path)
	case "slow":
		tr.slowdown = l.number(2, 15)
	default:
		return trouble{}
	}
	return tr
}

// breakage fails every request under a path. It is never a refused dial, since a
// dial has no path.
func (l lottery) breakage(span time.Duration, under string) trouble {
	tr := l.period(span, 0.25)
	tr.under, tr.share, tr.symptom = under, 1, oneOf(l, answers503, answers500, hangs)
	return tr
}

// meanLatency is how long a call takes on a healthy host, with its inner calls.
func (c crowd) meanLatency() time.Duration {
	var sum time.Duration
	for _, r := range c.routes {
		sum += scale(r.latency, r.weight/totalWeight(c.routes))
	}
	return c.outer.latency + time.Duration(max(c.inner, 1))*sum
}

// longestLatency is the same for a call that meets only the slowest route.
func (c crowd) longestLatency() time.Duration {
	var slowest time.Duration
	for _, r := range c.routes {
		slowest = max(slowest, r.latency)
	}
	return c.outer.latency + time.Duration(max(c.inner, 1))*slowest
}

// inFlight is the mean number of calls in flight on a healthy host (Little's law).
func (c crowd) inFlight() float64 {
	return float64(c.calls) * float64(c.meanLatency()) / float64(c.over)
}

func totalWeight(routes []route) (total float64) {
	for _, r := range routes {
		total += r.weight
	}
	return total
}

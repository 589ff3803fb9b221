package metrics

import (
	"net/http"
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/resilienthttp/resilienthttp/transport"
)

// callSort is what decides the series of a call, such as a GET to api.example.com that got a fresh 200.
type callSort struct {
	host, route, method string
	outcome             transport.Outcome
	status              int
}

// key returns the key of the list that holds the sort's tally. A host with no route
// goes by its name alone, which is the quickest to look up.
func (s *callSort) key() any {
	if s.route == "" {
		return s.host
	}
	return [2]string{s.host, s.route}
}

// tally holds the series for one sort of call, since a vector takes several times as long to find them.
type tally struct {
	callSort
	count, routeCount       prometheus.Counter
	duration, routeDuration prometheus.Observer
}

const (
	// noCode is the code label of a call that got no response.
	noCode = "none"
	// otherStatus stands for every status that HTTP does not define, since a server can send any of 900.
	otherStatus = -1
)

// countCall counts a call under its host, and under its route if it has one.
func (c *Collector) countCall(e *transport.Event) {
	sort := callSort{e.Host, e.Route, e.Method, e.Outcome, e.Status}
	t, _ := c.find(&sort) // most hosts and routes are their own label
	if t == nil {
		t = c.tallyOf(sort, e.Named)
	}
	t.count.Inc()
	t.duration.Observe(e.Duration.Seconds())
	if t.route != "" {
		t.routeCount.Inc()
		t.routeDuration.Observe(e.Duration.Seconds())
	}
}

// find returns the tally of a sort of call, or else the list that lacks it. It takes no lock.
func (c *Collector) find(s *callSort) (*tally, []*tally) {
	stored, _ := c.tallies.Load(s.key())
	list, _ := stored.([]*tally)
	for _, t := range list { // a host sees few sorts
		if t.status == s.status && t.method == s.method && t.outcome == s.outcome {
			return t, nil
		}
	}
	return nil, list
}

// tallyOf finds or creates the tally under the labels of a sort of call, which are bounded.
func (c *Collector) tallyOf(s callSort, named bool) *tally {
	s.host = c.reader.Hosts.Of(s.host, named)
	s.route = c.routes.Of(s.route, s.route == "")
	code := strconv.Itoa(s.status)
	if s.status == 0 {
		code = noCode
	} else if http.StatusText(s.status) == "" {
		s.status, code = otherStatus, "other"
	}
	t, list := c.find(&s)
	if t != nil {
		return t
	}
	c.zeroCalls(s.host, s.method)
	outcome := string(s.outcome)
	t = &tally{callSort: s, count: c.calls.WithLabelValues(s.host, s.method, code, outcome), duration: c.duration.WithLabelValues(s.host, outcome)}
	if s.route != "" {
		t.routeCount = c.routeCalls.WithLabelValues(s.host, s.route, code, outcome)
		t.routeDuration = c.routeDuration.WithLabelValues(s.host, s.route)
	}
	// If this overwrites a concurrent call's new tally, that one is made again, with the same series.
	c.tallies.Store(s.key(), append(slices.Clip(list), t))
	return t
}

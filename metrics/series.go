package metrics

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/resilienthttp/resilienthttp/transport"
)

// host is the series of one host label. They are collected from here and not from
// their vectors, because a registry is much quicker with series that come in order.
type host struct {
	label     string
	calls     tallies
	zeroedFor atomic.Value // the features, as text, whose counters exist

	mu     sync.Mutex
	series []series // sorted by key
}

type series struct {
	key string // the values of the other labels, and then the name
	prometheus.Metric
}

// family is a metric whose first label is the host.
type family struct {
	name string
	*prometheus.MetricVec
}

// find returns the series of f with the given other labels, which it creates if need be.
func (h *host) find(f family, labels ...string) prometheus.Metric {
	key := strings.Join(labels, "\x00") + "\x00" + f.name
	h.mu.Lock()
	defer h.mu.Unlock()
	i, found := slices.BinarySearchFunc(h.series, key, func(s series, key string) int { return strings.Compare(s.key, key) })
	if !found {
		metric, _ := f.GetMetricWithLabelValues(append([]string{h.label}, labels...)...) // they are valid text
		h.series = slices.Insert(h.series, i, series{key, metric})
	}
	return h.series[i].Metric
}

func (h *host) add(f family, value float64, labels ...string) {
	h.find(f, labels...).(prometheus.Counter).Add(value)
}

func (h *host) collect(ch chan<- prometheus.Metric) {
	h.mu.Lock()
	all := slices.Clone(h.series) // so that no call waits for a slow scrape
	h.mu.Unlock()
	for _, s := range all {
		ch <- s.Metric
	}
}

// tallies remembers the two series that each sort of call adds to, so that a call needs
// no look-up by labels. There are few sorts, and the usual one tends to come first.
type tallies struct{ all atomic.Pointer[[]tally] }

type tally struct {
	callSort
	count    prometheus.Counter
	duration prometheus.Observer
}

type callSort struct {
	host    *host
	status  int
	method  string
	outcome transport.Outcome
}

// add counts a call. For the first of its sort, find is asked for the series.
func (ts *tallies) add(h *host, e *transport.Event, find func(code string) (count, duration prometheus.Metric)) {
	sort := callSort{h, e.Status, e.Method, e.Outcome}
	if e.Status != 0 && http.StatusText(e.Status) == "" {
		sort.status = otherStatus
	}
	var all []tally
	if known := ts.all.Load(); known != nil {
		all = *known
	}
	i := slices.IndexFunc(all, func(t tally) bool { return t.callSort == sort })
	if i < 0 {
		count, duration := find(codeLabel(sort.status))
		i, all = len(all), append(slices.Clip(all), tally{sort, count.(prometheus.Counter), duration.(prometheus.Observer)})
		ts.all.Store(new(all)) // if this undoes another call's store, that sort is only found once more
	}
	all[i].count.Inc()
	all[i].duration.Observe(e.Duration.Seconds())
}

// otherStatus stands for every status that HTTP does not define, since a server can send any of 900.
const otherStatus = -1

func codeLabel(status int) string {
	switch status {
	case 0:
		return "none"
	case otherStatus:
		return "other"
	}
	return strconv.Itoa(status)
}

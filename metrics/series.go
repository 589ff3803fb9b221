package metrics

import (
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/resilienthttp/resilienthttp/internal/telemetry"
	"github.com/resilienthttp/resilienthttp/transport"
)

// host holds the series of one host label. A scrape collects them from here and not
// from their vectors, because a registry sorts its series, and is much quicker if they come in order.
type host struct {
	label  string
	calls  tallies
	routes sync.Map // a route's label to its *tallies

	mu     sync.Mutex
	series []*series // sorted by key

	// These belong to the scrape in progress.
	zeroedFor []transport.Kind // the features whose counters exist
	load      []reading        // one for each of telemetry.HostGauges
	breakers  [len(breakerStates)]reading
}

func newHost(label string) *host {
	return &host{label: label, load: make([]reading, len(telemetry.HostGauges))}
}

type series struct {
	key [4]string // the metric's name, and then the values of the labels after the host
	prometheus.Metric
}

// family is a metric whose first label is the host.
type family struct {
	name string
	*prometheus.MetricVec
}

// find returns the series of f with the given other labels, which it creates if need be.
func (h *host) find(f family, labels ...string) prometheus.Metric {
	key := [4]string{f.name}
	copy(key[1:], labels)
	h.mu.Lock()
	defer h.mu.Unlock()
	i, found := slices.BinarySearchFunc(h.series, key, func(s *series, key [4]string) int { return slices.Compare(s.key[:], key[:]) })
	if !found {
		metric, _ := f.GetMetricWithLabelValues(append([]string{h.label}, labels...)...) // it fails only on invalid UTF-8
		h.series = slices.Insert(h.series, i, &series{key, metric})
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

// tallies caches the counter and the histogram for each sort of call, such as a GET that got
// a fresh 200, so that counting a call takes no lock. A host sees few sorts, so a list will do.
type tallies struct{ all atomic.Pointer[[]tally] }

type tally struct {
	callSort
	count    prometheus.Counter
	duration prometheus.Observer
}

type callSort struct {
	status  int
	method  string
	outcome transport.Outcome
}

// add counts a call. For the first call of each sort, it asks find for the series.
func (ts *tallies) add(e *transport.Event, find func(code string) (count, duration prometheus.Metric)) {
	sort := callSort{e.Status, e.Method, e.Outcome}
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
		ts.all.Store(new(all)) // if this overwrites a concurrent call's new sort, find is just asked for that again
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

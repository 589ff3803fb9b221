package status

import (
	"slices"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/window"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	// The page keeps the latest keptCalls failed calls for each of the keptHosts hosts that failed most recently.
	keptCalls = 3
	keptHosts = 1000
	// recently is how far back failed calls are counted.
	recently = 5 * time.Minute
)

// hostKey has the port, since a host has the same name over HTTP and HTTPS but separate state.
type hostKey struct {
	name string
	port int
}

// failureLog is the latest failed calls to one host.
type failureLog struct {
	host   hostKey
	mu     sync.Mutex
	recent window.Counter
	calls  []*story                            // newest first
	spared map[transport.Event]*window.Counter // what ObserveOnly has spared calls, by the event's kind and reason alone
}

// update changes the log of a host, under its lock.
func (p *Page) update(host hostKey, change func(*failureLog)) {
	entry := p.logs.Add(host, func() *failureLog {
		return &failureLog{host: host, recent: window.New(recently), spared: map[transport.Event]*window.Counter{}}
	})
	defer entry.Release()
	entry.Value.mu.Lock()
	defer entry.Value.mu.Unlock()
	change(entry.Value)
}

func (p *Page) logFailure(host hostKey, call *story) {
	p.update(host, func(l *failureLog) {
		l.recent.Add(mono.Now())
		l.calls = slices.Insert(l.calls[:min(len(l.calls), keptCalls-1)], 0, call)
	})
}

func (p *Page) logSpared(host hostKey, e *transport.Event) {
	what := transport.Event{Kind: e.Kind, Reason: e.Reason}
	p.update(host, func(l *failureLog) {
		if l.spared[what] == nil {
			l.spared[what] = new(window.New(recently))
		}
		l.spared[what].Add(mono.Now())
	})
}

// read fills in what h has of the log, which may be nil.
func (l *failureLog) read(h *host) {
	h.Calls, h.Spared = []*story{}, map[string]int{} // which JSON shows as empty, and not as null
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := mono.Now()
	h.Failed, h.Calls = l.recent.Sum(now), append(h.Calls, l.calls...)
	for what, counter := range l.spared {
		if n := counter.Sum(now); n > 0 {
			h.Spared[what.String()] = n
		}
	}
}

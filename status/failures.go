package status

import (
	"container/list"
	"slices"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/window"
)

const (
	// The log keeps the latest keptCalls failed calls for each of the keptHosts hosts that failed most recently.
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

// failureLog is the latest failed calls, by host.
type failureLog struct {
	mu     sync.Mutex
	byHost map[hostKey]*list.Element
	order  list.List // of *hostFailures, the latest to fail first
}

type hostFailures struct {
	host   hostKey
	recent window.Counter
	calls  []*story // newest first
}

func (l *failureLog) add(host hostKey, call *story) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byHost == nil {
		l.byHost = map[hostKey]*list.Element{}
	}
	if l.byHost[host] == nil {
		l.byHost[host] = l.order.PushFront(&hostFailures{host: host, recent: window.New(recently)})
	}
	if l.order.MoveToFront(l.byHost[host]); l.order.Len() > keptHosts {
		delete(l.byHost, l.order.Remove(l.order.Back()).(*hostFailures).host)
	}
	h := l.byHost[host].Value.(*hostFailures)
	h.recent.Add(mono.Now())
	h.calls = slices.Insert(h.calls[:min(len(h.calls), keptCalls-1)], 0, call)
}

// of returns how many of a host's calls have recently failed, and the latest of them.
func (l *failureLog) of(host hostKey) (recent int, latest []*story) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.byHost[host]
	if e == nil {
		return 0, []*story{} // which JSON shows as an empty list
	}
	h := e.Value.(*hostFailures)
	return h.recent.Sum(mono.Now()), slices.Clone(h.calls)
}

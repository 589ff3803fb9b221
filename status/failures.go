package status

import (
	"slices"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/window"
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
	calls  []*story // newest first
}

func (p *Page) logFailure(host hostKey, call *story) {
	entry := p.logs.Add(host, func() *failureLog { return &failureLog{host: host, recent: window.New(recently)} })
	defer entry.Release()
	log := entry.Value
	log.mu.Lock()
	defer log.mu.Unlock()
	log.recent.Add(mono.Now())
	log.calls = slices.Insert(log.calls[:min(len(log.calls), keptCalls-1)], 0, call)
}

// read returns how many calls have recently failed, and the latest of them.
func (l *failureLog) read() (recent int, latest []*story) {
	if l == nil {
		return 0, []*story{} // which JSON shows as an empty list
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.recent.Sum(mono.Now()), slices.Clone(l.calls)
}

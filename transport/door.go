package transport

import (
	"cmp"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

// doorWait is the least that a request on a new connection waits before idle connections make way for it.
const doorWait = 100 * time.Millisecond

// door undoes the one harm of keeping more idle connections than net/http does. A server that takes
// only so many connections leaves the rest in its accept queue, connected but unread, for
// as long as our idle ones hold their places.
//
// So while a request that needed a new connection is overdue, the pool closes the idle
// connections that net/http would not have kept. It is then no worse off than net/http.
type door struct {
	conns atomic.Int32 // an estimate: the most requests that were in flight at once, less what was closed

	mu       sync.Mutex
	quickest time.Duration // of the answers on new connections; 0 if there is none
}

// send gives req to the transport, and watches the door if req needs a new connection.
func (p *pool) send(req *http.Request) (*http.Response, error) {
	d, active := &p.door, p.active.Add(1)
	defer p.active.Add(-1)
	if active <= d.conns.Load() || p.http2.Load() {
		return p.transport.RoundTrip(req)
	}
	d.conns.Store(active)
	began, ended := mono.Now(), new(atomic.Bool)
	defer ended.Store(true)
	if int(active) > p.host.plainIdle+1 { // or there can be no surplus
		like := req.Clone(req.Context()) // a knock may outlast req
		defer time.AfterFunc(doorWait, func() { p.knock(like, began, ended) }).Stop()
	}
	resp, err := p.transport.RoundTrip(req)
	if err == nil {
		took := max(mono.Now().Sub(began), 1)
		d.mu.Lock()
		d.quickest = min(cmp.Or(d.quickest, took), took)
		d.mu.Unlock()
	}
	return resp, err
}

// knock closes the surplus if req has waited for twice the quickest answer, and repeats until req has ended.
func (p *pool) knock(req *http.Request, began mono.Time, ended *atomic.Bool) {
	if ended.Load() {
		return
	}
	d, waited := &p.door, mono.Now().Sub(began)
	d.mu.Lock()
	surplus := int(d.conns.Load()-p.active.Load()) - p.host.plainIdle
	makeWay := surplus > 0 && d.quickest > 0 && waited > 2*d.quickest
	if makeWay {
		d.conns.Add(int32(-surplus))
	}
	d.mu.Unlock()
	if makeWay {
		p.closeIdle(req, surplus)
	}
	time.AfterFunc(waited/4, func() { p.knock(req, began, ended) })
}

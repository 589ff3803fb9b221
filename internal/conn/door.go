package conn

import (
	"cmp"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

// doorWait is the least that a request on a new connection waits before idle connections make way for it.
const doorWait = 100 * time.Millisecond

// send gives req to the transport, and undoes the one harm of keeping more idle connections than
// net/http does. A server that takes only so many connections leaves the rest at its door: in its
// accept queue, connected but unread, for as long as our idle ones hold their places.
//
// So while a request that needed a new connection is overdue, the pool closes the idle
// connections that net/http would not have kept. It is then no worse off than net/http.
func (p *pool) send(req *http.Request) (*http.Response, error) {
	active := p.active.Add(1)
	defer p.ended()
	if active <= p.conns.Load() || p.http2.Load() {
		return p.transport.RoundTrip(req)
	}
	p.conns.Store(active)
	p.newcomers.Add(1)
	defer p.newcomers.Add(-1)
	began, ended := mono.Now(), new(atomic.Bool)
	defer ended.Store(true)
	if int(active) > p.host.plainIdle+1 { // or there can be no surplus
		like := req.Clone(req.Context()) // a knock may outlast req
		defer time.AfterFunc(doorWait, func() { p.knock(like, began, ended) }).Stop()
	}
	resp, err := p.transport.RoundTrip(req)
	if took := max(int64(mono.Now().Sub(began)), 1); err == nil {
		p.quickest.Store(min(cmp.Or(p.quickest.Load(), took), took)) // of two answers at once, either will do
	}
	return resp, err
}

// noteDial corrects the estimate of connections, which cannot see them close or fail to open. Say that a burst of 60 has
// left it at 60, and now the second request of another burst dials: none was idle, so there are 2.
// While a newcomer waits, the estimate stands, since it says how many connections to close.
func (p *pool) noteDial() {
	if p.newcomers.Load() == 0 {
		p.conns.Store(min(p.conns.Load(), p.active.Load()))
	}
}

// knock closes the surplus if req has waited for twice the quickest answer, and repeats until req has ended.
func (p *pool) knock(req *http.Request, began mono.Time, ended *atomic.Bool) {
	if ended.Load() {
		return
	}
	waited, quickest := mono.Now().Sub(began), time.Duration(p.quickest.Load())
	conns, needed := p.conns.Load(), p.active.Load()+int32(p.host.plainIdle)
	if overdue := quickest > 0 && waited > 2*quickest; overdue && conns > needed && p.conns.CompareAndSwap(conns, needed) {
		p.closeIdle(req, int(conns-needed))
	}
	time.AfterFunc(waited/4, func() { p.knock(req, began, ended) })
}

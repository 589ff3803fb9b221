package stack

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/transport"
)

// IdleConns serves a busy host without redialling, and yet leaves a crawler
// well within a limit of 1,024 open files.
const IdleConns = 512

// Rank is a decorator's place in the order in which users are told to stack them.
type Rank int

// The ranks, outermost first.
const (
	RankFallback Rank = iota + 1
	RankTimeout
	RankBreaker
	RankLimiter
	RankBulkhead
	RankRetry
	RankBalance
	RankDeadline
)

// Decorator is embedded in every Transport of this module.
type Decorator struct {
	base http.RoundTripper

	// The rest is set by [Decorate].
	self     ours // the Transport that embeds it
	rank     Rank
	joins    []func(*Chain) // its own, and then those of the decorators that it has taken in
	classify transport.Classifier
	route    *Route
}

// Over returns the Decorator for a transport around next, which may be nil.
func Over(next http.RoundTripper) Decorator {
	if next == nil {
		next = DefaultBase(IdleConns)
	}
	return Decorator{base: next}
}

// Base returns the transport that d lies over.
func Base(d Decorator) http.RoundTripper { return d.base }

// Decorate makes t a decorator around next, which may be nil, with the layers that join adds.
//
// If next is a decorator that belongs below t, the two become one chain, as under resilienthttp.New.
// So a wait at a rate limit knows of the timeout above it, and a retry passes that rate limit again.
func Decorate(t ours, next http.RoundTripper, rank Rank, join func(*Chain)) {
	var classify transport.Classifier
	if c, ok := next.(classified); ok {
		next, classify = c.Classified()
	}
	d, service := t.decorator(), new(Service)
	*d = Decorator{base: Over(next).base, classify: transport.Classify}
	// A user's type that embeds a decorator is not that decorator's self. It may have a RoundTrip of its own.
	if below, ok := next.(ours); ok && below.decorator().rank > rank && below.decorator().self == below {
		*d = *below.decorator()
		service = d.route.service
	}
	if classify != nil {
		d.classify = classify
	}
	d.self, d.rank, d.joins = t, rank, append([]func(*Chain){join}, d.joins...)

	ch := &Chain{Base: d.base, Opaque: rank == RankFallback && Opaque(d.base), Classify: d.classify}
	for _, join := range d.joins {
		join(ch)
	}
	d.route = NewRoute(service, ch)
}

// classified is what transport.WithClassifier returns.
type classified interface {
	Classified() (http.RoundTripper, transport.Classifier)
}

// RoundTrip sends req through the layers that [Decorate] has given t.
func RoundTrip(t ours, req *http.Request) (*http.Response, error) {
	return t.decorator().route.RoundTrip(req)
}

// CloseIdleConnections passes the request on to the transport underneath.
func (d *Decorator) CloseIdleConnections() {
	if closer, ok := d.base.(interface{ CloseIdleConnections() }); ok {
		closer.CloseIdleConnections()
	}
}

func (d *Decorator) decorator() *Decorator { return d }

type ours interface{ decorator() *Decorator }

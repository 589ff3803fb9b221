package transport

import (
	"cmp"
	"net/http"
)

// WithClassifier makes the decorators that are stacked directly on its result judge each attempt by
// classify, in place of [Classify]. Next may be nil, as for those decorators:
//
//	breaker.New(retry.New(transport.WithClassifier(nil, classify)))
//
// Under resilienthttp.New, set Policy.Classify instead.
func WithClassifier(next http.RoundTripper, classify Classifier) http.RoundTripper {
	return &classified{next, classify}
}

type classified struct {
	next     http.RoundTripper
	classify Classifier
}

// Classified is how a decorator takes the two apart.
func (c *classified) Classified() (http.RoundTripper, Classifier) { return c.next, c.classify }

func (c *classified) RoundTrip(req *http.Request) (*http.Response, error) {
	return cmp.Or(c.next, http.DefaultTransport).RoundTrip(req)
}

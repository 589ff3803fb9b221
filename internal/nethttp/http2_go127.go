//go:build go1.27

package nethttp

import "net/http"

// setUpHTTP2 has t set up its own HTTP/2 client, which it would otherwise do at its first request.
func setUpHTTP2(t *http.Transport) {
	if t.Protocols == nil {
		t.Protocols = new(http.Protocols)
		t.Protocols.SetHTTP1(true)
		t.Protocols.SetHTTP2(true)
	}
	t.Clone()
}

// Package status serves a read-only page on what a client is doing: its worst
// hosts first, each with its breaker, load, limits and latest failed calls.
//
// The page shows host names, endpoints, the patterns of routes, and why a reload has failed,
// which may quote the policy file. Of a call it shows no path, query, header, partition key
// or error text. It checks no credentials, so mount it where you would mount pprof.
package status

import (
	"context"
	_ "embed"
	"encoding/json"
	"html/template"
	"net/http"
	"strings"
	"weak"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/table"
	"github.com/resilienthttp/resilienthttp/internal/telemetry"
	"github.com/resilienthttp/resilienthttp/transport"
)

//go:embed page.html
var pageText string

var page = template.Must(template.New("").Parse(pageText))

// Page is an http.Handler and a [transport.CallObserver]: give it to
// resilienthttp.WithObserver, and mount it at any path. It is safe for concurrent use.
// Several clients may share one. A host that two of them call is then listed twice, each
// time with the failed calls of both.
//
// It answers in JSON if the query has format=json or the Accept header begins with
// application/json. It lists at most 50 hosts, and host=text in the query keeps those
// whose name contains text.
type Page struct {
	logs     table.Table[hostKey, *failureLog]
	clients  telemetry.Clients[*resilienthttp.Transport]
	statuses telemetry.Clients[transport.Status]
}

var (
	_ transport.CallObserver = (*Page)(nil)
	_ transport.Watcher      = (*Page)(nil)
)

// New returns a Page that no client has been given yet.
func New() *Page { return &Page{logs: table.Table[hostKey, *failureLog]{Capacity: keptHosts}} }

// Attach is called by each client that the page is given to. The page does not keep it alive.
func (p *Page) Attach(client *resilienthttp.Transport) {
	ref := weak.Make(client)
	p.clients.Add(func() (*resilienthttp.Transport, bool) {
		client := ref.Value()
		return client, client != nil
	})
}

// Watch implements [transport.Watcher].
func (p *Page) Watch(read func() (transport.Status, bool)) { p.statuses.Add(read) }

// BeginCall implements [transport.CallObserver]. It records every call, since any may fail.
func (p *Page) BeginCall(req *http.Request, e transport.Event) *http.Request {
	r := &recording{Context: req.Context(), page: p, start: mono.Now(), route: e.Route}
	r.req = *req.WithContext(r)
	return &r.req
}

// BeginAttempt implements [transport.CallObserver].
func (*Page) BeginAttempt(req *http.Request, _ transport.Event) *http.Request { return req }

// Observe implements [transport.Observer].
func (*Page) Observe(transport.Event) {}

// ObserveContext implements [transport.ContextObserver].
func (p *Page) ObserveContext(ctx context.Context, e transport.Event) {
	r, ok := ctx.Value(p).(*recording)
	if !ok {
		return
	}
	if story := r.add(&e); story != nil {
		p.logFailure(r.host(&e), story)
	}
	if strings.HasPrefix(string(e.Kind), "would_") {
		p.logSpared(r.host(&e), &e)
	}
}

// ServeHTTP answers GET and HEAD.
func (p *Page) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if req.Method != http.MethodGet && req.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "the status page is read-only", http.StatusMethodNotAllowed)
		return
	}
	query, h := req.URL.Query(), w.Header()
	r := p.report(strings.ToLower(strings.TrimSpace(query.Get("host"))))
	h.Set("Cache-Control", "no-store")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
	// Either write can fail only because the reader has left.
	if strings.EqualFold(query.Get("format"), "json") || strings.HasPrefix(strings.ToLower(req.Header.Get("Accept")), "application/json") {
		h.Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(r)
	} else {
		h.Set("Content-Type", "text/html; charset=utf-8")
		_ = page.Execute(w, r)
	}
}

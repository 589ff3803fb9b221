package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/url"
	"time"

	"github.com/resilienthttp/resilienthttp/deadline"
)

// shop makes plain calls with its client: no handler knows of retries or breakers.
type shop struct {
	client *http.Client
	queue  *queue
}

// longestWait is how long a shopper is kept waiting for a page.
const longestWait = 5 * time.Second

func (s *shop) routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /search", deadline.Handler(http.HandlerFunc(s.search), longestWait))
	mux.Handle("GET /recommendations", deadline.Handler(http.HandlerFunc(s.recommend), longestWait))
	mux.HandleFunc("POST /orders", s.placeOrder)
	return mux
}

func (s *shop) search(w http.ResponseWriter, r *http.Request) {
	s.relay(w, r, "http://search/search?q="+url.QueryEscape(r.FormValue("q")))
}

func (s *shop) recommend(w http.ResponseWriter, r *http.Request) {
	s.relay(w, r, "http://recommendations/recommendations")
}

// relay answers r with the page at from.
func (s *shop) relay(w http.ResponseWriter, r *http.Request, from string) {
	resp, err := s.send(r.Context(), http.MethodGet, from, http.Header{}, nil)
	if err != nil {
		log.Print(err)
		http.Error(w, "try again later", http.StatusServiceUnavailable)
		return
	}
	defer resp.Body.Close()
	for _, name := range []string{"Content-Type", "Age", "Cache-Status"} { // the last two mark a stale answer
		w.Header()[name] = resp.Header[name]
	}
	w.WriteHeader(resp.StatusCode)
	if _, err := io.Copy(w, resp.Body); err != nil {
		panic(http.ErrAbortHandler) // so that half a page does not pass for a whole one
	}
}

// post sends value as JSON, and returns the status. The key makes it safe to repeat.
func (s *shop) post(ctx context.Context, to, key string, value any) (status int, err error) {
	content, err := json.Marshal(value)
	if err != nil {
		return 0, err
	}
	header := http.Header{"Content-Type": {"application/json"}, "Idempotency-Key": {key}}
	resp, err := s.send(ctx, http.MethodPost, to, header, content)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, resp.Body) // only to keep the connection
	return resp.StatusCode, nil
}

func (s *shop) send(ctx context.Context, method, to string, header http.Header, content []byte) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, to, bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	req.Header = header
	return s.client.Do(req)
}

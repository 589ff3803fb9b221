package main

import (
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"
)

// phase is one way for the server to behave, for a while.
type phase struct {
	name, story string
	length      time.Duration
	serve       http.HandlerFunc
}

func phases() []phase {
	return []phase{
		{"HEALTHY", "the server answers in 10 ms", 3 * time.Second, answer},
		{"FLAKY", "one request in five gets a 503", 4 * time.Second, failSome},
		{"DOWN", "every request gets a 503", 4 * time.Second, fail},
		{"HUNG", "the server takes requests and never answers", 4 * time.Second, hang},
		{"RECOVERED", "the server is well again", 4 * time.Second, answer},
	}
}

func answer(w http.ResponseWriter, _ *http.Request) {
	time.Sleep(10 * time.Millisecond)
	w.Header().Set("Cache-Control", "stale-if-error=300") // lets a client reuse this answer in an outage
	_, _ = io.WriteString(w, "in stock\n")                // a caller who has left counts its own failure
}

func fail(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }

func failSome(w http.ResponseWriter, r *http.Request) {
	if rand.N(5) == 0 {
		fail(w, r)
	} else {
		answer(w, r)
	}
}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// shop is the server. It counts the requests of each client in the present phase.
type shop struct {
	mu       sync.Mutex
	serve    http.HandlerFunc
	requests map[string]int // by User-Agent
}

func (s *shop) enter(p phase) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.serve, s.requests = p.serve, map[string]int{}
}

func (s *shop) received(client string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests[client]
}

func (s *shop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.requests[r.UserAgent()]++
	serve := s.serve
	s.mu.Unlock()
	serve(w, r)
}

package longpoll_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/longpoll"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestWhatARequestAsksFor(t *testing.T) {
	const s = time.Second
	for target, want := range map[string]struct {
		prefer         string
		waits, watches bool
		longest        time.Duration
	}{
		"/kv":                             {},
		"/kv?wait=60s":                    {waits: true, longest: 60 * s},
		"/kv?index=7&WAIT=5M":             {waits: true, longest: 300 * s},
		"/kv?wait=1m30s&timeout=2":        {waits: true, longest: 90 * s},
		"/kv?wait=20min":                  {waits: true, longest: 1200 * s},
		"/kv?timeoutSeconds=300":          {waits: true, longest: 300 * s},
		"/kv?poll_timeout_ms=1500":        {waits: true, longest: 1500 * time.Millisecond},
		"/kv?WaitTimeSeconds=20":          {waits: true, longest: 20 * s},
		"/kv?index=7":                     {waits: true},
		"/kv?wait=true&waitIndex=900":     {waits: true},
		"/kv?wait":                        {waits: true},
		"/kv?wait_for_status=green":       {waits: true},
		"/kv?feed=longpoll":               {waits: true},
		"/kv?Watch=1":                     {waits: true, watches: true},
		"/kv?follow=true":                 {watches: true},
		"/kv?stream":                      {watches: true},
		"/kv?feed=Continuous":             {watches: true},
		"/api/v1/watch/pods":              {watches: true},
		"/watches/1?q=wait&waitlist=1":    {},
		"/kv?watch=False&wait=0&follow=0": {},
		"/kv?timeout=0s&index=0":          {},
		"/kv?index=products&block=1204":   {},
		"/prefers/to/wait":                {prefer: `respond-async, Wait = "10"`, waits: true, longest: 10 * s},
		"/prefers/not/to":                 {prefer: "wait=0, timeout=5"},
	} {
		req := stub.Request(t.Context(), http.MethodGet, "https://api.test"+target, "", "Prefer", want.prefer)
		longest, waits := longpoll.Waits(req)
		assert.Equal(t, want.waits, waits, target)
		assert.Equal(t, want.longest, longest, target)
		assert.Equal(t, want.watches, longpoll.Watches(req), target)
		if !waits {
			assert.Zero(t, testing.AllocsPerRun(10, func() { longpoll.Waits(req); longpoll.Watches(req) }), target)
		}
	}
}

package retry

import (
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/quota"
	"github.com/resilienthttp/resilienthttp/transport"
)

// How much of a failed response is read before a backoff, and for how long.
const (
	holdBytes = 64 << 10
	holdWait  = 50 * time.Millisecond
)

// longestAdded caps what the host's failure streak adds to a delay, and the wait for an upload to
// stop. With the default of two retries, those add at most a second to a call.
const longestAdded = 500 * time.Millisecond

// delay returns how long to wait before the next attempt, given the wait that the host asked for.
//
// The ceiling of the random part doubles with each failure of the call. The host's failure streak
// raises it too, so that a lone failure is retried quickly and a blip is waited out.
func (s *series) delay(asked time.Duration) time.Duration {
	if s.failsOver() {
		return 0
	}
	timeLeft := mono.Until(s.call.Deadline)
	if s.stillRunning() && s.history.first.TimedOut { // so slow an attempt will not end in a moment
		asked = max(asked, min(timeLeft/3, s.cfg.MaxRetryAfter))
	}
	// After a 429 with Retry-After, a long delay would miss the start of the next quota window. So the
	// streak does not count, and a call with patience does not fall further behind with each extra attempt.
	if asked > 0 && s.latest.Class == transport.Throttled {
		return asked + jitter(ceiling(&s.cfg, min(s.number, max(s.most-1, 1)), timeLeft-asked))
	}
	streak := max(s.call.Service.Evidence.Host().Streak, 1)
	limit := max(ceiling(&s.cfg, s.number, timeLeft-asked), min(ceiling(&s.cfg, streak, timeLeft-asked), longestAdded))
	return asked + jitter(limit)
}

// ceiling returns the bound on the delay after a run of failures, which is at
// least 1. It leaves half of timeLeft for the attempt itself.
func ceiling(cfg *Config, failures int, timeLeft time.Duration) time.Duration {
	limit := min(cfg.MaxDelay, timeLeft/2)
	if doublings := failures - 1; cfg.BaseDelay <= limit>>doublings {
		return cfg.BaseDelay << doublings
	}
	return limit
}

// jitter spreads delays over the whole range, so that callers who failed
// together do not return together.
func jitter(ceiling time.Duration) time.Duration {
	if ceiling <= 0 {
		return 0
	}
	return rand.N(ceiling)
}

// backOff waits out delay, or says why no retry can follow after all. Meanwhile it
// holds a copy of a short failed response, which frees the connection and yet leaves
// the response whole.
func (s *series) backOff(delay time.Duration) (withheld transport.Reason) {
	c, began := s.call, mono.Now()
	defer c.Waited(began, transport.ReasonBackoff, transport.Rule{})
	if resp := s.latest.Resp; s.latest.Body != body.Untouchable {
		resp.Body = body.Prefetch(c.Req.Context(), resp.Body, holdBytes, min(holdWait, mono.Until(c.Deadline)/2))
	}
	switch {
	case !s.mayResend(): // the body of a 503 can show that a gateway sent it
		return transport.ReasonUnsafe
	case !c.Sleep(mono.Until(began.Add(delay)), nil):
		return stopped
	}
	return s.awaitUpload(began.Add(longestAdded))
}

// awaitUpload waits until the transport has let go of the latest attempt's body.
// GetBody may rewind a file that the two attempts would otherwise read together.
func (s *series) awaitUpload(until mono.Time) (withheld transport.Reason) {
	upload, idle := s.latest.Upload, make(chan struct{})
	switch {
	case upload == nil || !upload.WhenIdle(func() { close(idle) }):
	case !s.call.Sleep(min(mono.Until(until), mono.Until(s.call.Deadline)/2), idle):
		return stopped
	case upload.Reading():
		return transport.ReasonBody
	}
	return ""
}

// askedWait returns how long resp, which may be nil, asks the client to wait before it tries again.
func askedWait(resp *http.Response) time.Duration {
	if resp == nil {
		return 0
	}
	if wait, refused := quota.Refusal(resp); refused {
		return wait
	}
	wait, _ := header.RetryAfter(resp.Header)
	return wait
}

package evidence_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/evidence"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

type sample = evidence.Sample

// host is a record with one kind of request, and a clock.
type host struct {
	evidence.Record
	kind *evidence.Kind
	now  mono.Time
}

func newHost() *host {
	h := &host{now: mono.Now()}
	h.kind = h.kindOf("/")
	return h
}

func (h *host) kindOf(path string) *evidence.Kind {
	kind, _ := h.KindOf(&http.Request{URL: &url.URL{Path: path}})
	return kind
}

// send begins n attempts, each a second after the last.
func (h *host) send(n int) {
	for range n {
		h.now = h.now.Add(time.Second)
		h.Begin(h.kind, h.now)
	}
}

// end ends an attempt now.
func (h *host) end(s sample) (strained bool) {
	s.Ended = h.now
	return h.Add(h.kind, s)
}

// attempt runs one from start to end.
func (h *host) attempt(s sample) (strained bool) {
	h.send(1)
	h.now = h.now.Add(s.Took)
	return h.end(s)
}

func answer(took time.Duration) sample {
	return sample{Class: transport.Success, Status: 200, Took: took}
}

var shed = sample{Class: transport.Transient, Status: 503}

func TestStrainIsASlowdownAmid503s(t *testing.T) {
	quick := answer(time.Millisecond)
	for name, c := range map[string]struct {
		before   []sample
		strained bool
	}{
		"slower than before them": {[]sample{quick, shed}, true},
		"with no 503":             {[]sample{quick, quick, quick, quick}, false},
		"with nothing to compare": {[]sample{shed}, false},
	} {
		h := newHost()
		for _, s := range c.before {
			h.attempt(s)
		}
		assert.Equal(t, c.strained, h.attempt(answer(time.Second)), name)
	}
}

func TestStreakCountsOnlyWhatARetryMightMeetAgain(t *testing.T) {
	for class, want := range map[transport.Class]int{transport.Transient: 1, transport.Throttled: 1, transport.Abandoned: 0, transport.Inconclusive: 0} {
		h := newHost()
		h.attempt(sample{Class: class})
		assert.Equal(t, want, h.Host().Streak, class)
	}
}

func TestSilenceIsEightAttemptsInFlightWithNoNewAnswer(t *testing.T) {
	fail := func(h *host, n int) {
		for range n {
			h.end(shed)
		}
	}
	for name, c := range map[string]struct {
		then   func(*host)
		silent bool
	}{
		"a failure does not end it":           {func(h *host) { fail(h, 1) }, true},
		"nor does an answer to an older one":  {func(h *host) { h.end(answer(time.Hour)) }, true},
		"an answer to one of them does":       {func(h *host) { h.end(answer(time.Second)) }, false},
		"so does having too few left to tell": {func(h *host) { fail(h, 3) }, false},
	} {
		h := newHost()
		h.send(10)
		c.then(h)
		assert.Equal(t, c.silent, h.Latency(h.kind).SilentSince != 0, name)
	}

	h := newHost()
	h.send(10)
	fail(h, 10)
	assert.Zero(t, h.Latency(h.kind).LastSent, "none is in flight")
	h.send(8)
	assert.Equal(t, h.now, h.Latency(h.kind).SilentSince, "a later silence starts afresh")
}

func TestCutIsTheLongestWaitThatWeEnded(t *testing.T) {
	h := newHost()
	h.attempt(sample{Class: transport.Transient, Cut: true, Took: time.Minute})
	h.attempt(sample{Class: transport.Transient, Cut: true, Took: time.Second})
	h.attempt(sample{Class: transport.Transient, Status: 504, Took: time.Hour})
	h.attempt(answer(time.Second))
	assert.Equal(t, time.Minute, h.Latency(h.kind).Cut)
}

func TestUsualLatencyIsAMovingAverageOfResponses(t *testing.T) {
	h := newHost()
	h.attempt(answer(time.Second))
	h.attempt(answer(9 * time.Second))
	h.attempt(sample{Class: transport.Success, Took: time.Hour}) // an error that a classifier accepts
	assert.Equal(t, 2*time.Second, h.Latency(h.kind).Usual)
}

func TestKindsOfAHostAreBounded(t *testing.T) {
	h, kinds := newHost(), map[*evidence.Kind]bool{}
	for i := range 9 * 9 {
		path := string([]byte{'/', 'a' + byte(i%9), '/', 'a' + byte(i/9)})
		kinds[h.kindOf(path)] = true
	}
	assert.NotSame(t, h.kindOf("/a/a"), h.kindOf("/a/a/7"), "names have left room for ids")
	for letter := 'a'; letter <= 'i'; letter++ {
		for depth := range 6 {
			kinds[h.kindOf("/"+string(letter)+"/a"+strings.Repeat("/7", depth))] = true
		}
	}
	assert.LessOrEqual(t, len(kinds), 80)
}

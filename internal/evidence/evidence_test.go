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

// attempt adds an attempt that is sent a second after the last has ended.
func (h *host) attempt(s sample) (strained bool) {
	h.now = h.now.Add(time.Second + s.Took)
	s.Ended = h.now
	return h.Add(h.kind, s)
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

func TestPlain500IsAFailureButNoPartOfAStreak(t *testing.T) {
	h := newHost()
	h.attempt(shed)
	h.attempt(sample{Class: transport.Transient, Status: 500})
	assert.Equal(t, evidence.Host{Streak: 1, Failures: 2}, h.Host())
	h.attempt(answer(time.Second))
	assert.Zero(t, h.Host().Failures)
}

func TestSlowAnswerToAnOlderRequestIsNotTheNewestSuccess(t *testing.T) {
	h := newHost()
	h.attempt(answer(time.Second))
	sent, later := h.now.Add(-time.Second), h.now.Add(time.Second)
	h.Add(h.kind, sample{Class: transport.Success, Status: 200, Took: time.Minute, Ended: later})
	assert.Equal(t, sent, h.Host().NewestSuccess)
}

func TestCutIsTheLongestLimitThatEndedARead(t *testing.T) {
	h := newHost()
	h.AddCut(h.kind, time.Minute)
	h.AddCut(h.kind, time.Second)
	h.attempt(sample{Class: transport.Transient, Status: 504, Took: time.Hour})
	h.attempt(answer(time.Second))
	assert.Equal(t, time.Minute, h.Latency(h.kind).Cut)
}

func TestUsualLatencyIsAMovingAverageOfResponses(t *testing.T) {
	h := newHost()
	for range 20 {
		h.attempt(answer(time.Second))
	}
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

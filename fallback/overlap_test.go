package fallback_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// A question is what one stored answer is for.
type question struct{ host, path, query, caller string }

func (q question) url() string { return "https://" + q.host + q.path + q.query }

// A read is a GET that waits for the test to give its answer.
type read struct {
	question
	order    int
	outdated bool
	answer   chan stub.Func
}

// model says what should be stored while reads and writes overlap.
type model struct {
	inFlight []*read
	stored   map[question]int // the order of the read that stored it
}

func (m *model) answer(r *read, good bool) {
	for _, other := range m.inFlight {
		other.outdated = other.outdated || other.question == r.question && other.order < r.order
	}
	if !good {
		delete(m.stored, r.question)
	} else if !r.outdated {
		m.stored[r.question] = r.order
	}
}

func (m *model) write(method string, to question) {
	outdates := func(q question) bool {
		return q.host == to.host && (strings.HasPrefix(to.path, q.path) || method == http.MethodPut && strings.HasPrefix(q.path, to.path))
	}
	for _, r := range m.inFlight {
		r.outdated = r.outdated || outdates(r.question)
	}
	for q := range m.stored {
		if outdates(q) {
			delete(m.stored, q)
		}
	}
}

// With MaxStale set, exactly the model's answers are served. By default the cache may
// not know yet whose request a read is, and in doubt it keeps nothing.
func TestOverlappingReadsAndWritesLeaveOnlyTheLatestAnswers(t *testing.T) {
	for seed := range short.Or[uint64](300, 60) {
		synctest.Test(t, func(t *testing.T) {
			random, exact := rand.New(rand.NewPCG(seed, 1)), seed%2 == 0
			rig, m := newRig(byDefault), model{stored: map[question]int{}}
			if exact {
				rig = newRig()
			}
			pick := func(from ...string) string { return from[random.IntN(len(from))] }
			var questions []question
			for range 1 + random.IntN(5) {
				questions = append(questions, question{pick("a.test", "a.test", "b.test"), pick("/a", "/a/b", "/a/b", "/c"), pick("", "?q"), pick("ann", "bob")})
			}
			for step := 0; step < 30 || len(m.inFlight) > 0; step++ {
				switch q, dice := questions[random.IntN(len(questions))], random.IntN(12); {
				case step < 30 && dice < 6:
					r := &read{question: q, order: step, answer: make(chan stub.Func)}
					m.inFlight = append(m.inFlight, r)
					go rig.get(func(req *http.Request) (*http.Response, error) { return (<-r.answer)(req) }, q.url(), "Cookie", q.caller)
				case dice == 6:
					method := pick("PUT", "POST")
					m.write(method, q)
					rig.send(t, stub.Status(200), method, q.url())
				case len(m.inFlight) > 0:
					i, good := random.IntN(len(m.inFlight)), dice > 8 || dice%2 == 0
					r := m.inFlight[i]
					m.inFlight = slices.Delete(m.inFlight, i, i+1)
					m.answer(r, good)
					r.answer <- map[bool]stub.Func{true: offered(fmt.Sprint(r.order)), false: stub.Status(404)}[good]
				}
				synctest.Wait()
				for _, q := range questions {
					if got := rig.inOutage(q.url(), "Cookie", q.caller); got != "down" {
						assert.Equal(t, fmt.Sprint(m.stored[q]), got, "seed %d, step %d, %v", seed, step, q)
					} else if exact {
						assert.NotContains(t, m.stored, q, "seed %d, step %d", seed, step)
					}
				}
			}
		})
	}
}

func TestFailureIsCoveredByAnAnswerThatCameMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(byDefault)
		time.AfterFunc(s, func() { r.get(offered("new"), stub.URL) })
		assert.Equal(t, "new", r.get(stub.After(2*s, unavailable), stub.URL).Content)
	})
}

func TestAnswerToAnotherQueryRemovesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(byDefault)
		for i := range 200 {
			go r.get(stub.After(time.Duration(2-i%2)*s, []stub.Func{offered("kept"), stub.Status(404)}[i%2]), fmt.Sprint(stub.URL, "?id=", i))
			synctest.Wait()
		}
		go r.get(stub.After(3*s, stub.Status(404)), stub.URL+"?id=none")
		time.Sleep(4 * s)
		for i := 0; i < 200; i += 2 {
			require.True(t, r.covers(fmt.Sprint(stub.URL, "?id=", i)))
		}
	})
}

func TestWritesToOtherHostsSpareAReadInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		body := r.open(t, stub.Reply(200, "x"), stub.URL)
		for i := range 300 {
			r.send(t, stub.Status(200), "PUT", fmt.Sprintf("https://host%d.test/items", i))
		}
		_, _ = body.Read(make([]byte, 1))
		assert.True(t, fallback.IsStale(r.get(unavailable, stub.URL).Resp))
	})
}

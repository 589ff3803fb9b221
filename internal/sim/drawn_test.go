package sim

import (
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// find returns the first world that matches.
func find(t *testing.T, matches func(DrawnWorld) bool) DrawnWorld {
	t.Helper()
	for seed := range 100_000 {
		if d := Draw(seed); matches(d) {
			t.Log(d)
			return d
		}
	}
	require.FailNow(t, "no such world is ever drawn")
	return DrawnWorld{}
}

// isSimple reports whether a world is cheap, and only its fault can hurt a plain client.
func isSimple(d DrawnWorld, kind WorldKind) bool {
	c := d.crowds[0]
	return d.Kind == kind && d.server.capacity == ample && c.pace == openPace && c.calls < 1500 && c.deadline == 0
}

// limitedTo is a client with a fixed limit on calls in flight. A call holds its
// slot until its body is closed, and gives up after waiting a minute for one.
func limitedTo(n int) Contender {
	return func(base http.RoundTripper) http.RoundTripper {
		slots := make(chan struct{}, n)
		return stub.Func(func(req *http.Request) (*http.Response, error) {
			select {
			case slots <- struct{}{}:
			case <-time.After(time.Minute):
				return nil, context.DeadlineExceeded
			}
			resp, err := base.RoundTrip(req)
			if err != nil {
				<-slots
				return nil, err
			}
			resp.Body = slotBody{resp.Body, slots}
			return resp, nil
		})
	}
}

type slotBody struct {
	io.Reader
	slots chan struct{}
}

func (b slotBody) Close() error {
	<-b.slots
	return nil
}

// sendingTwice is a client that repeats every failure at once, safe or not.
func sendingTwice(base http.RoundTripper) http.RoundTripper {
	return stub.Func(func(req *http.Request) (*http.Response, error) {
		if resp, err := base.RoundTrip(req); err == nil && resp.StatusCode == http.StatusOK {
			return resp, nil
		}
		return base.RoundTrip(req)
	})
}

func TestASeedAlwaysGivesTheSameWorld(t *testing.T) {
	t.Parallel()
	for _, d := range DrawRange(0, 100) {
		assert.Equal(t, d, Draw(d.Seed))
	}
	assert.NotEqual(t, Draw(5).crowds, Draw(15).crowds)

	kinds := map[WorldKind]bool{}
	for _, d := range DrawRange(17, 10) {
		kinds[d.Kind] = true
		first, again := d.Play(t, Plain), d.Play(t, Plain)
		assert.Equal(t, fmt.Sprint(first), fmt.Sprint(again), "%v", d) // as text, since NaN does not equal itself
	}
	assert.Len(t, kinds, len(WorldKinds()), "ten seeds in a row hold every kind")
}

func TestEveryContenderMeetsTheSameCallsAndLuck(t *testing.T) {
	t.Parallel()
	d := find(t, func(d DrawnWorld) bool {
		tr := d.server.trouble
		return isSimple(d, Ordinary) && tr.symptom == answers503 && 0.2 < tr.share && tr.share < 1
	})
	plain, repeating := d.play(t, Plain), d.play(t, sendingTwice)
	assert.Len(t, repeating.calls, len(plain.calls))
	assert.Subset(t, repeating.calls.answered(), plain.calls.answered(), "first attempts fare alike, to the nanosecond")
	assert.Less(t, repeating.calls.lost().count(), plain.calls.lost().count(), "a second attempt has luck of its own")
}

func TestDrawnFaultsHurtAPlainClientAsDescribed(t *testing.T) {
	t.Parallel()
	for sign, status := range map[symptom]int{answers503: 503, answers500: 500, refusesDial: 0, hangs: 0} {
		t.Run("an outage loses its own calls and no others: "+string(sign), func(t *testing.T) {
			d := find(t, func(d DrawnWorld) bool {
				return isSimple(d, Ordinary) && d.server.trouble.isOutage() && d.server.trouble.symptom == sign
			})
			calls, tr := d.play(t, Plain).calls, d.server.trouble
			struck := calls.started(tr.from, tr.to)
			require.NotEmpty(t, struck)
			assert.Equal(t, struck, calls.lost())
			assert.Equal(t, struck, struck.with(status))
			assert.Equal(t, sign == hangs, mean(struck.waits()) > 60_000, "only a hang takes minutes")
		})
	}
	t.Run("random failures take their share", func(t *testing.T) {
		d := find(t, func(d DrawnWorld) bool {
			return isSimple(d, Ordinary) && 0.3 < d.server.trouble.share && d.server.trouble.share < 1
		})
		assert.InDelta(t, 100*(1-d.server.trouble.share), d.Play(t, Plain).FaultAnswered, 8)
	})
	t.Run("a slowdown multiplies the wait", func(t *testing.T) {
		d := find(t, func(d DrawnWorld) bool {
			return isSimple(d, Ordinary) && d.server.trouble.slowdown > 0 && len(d.crowds[0].routes) == 1
		})
		want := d.server.trouble.slowdown * d.crowds[0].meanLatency().Seconds() * 1000
		assert.InEpsilon(t, want, d.Play(t, Plain).FaultWait, 0.1)
	})
	for _, kind := range []WorldKind{Ordinary, Tenants} {
		t.Run("a broken route or tenant loses its own calls and no others: "+string(kind), func(t *testing.T) {
			d := find(t, func(d DrawnWorld) bool {
				return isSimple(d, kind) && d.server.trouble.under != "" && len(d.crowds[0].routes) > 1
			})
			calls, tr := d.play(t, Plain).calls, d.server.trouble
			assert.Equal(t, calls.started(tr.from, tr.to).under(tr.under), calls.lost())
			assert.NotEmpty(t, calls.lost())
			assert.NotEmpty(t, calls.started(tr.from, tr.to).answered())
		})
	}
}

func TestAFloodingTenantHurtsTheOthers(t *testing.T) {
	t.Parallel()
	d := find(t, func(d DrawnWorld) bool {
		return d.Kind == Tenants && len(d.crowds) == 2 && d.server.capacity == shedding && d.crowds[0].pace == openPace &&
			float64(d.server.workers) < d.crowds[1].inFlight()/2
	})
	flood := d.crowds[1]
	others := d.play(t, Plain).calls.where(func(r record) bool { return !strings.HasPrefix(r.url, badTenant) })
	assert.Greater(t, others.started(0, flood.from).percentAnswered(), 90.0)
	assert.Less(t, others.started(flood.from, flood.from+flood.over).percentAnswered(), 70.0)
}

// These kinds cost a plain client nothing. They are there to catch a limit on calls in flight.
func TestNestingAndLongPollsStarveOnlyALimitedClient(t *testing.T) {
	t.Parallel()
	for name, is := range map[string]func(DrawnWorld) bool{
		"a held body": func(d DrawnWorld) bool { return d.crowds[0].nesting == holdingBody && d.crowds[0].inFlight() > 100 },
		"a call back": func(d DrawnWorld) bool { return d.crowds[0].nesting == calledBack && d.crowds[0].inFlight() > 100 },
		"long polls":  func(d DrawnWorld) bool { return d.Kind == LongPolls && d.crowds[1].size > 200 },
	} {
		t.Run(name, func(t *testing.T) {
			d := find(t, func(d DrawnWorld) bool { return is(d) && isSimple(d, d.Kind) && d.server.trouble == trouble{} })
			assert.InDelta(t, 100, d.Play(t, Plain).Answered, 0)
			assert.Less(t, d.Play(t, limitedTo(50)).Answered, 70.0)
		})
	}
}

func TestAFleetOverloadsItsHost(t *testing.T) {
	t.Parallel()
	for _, limit := range []capacity{queueing, backlogged, shedding} {
		t.Run(string(limit), func(t *testing.T) {
			d := find(t, func(d DrawnWorld) bool { return d.Kind == Fleet && d.server.capacity == limit })
			var used sync.Map
			p := d.play(t, func(base http.RoundTripper) http.RoundTripper {
				return stub.Func(func(req *http.Request) (*http.Response, error) {
					used.Store(&base, true)
					return base.RoundTrip(req)
				})
			})
			clients := 0
			for range used.Range {
				clients++
			}
			assert.Equal(t, 100, clients)

			tr := d.server.trouble
			struck := p.calls.started(tr.from, tr.to)
			assert.Greater(t, p.calls.started(0, tr.from/2).percentAnswered(), 98.0)
			assert.Less(t, struck.percentAnswered(), 80.0)
			assert.Equal(t, limit == shedding, len(struck.with(http.StatusServiceUnavailable)) > 0)
			if limit == backlogged {
				assert.Empty(t, struck.started((tr.from+tr.to)/2, tr.to).answered(), "all work is for callers who have left")
			}
			if limit == shedding {
				assert.Greater(t, d.Play(t, sendingTwice).FaultLoad, 1.2, "retries show as load")
			}
		})
	}
}

func TestTheNetworkTellsWhetherARequestLeft(t *testing.T) {
	t.Parallel()
	d := find(t, func(d DrawnWorld) bool { return isSimple(d, Ordinary) && d.server.trouble.symptom == refusesDial })
	var stories sync.Map
	d.Play(t, func(base http.RoundTripper) http.RoundTripper {
		return stub.Func(func(req *http.Request) (*http.Response, error) {
			story := ""
			resp, err := base.RoundTrip(req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
				GetConn:              func(string) { story += "sought" },
				GotConn:              func(httptrace.GotConnInfo) { story += ", connected" },
				WroteRequest:         func(httptrace.WroteRequestInfo) { story += ", wrote" },
				GotFirstResponseByte: func() { story += ", read" },
			})))
			if err == nil {
				story += ", " + resp.Header.Get("Cache-Control")
			} else {
				assert.ErrorIs(t, err, syscall.ECONNREFUSED)
			}
			stories.Store(story, true)
			return resp, err
		})
	})
	var told []any
	for story := range stories.Range {
		told = append(told, story)
	}
	assert.ElementsMatch(t, []any{"sought", "sought, connected, wrote, read, no-store"}, told)
}

func TestAKeylessPostThatArrivesTwiceIsCounted(t *testing.T) {
	t.Parallel()
	for sign, arrives := range map[symptom]bool{answers500: true, refusesDial: false} {
		d := find(t, func(d DrawnWorld) bool {
			return isSimple(d, Ordinary) && d.server.trouble.symptom == sign && d.server.trouble.isOutage() && d.crowds[0].routes[0].verb == keylessPost
		})
		assert.Equal(t, arrives, d.Play(t, sendingTwice).Repeated > 0, sign)
	}
}

func TestAScoreTakesEachFigureFromItsOwnWorlds(t *testing.T) {
	t.Parallel()
	longOutage := func(sign symptom) DrawnWorld {
		return find(t, func(d DrawnWorld) bool { return d.hasLongOutage() && d.server.trouble.symptom == sign })
	}
	matches := Matches{
		{longOutage(hangs), Outcome{Answered: 78, FaultLoad: 0.2, FaultWait: 500}, Outcome{Answered: 80, FaultWait: 2000}},
		{longOutage(answers503), Outcome{Answered: 77, FaultLoad: 0.6, FaultWait: 9}, Outcome{Answered: 80, FaultWait: 1}},
		{DrawnWorld{Kind: Nested, crowds: []crowd{{}}}, Outcome{Answered: 85, Wait: 30, Repeated: 2}, Outcome{Answered: 100, Wait: 20}},
		{Draw(4), Outcome{Answered: 60, Wait: 900, FaultLoad: 1.25, FaultAnswered: 30}, Outcome{Answered: 50, Wait: 1}},
		{Draw(14), Outcome{Answered: 75, FaultLoad: 0.5, FaultAnswered: 50}, Outcome{Answered: 77}},
	}
	assert.Equal(t, Score{
		Lost: 25, Harmed: 2, Grave: 1, Repeated: 2,
		OutageLoad: 0.4, HangWait: 0.25, Slowdown: 1.5, FleetLoad: 1.25, FleetAnswered: 40,
	}, matches.Score())
	assert.InDelta(t, 22.6, matches.Baseline().Score().Lost, 1e-9)
	assert.True(t, math.IsNaN(matches.Of(Fleet).Score().OutageLoad))
}

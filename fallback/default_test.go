package fallback_test

import (
	"context"
	"math"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

func byDefault(c *fallback.Config) { *c = fallback.DefaultConfig() }

func offered(content string) stub.Func {
	return stub.Reply(200, content, "Cache-Control", "public, max-age=60")
}

func TestHowLongAnAnswerIsServedByDefault(t *testing.T) {
	const cc = "Cache-Control"
	for name, tc := range map[string]struct {
		header []string
		lasts  time.Duration
	}{
		"no offer":                  {nil, 0},
		"max-age=0":                 {[]string{cc, "max-age=0"}, 0},
		"an Expires of nonsense":    {[]string{"Expires", "-1"}, 0},
		"an Expires in the past":    {[]string{"Expires", minuteAgo}, 0},
		"no-cache beside a max-age": {[]string{cc, "max-age=60, no-cache"}, 0},
		"one more lifetime":         {[]string{cc, "Max-Age=20"}, 40 * s},
		"less its Age":              {[]string{cc, "max-age=20", "Age", "15"}, 25 * s},
		"Expires":                   {[]string{"Expires", "saturday, 01-jan-00 00:01:00 UTC"}, 120 * s},
		"Expires against Date":      {[]string{"Expires", inAMinute, "Date", minuteAgo}, 180 * s},
		"stale-if-error alone":      {[]string{cc, "stale-if-error=30"}, 30 * s},
		"stale-if-error on top":     {[]string{cc, "max-age=60, stale-if-error=5"}, 65 * s},
		"a long lifetime":           {[]string{cc, "max-age=3600"}, 3900 * s},
		"a long stale-if-error":     {[]string{cc, "max-age=10, stale-if-error=86400"}, 310 * s},
		"s-maxage":                  {[]string{cc, "s-maxage=20"}, 20 * s},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(byDefault)
				r.get(stub.Status(200, append(tc.header, cc, "public")...), stub.URL)
				if tc.lasts > 0 {
					time.Sleep(tc.lasts - s)
					assert.True(t, r.covers(stub.URL))
					time.Sleep(s)
				}
				assert.False(t, r.covers(stub.URL))
			})
		})
	}
}

func TestAnswerThatIsNotOfferedStillOutdatesTheOld(t *testing.T) {
	signInPlace := stub.Func(func(req *http.Request) (*http.Response, error) {
		req.Header.Set("Authorization", "token")
		return stub.Status(200)(req)
	})
	for name, newer := range map[string]stub.Func{"a 200": stub.Status(200), "a 404": stub.Status(404), "signed in place": signInPlace} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(byDefault)
			r.get(offered("old"), stub.URL)
			r.get(offered("old"), stub.URL, "X-Tenant", "other")
			r.get(newer, stub.URL)
			assert.False(t, r.covers(stub.URL), name)
			assert.True(t, r.covers(stub.URL, "X-Tenant", "other"), name)

			r = newRig(byDefault)
			go r.get(stub.After(s, offered("old")), stub.URL)
			synctest.Wait()
			r.get(newer, stub.URL)
			time.Sleep(2 * s)
			assert.False(t, r.covers(stub.URL), "%s, with the old one still on its way", name)
		})
	}
}

func TestCallersWhoOverlapEachKeepTheirAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(byDefault)
		go r.get(stub.After(s, offered("for ann")), stub.URL, "Cookie", "ann")
		synctest.Wait()
		r.get(offered("for bob"), stub.URL, "Cookie", "bob")
		time.Sleep(2 * s)
		for _, who := range []string{"ann", "bob"} {
			assert.Equal(t, "for "+who, r.get(unavailable, stub.URL, "Cookie", who).Content)
		}
	})
}

func TestWriteOrAnswerThatIsNotOfferedAllocatesOnceAtMost(t *testing.T) {
	for _, tc := range [][]string{{"POST"}, {"GET"}, {"GET", "Cache-Control", "No-Cache, Private"}, {"GET", "Expires", "0"}, {"GET", "Expires", minuteAgo}} {
		method, header := tc[0], tc[1:]
		req := stub.Request(context.Background(), method, "https://api.test:8443/items?page=2", "", "Authorization", "token")
		// The least of many runs, since the race detector makes a sync.Pool drop items at random.
		allocs := func(edit func(*fallback.Config)) float64 {
			rt, least := fallback.New(stub.Status(200, header...), edit), math.Inf(1)
			for range 100 {
				least = min(least, testing.AllocsPerRun(1, func() {
					resp, _ := rt.RoundTrip(req)
					resp.Body.Close()
				}))
			}
			return least
		}
		assert.LessOrEqual(t, allocs(byDefault), allocs(func(c *fallback.Config) { c.Disabled = true })+1, tc)
	}
}

func TestCallWaitsForAProbeUnlessTheStoredAnswerFitsIt(t *testing.T) {
	for name, tc := range map[string]struct {
		method string
		header []string
		waits  bool
	}{
		"the same GET":        {"GET", nil, false},
		"a HEAD":              {"HEAD", nil, true},
		"a GET with no-cache": {"GET", []string{"Cache-Control", "no-cache"}, true},
		"a GET for a range":   {"GET", []string{"Range", "bytes=1-"}, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			host, events := stub.NewHost(stub.After(time.Millisecond, offered("kept"))), new(stub.Events)
			rt := resilienthttp.New(host, resilienthttp.WithObserver(events))
			stub.Get(t.Context(), rt, stub.URL)
			host.Play(stub.After(time.Millisecond, unavailable))
			stub.Together(400, func(i int) stub.Result {
				time.Sleep(time.Duration(i/4) * 40 * time.Millisecond)
				return stub.Do(rt, stub.Request(t.Context(), tc.method, stub.URL, "", tc.header...))
			})
			assert.Equal(t, tc.waits, slices.Contains(events.Reasons(transport.KindWait), transport.ReasonBreakerOpen), name)
		})
	}
}

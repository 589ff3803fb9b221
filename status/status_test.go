package status_test

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/chaos"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/policyfile"
	"github.com/resilienthttp/resilienthttp/status"
	"github.com/resilienthttp/resilienthttp/transport"
)

type policy = resilienthttp.Policy

func Example() {
	page := status.New()
	http.DefaultClient = resilienthttp.NewClient(resilienthttp.WithObserver(page))
	http.Handle("/debug/resilienthttp", page)
}

// byName is hosts that answer as their names say.
var byName = stub.Func(func(req *http.Request) (*http.Response, error) {
	switch name, _, _ := strings.Cut(req.URL.Host, "."); {
	case name == "down", name == "127", req.URL.Path == "/export/secret":
		return nil, errors.New("secret error")
	case name == "busy":
		return stub.Status(429)(req)
	}
	return stub.Status(200, "X-Secret", "secret")(req)
})

func fetch(page http.Handler, target string, header ...string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	page.ServeHTTP(w, stub.Request(context.Background(), "GET", target, "", header...))
	return w
}

type report struct {
	Total int
	Hosts []struct {
		State struct {
			Host, Breaker string
			Port          int
			Why           string `json:"breaker_rule"`
		}
		Failed int      `json:"failed_in_5m"`
		Calls  []string `json:"latest_failed_calls"`
	}
}

func read(t *testing.T, page http.Handler, target string, header ...string) (r report) {
	require.NoError(t, json.Unmarshal(fetch(page, target, header...).Body.Bytes(), &r))
	return r
}

func TestWorstHostsComeFirstWithTheirFailedCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		page := status.New()
		rt := resilienthttp.New(byName, resilienthttp.WithObserver(page))
		for range 7 {
			for _, name := range []string{"a", "busy", "down"} {
				stub.Get(resilienthttp.WithMaxAttempts(t.Context(), 1), rt, "https://"+name+".test/")
			}
			time.Sleep(time.Second)
		}
		r := read(t, page, "/?format=json")
		require.Len(t, r.Hosts, 3)
		for i, want := range []struct {
			host          string
			failed, shown int
		}{{"down.test", 7, 3}, {"busy.test", 7, 3}, {"a.test", 0, 0}} {
			assert.Equal(t, want.host, r.Hosts[i].State.Host)
			assert.Equal(t, want.failed, r.Hosts[i].Failed)
			assert.Len(t, r.Hosts[i].Calls, want.shown)
		}
		assert.Equal(t, "7 failures and no success in 7s", r.Hosts[0].State.Why)
		assert.Contains(t, r.Hosts[1].Calls[0], "attempt 1: 429")

		time.Sleep(time.Hour)
		r = read(t, page, "/?host=+BUSY", "Accept", "application/json")
		require.Len(t, r.Hosts, 1)
		assert.Zero(t, r.Hosts[0].Failed)
		runtime.KeepAlive(rt)
	})
}

func TestHostsWithNoFailedCallsAreOrderedByOtherSignsOfTrouble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		page := status.New()
		rt := resilienthttp.New(stub.Func(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/hang" {
				return stub.Hang()(req)
			}
			return byName(req)
		}), resilienthttp.WithObserver(page),
			resilienthttp.WithDefault(func(p *policy) { p.Bulkhead.MaxConcurrent = 1 }),
			resilienthttp.WithHost("c-named.test", nil),
			resilienthttp.WithHost("e-resting.test", func(p *policy) {
				for i := range 20 {
					p.Balance.Endpoints = append(p.Balance.Endpoints, fmt.Sprintf("http://replica.%d.test", i))
				}
				p.Balance.Endpoints = append(p.Balance.Endpoints, "http://down.test")
			}))
		for range 2000 {
			stub.Get(t.Context(), rt, "https://e-resting.test/")
		}
		stub.Get(t.Context(), rt, "https://c-named.test/")
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		stub.Get(ctx, rt, "https://a-canceled.test/hang")
		for _, host := range []string{"b-busy", "d-queued", "d-queued"} {
			go stub.Get(t.Context(), rt, "https://"+host+".test/hang")
		}
		synctest.Wait()

		var hosts []string
		for _, h := range read(t, page, "/?format=json").Hosts {
			hosts = append(hosts, h.State.Host)
			assert.Zero(t, h.Failed, h.State.Host)
		}
		assert.Equal(t, []string{"e-resting.test", "d-queued.test", "c-named.test", "b-busy.test", "a-canceled.test"}, hosts)
		html := fetch(page, "/").Body.String()
		assert.Contains(t, html, "http://down.test<td><b>resting</b>", "it is listed last, but shown first")
		assert.Equal(t, 20, strings.Count(html, "<td>http://"))
	})
}

func TestPageShowsRoutesEndpointsAndLimitsButNoSecrets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		page := status.New()
		rt := resilienthttp.New(byName, resilienthttp.WithObserver(page),
			resilienthttp.WithHost("api.test", func(p *policy) { p.Limiter.Rate = 100 }),
			resilienthttp.WithRoute("api.test", "GET /export/{id}", func(p *policy) { p.Breaker.Failures, p.Bulkhead.MaxConcurrent = 1, 4 }),
			resilienthttp.WithHost("catalog.test", func(p *policy) {
				p.Balance.Endpoints = []string{"http://127.0.0.1:8080", "http://replica.test"}
				p.Partition = func(*http.Request) string { return "secret" }
			}))
		stub.Get(t.Context(), rt, "https://me:secret@api.test/export/secret?secret", "Authorization", "secret")
		for range 20 {
			stub.Get(t.Context(), rt, "https://catalog.test/secret")
		}
		req := stub.Request(t.Context(), "GET", stub.URL, "")
		req.URL.Host = "down.<script>alert(1)</script>"
		stub.Do(rt, req)

		html := fetch(page, "/").Body.String()
		for _, want := range []string{
			"GET /export/{id}", "<b>open</b>: 1 failure in a row", "100 requests a second", "0 of 4 slots",
			"http://127.0.0.1:8080<td><b>resting</b>", "0 of 1 partitions", "down.&lt;script&gt;",
		} {
			assert.Contains(t, html, want)
		}
		assert.NotContains(t, html+fetch(page, "/?host=%22%3E%3Cscript%3E").Body.String(), "<script>")
		assert.NotContains(t, html+fetch(page, "/?format=json").Body.String(), "secret")
		runtime.KeepAlive(rt)
	})
}

func TestBodyThatBreaksIsShownWithItsAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		page := status.New()
		cutting := chaos.New(stub.After(time.Second, stub.Reply(200, "a long body")), func(c *chaos.Config) { c.Faults = []chaos.Fault{{Rate: 1, CutAfter: 1}} })
		rt := resilienthttp.New(cutting, resilienthttp.WithObserver(page), resilienthttp.WithRoute("api.test", "/items", nil))
		stub.Get(t.Context(), rt, stub.URL)
		assert.Equal(t, []string{time.Now().Add(-time.Second).Format(time.DateTime) + ` GET "api.test", route "/items"
   1.000s  attempt 1: 200 after 1s
   1.000s  body failure: connection error
`}, read(t, page, "/?format=json").Hosts[0].Calls)
		runtime.KeepAlive(rt)
	})
}

func TestFailuresOnOnePortAreNotShownForAnother(t *testing.T) {
	page := status.New()
	rt := resilienthttp.New(byName, resilienthttp.WithObserver(page))
	stub.Get(resilienthttp.WithMaxAttempts(t.Context(), 1), rt, "http://api.test/export/secret")
	stub.Get(t.Context(), rt, "https://api.test/")
	failed := map[int]int{}
	for _, h := range read(t, page, "/?format=json").Hosts {
		failed[h.State.Port] = h.Failed
	}
	assert.Equal(t, map[int]int{80: 1, 443: 0}, failed)
	html := fetch(page, "/").Body.String()
	assert.Contains(t, html, "<h2>api.test:80</h2>")
	assert.Contains(t, html, "<h2>api.test</h2>")
	runtime.KeepAlive(rt)
}

func TestDownloadThatBreaksTwiceCountsOnce(t *testing.T) {
	file := stub.Func(func(req *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		w.Header().Set("ETag", `"1"`)
		http.ServeContent(w, req, "file.bin", time.Time{}, strings.NewReader(strings.Repeat("x", 3<<20)))
		resp := w.Result()
		resp.Request = req
		return resp, nil
	})
	page := status.New()
	cutting := chaos.New(file, func(c *chaos.Config) { c.Faults = []chaos.Fault{{Rate: 1, CutAfter: 1 << 20}} })
	rt := resilienthttp.New(cutting, resilienthttp.WithObserver(page))
	const downloads = 4 // more than the page keeps
	var bodies []io.Reader
	for range downloads {
		resp, err := rt.RoundTrip(stub.Request(t.Context(), "GET", stub.URL, ""))
		require.NoError(t, err)
		defer resp.Body.Close()
		bodies = append(bodies, resp.Body)
	}
	for range 3 {
		for _, body := range bodies {
			_, err := io.CopyN(io.Discard, body, 1<<20)
			require.NoError(t, err)
		}
	}
	assert.Equal(t, downloads, read(t, page, "/?format=json").Hosts[0].Failed)
	runtime.KeepAlive(rt)
}

func TestPageThatNobodyOpensForgetsClientsThatAreGone(t *testing.T) {
	page := status.New()
	heapAfter := func(rounds int) int64 {
		for range rounds {
			for range 500 {
				resilienthttp.New(byName, resilienthttp.WithObserver(page))
			}
			runtime.GC()
		}
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapObjects)
	}
	before := heapAfter(2)
	assert.Less(t, heapAfter(20)-before, int64(5000), "objects kept for 10,000 clients")
	runtime.KeepAlive(page)
}

func TestPageAddsOneAllocationToAHealthyCall(t *testing.T) {
	allocations := func(observer transport.Observer) float64 {
		rt, req := resilienthttp.New(stub.Status(200), resilienthttp.WithObserver(observer)), stub.Request(t.Context(), "GET", stub.URL, "")
		return testing.AllocsPerRun(1000, func() { stub.Do(rt, req) })
	}
	assert.Less(t, allocations(status.New())-allocations(transport.ObserverFunc(func(transport.Event) {})), 3.0, "the race detector may add one")
}

func TestLastReplicaThatRefusesDialsIsNotWell(t *testing.T) {
	dead := httptest.NewServer(nil)
	dead.Close()
	page := status.New()
	rt := resilienthttp.New(nil, resilienthttp.WithObserver(page), resilienthttp.WithDefault(func(p *policy) { p.Balance.Endpoints = []string{dead.URL} }))
	stub.Get(resilienthttp.WithMaxAttempts(t.Context(), 1), rt, "http://api.test/")
	html := fetch(page, "/").Body.String()
	assert.Contains(t, html, dead.URL+"<td><b>failing</b>")
	assert.Contains(t, html, "(the connection was refused)")
	runtime.KeepAlive(rt)
}

func TestAttemptSaysWhyItGotNoConnection(t *testing.T) {
	for want, err := range map[string]error{
		"the name was not resolved":        &net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}},
		"the address could not be reached": &net.OpError{Op: "dial", Err: syscall.EHOSTUNREACH},
		"the certificate was not accepted": &tls.CertificateVerificationError{Err: assert.AnError},
	} {
		page := status.New()
		rt := resilienthttp.New(stub.Fail(err), resilienthttp.WithObserver(page))
		stub.Get(resilienthttp.WithMaxAttempts(t.Context(), 1), rt, stub.URL)
		assert.Contains(t, fetch(page, "/").Body.String(), want)
		runtime.KeepAlive(rt)
	}
}

func TestPageIsReadOnly(t *testing.T) {
	w := httptest.NewRecorder()
	status.New().ServeHTTP(w, stub.Request(t.Context(), "POST", "/", ""))
	assert.Equal(t, http.StatusMethodNotAllowed, w.Code)
}

// crowded returns a page whose client has called n hosts, of which every other fails.
func crowded(tb testing.TB, n int) *status.Page {
	page := status.New()
	rt := resilienthttp.New(byName, resilienthttp.WithObserver(page))
	for i := range n {
		stub.Get(tb.Context(), rt, fmt.Sprintf("https://%s.%d.test/", []string{"a", "down"}[i%2], i))
	}
	tb.Cleanup(func() { runtime.KeepAlive(rt) })
	return page
}

func TestPageStaysShortWithManyHosts(t *testing.T) {
	short.Skip(t, "calls 10,000 hosts")
	page := crowded(t, 10_000)
	r := read(t, page, "/?format=json")
	assert.Equal(t, 10_000, r.Total)
	require.Len(t, r.Hosts, 50)
	assert.Equal(t, 1, r.Hosts[49].Failed)
	assert.Less(t, fetch(page, "/").Body.Len(), 50<<10)
	assert.Empty(t, read(t, page, "/?format=json&host=down.1.test").Hosts[0].Calls, "only the last 1,000 hosts to fail keep their calls")
}

func BenchmarkPage(b *testing.B) {
	for _, hosts := range []int{10, 10_000} {
		b.Run(strconv.Itoa(hosts), func(b *testing.B) {
			page := crowded(b, hosts)
			for b.Loop() {
				fetch(page, "/")
			}
		})
	}
}

func TestPageShowsTheFileInForceAndAFailedReload(t *testing.T) {
	const text = "default: {retry: {max_attempts: 2}}"
	file, err := policyfile.Parse([]byte(text))
	require.NoError(t, err)
	hash := fmt.Sprintf("%.6x", sha256.Sum256([]byte(text)))
	page := status.New()
	rt := resilienthttp.New(byName, resilienthttp.WithObserver(page), file)
	require.Error(t, rt.Reload(resilienthttp.WithError(errors.New("line 3: <b> is no key"+strings.Repeat(".", 1<<20)))))
	html := fetch(page, "/").Body.String()
	assert.Contains(t, html, "policy file "+hash)
	assert.Contains(t, html, "<pre>line 3: &lt;b&gt; is no key")
	assert.Less(t, len(html), 10<<10)
	assert.Contains(t, fetch(page, "/?format=json").Body.String(), `{"hash":"`+hash+`","reload_error":"line 3`)

	require.NoError(t, rt.Reload(file))
	assert.NotContains(t, fetch(page, "/").Body.String(), "reload failed")
	runtime.KeepAlive(rt)
}

func TestPageSaysWhatAnObservedPolicyWouldHaveDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		page := status.New()
		rt := resilienthttp.New(stub.After(2*time.Second, byName), resilienthttp.WithObserver(page), resilienthttp.WithDefault(func(p *policy) {
			p.ObserveOnly, p.Timeout.Attempt = true, time.Second
			p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 2, 1
		}))
		stub.Together(7, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) })
		text := fetch(page, "/").Body.String()
		for _, want := range []string{
			"only observed: ", "<b>4</b> would have been refused: bulkhead full", "<b>1</b> would have waited for a slot",
			"<b>3</b> would have timed out", "<b>3</b> would have been retried: timeout",
		} {
			assert.Contains(t, text, want)
		}
		assert.Contains(t, fetch(page, "/?format=json").Body.String(), `"failed_in_5m":0,"latest_failed_calls":[],"observed_in_5m":{"would have been refused: bulkhead full":4,`)
		time.Sleep(6 * time.Minute)
		assert.NotContains(t, fetch(page, "/").Body.String(), "would have")
		runtime.KeepAlive(rt)
	})
}

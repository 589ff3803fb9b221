package fallback_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

const site = "https://api.test"

var mebibyte = stub.Reply(200, strings.Repeat("x", 1<<20))

func (r rig) send(t *testing.T, reply stub.Func, method, url string, header ...string) {
	r.host.Play(reply)
	stub.Do(r, stub.Request(t.Context(), method, url, "", header...))
}

// open leaves the body of the answer to the caller.
func (r rig) open(t *testing.T, reply stub.Func, url string, header ...string) io.ReadCloser {
	r.host.Play(reply)
	resp, err := r.RoundTrip(stub.Request(t.Context(), "GET", url, "", header...))
	require.NoError(t, err)
	return resp.Body
}

// fill has a mebibyte stored for url.
func (r rig) fill(t *testing.T, url string, header ...string) {
	body := r.open(t, mebibyte, url, header...)
	defer body.Close()
	_, err := io.Copy(io.Discard, body)
	require.NoError(t, err)
}

// inOutage returns the content that a GET for url gets during an outage, or "down".
func (r rig) inOutage(url string, header ...string) string {
	return r.get(stub.Reply(503, "down"), url, header...).Content
}

func TestConditionalAndPartialReadsSpeakOfTheSameAnswer(t *testing.T) {
	const inm = "If-None-Match"
	for name, tc := range map[string]struct {
		method string
		header []string
		reply  stub.Func
		want   string
	}{
		"a 403":                    {"GET", []string{inm, `"1"`}, stub.Status(403), "down"},
		"a 404":                    {"GET", []string{"If-Modified-Since", minuteAgo}, stub.Status(404), "down"},
		"a newer 200":              {"GET", []string{inm, `"1"`}, stub.Reply(200, "new"), "new"},
		"a 304 for our version":    {"GET", []string{inm, `"0", W/"1"`}, stub.Reply(304, ""), "old"},
		"a 304 for another":        {"GET", []string{inm, `"2"`}, stub.Reply(304, ""), "down"},
		"a 304 that forbids reuse": {"GET", []string{inm, `"1"`}, stub.Reply(304, "", "Cache-Control", "no-store"), "down"},
		"a 206 of our version":     {"GET", []string{"Range", "bytes=0-0"}, stub.Reply(206, "o", "Etag", `"1"`), "old"},
		"a 206 of another":         {"GET", []string{"Range", "bytes=0-0"}, stub.Reply(206, "n", "Etag", `"2"`), "down"},
		"a HEAD of our version":    {"HEAD", nil, stub.Reply(200, "", "Etag", `"1"`), "old"},
		"a HEAD of another":        {"HEAD", nil, stub.Reply(200, "", "Etag", `"2"`), "down"},
		"a HEAD that gets a 404":   {"HEAD", nil, stub.Reply(404, ""), "down"},
	} {
		r := newRig()
		r.get(stub.Reply(200, "old", "Etag", `"1"`), stub.URL)
		r.send(t, tc.reply, tc.method, stub.URL, tc.header...)
		assert.Equal(t, tc.want, r.inOutage(stub.URL), name)
	}

	r := newRig()
	r.get(stub.Reply(200, "v2"), stub.URL, inm, `"1"`)
	assert.Equal(t, "v2", r.inOutage(stub.URL, inm, `"1"`))
	assert.Equal(t, "down", r.inOutage(stub.URL, inm, `"3"`), "this caller may hold a newer version")
}

func TestWriteRemovesTheLocationsInItsAnswer(t *testing.T) {
	for location, removes := range map[string]bool{
		"/cart": true, "../cart/?v=2#top": true, "HTTPS://API.test:443/cart": true, "http://api.test/cart": true,
		"/carts": false, "https://other.test/cart": false, "https://api.test:8443/cart": false, "::": false,
	} {
		for _, name := range []string{"Location", "Content-Location"} {
			r := newRig()
			r.get(stub.Status(200), site+"/cart")
			r.get(stub.Status(200), "https://other.test/cart")
			r.send(t, stub.Status(201, name, location), "POST", site+"/items/add")
			assert.Equal(t, !removes, r.covers(site+"/cart"), location)
			assert.True(t, r.covers("https://other.test/cart"), location)
		}
	}

	r := newRig()
	r.get(stub.Status(200), site+"/cart")
	r.host.Play(stub.Status(201, "Location", "https://shop.test/cart"))
	req := stub.Request(t.Context(), "POST", site+"/items/add", "")
	req.Host = "shop.test"
	stub.Do(r, req)
	assert.False(t, r.covers(site+"/cart"), "the server knows itself by the request's Host")
}

func TestWriteOtherThanAPostRemovesThePathsBelow(t *testing.T) {
	deep := site + "/users/7" + strings.Repeat("/a", 40)
	for method, removes := range map[string]bool{"DELETE": true, "PUT": true, "PATCH": true, "POST": false} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig()
			for _, url := range []string{site + "/users/7/keys?page=2", deep, site + "/users/70/keys"} {
				r.get(stub.Status(200), url)
			}
			go r.get(stub.After(s, stub.Status(200)), site+"/users/7/slow")
			synctest.Wait()
			r.send(t, stub.Status(200), method, site+"/users/7")
			time.Sleep(2 * s)
			for _, url := range []string{site + "/users/7/keys?page=2", deep, site + "/users/7/slow"} {
				assert.Equal(t, !removes, r.covers(url), "%s: %s", method, url)
			}
			assert.True(t, r.covers(site+"/users/70/keys"), method)
		})
	}
}

func TestWriteToAHugePathTakesLinearTime(t *testing.T) {
	r, huge := newRig(), site+strings.Repeat("/a", 1<<20)
	r.get(stub.Status(200), huge)
	start := time.Now()
	r.send(t, stub.Status(200), "POST", huge)
	assert.Less(t, time.Since(start), 10*s, "quadratic work would take minutes")
	assert.False(t, r.covers(huge))
}

func TestUnfinishedRefreshKeepsTheGoodCopy(t *testing.T) {
	r := newRig()
	r.get(stub.Reply(200, "good"), stub.URL)
	r.get(func(req *http.Request) (*http.Response, error) {
		half := io.MultiReader(strings.NewReader("ne"), iotest.ErrReader(io.ErrUnexpectedEOF))
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(half), ContentLength: 5, Request: req}, nil
	}, stub.URL)
	assert.Equal(t, "good", r.inOutage(stub.URL), "cut halfway")

	r.open(t, stub.Reply(200, "good"), stub.URL).Close()
	r.open(t, stub.Reply(200, "good", "X-Request-Id", "2"), stub.URL).Close()
	r.open(t, stub.Stream(func(context.Context, io.Writer) {}), stub.URL).Close()
	assert.Equal(t, "good", r.inOutage(stub.URL), "closed unread")

	body := r.open(t, stub.Reply(200, "next"), stub.URL)
	_, _ = body.Read(make([]byte, 2))
	body.Close()
	assert.Equal(t, "down", r.inOutage(stub.URL), "the caller has seen that it has changed")

	r.get(stub.Reply(200, "good", "Etag", `"1"`), stub.URL)
	r.open(t, stub.Reply(200, "next", "Etag", `"2"`), stub.URL).Close()
	assert.Equal(t, "down", r.inOutage(stub.URL), "its tag says that it has changed")

	body = r.open(t, stub.Reply(200, "first"), stub.URL)
	r.get(stub.Reply(200, "later"), stub.URL)
	body.Close()
	assert.Equal(t, "later", r.inOutage(stub.URL), "an earlier body is closed unread")
}

func TestUnrelatedTrafficKeepsNoAnswerFromBeingStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		url := func(i int) string { return fmt.Sprint(stub.URL, "?id=", i) }
		for i := range 500 {
			go r.get(stub.After(s, stub.Status(200)), url(i))
			synctest.Wait()
		}
		for i := range 1000 {
			r.get(stub.Status(404), url(-1-i))
			r.get(stub.Status(401), url(i), "Authorization", "another caller")
			r.send(t, stub.Status(200), "POST", fmt.Sprint("https://other.test/items/", i))
		}
		time.Sleep(2 * s)
		for i := range 500 {
			require.True(t, r.covers(url(i)), url(i))
		}
	})
}

func TestEvictionDoesNotLetAnOlderAnswerBackIn(t *testing.T) {
	short.Skip(t, "fills the cache")
	for _, slowHeaders := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig()
			finish := func() { time.Sleep(time.Minute) }
			if slowHeaders {
				go r.get(stub.After(time.Minute, stub.Reply(200, "v1")), stub.URL)
				synctest.Wait()
			} else {
				held := r.open(t, stub.Reply(200, "v1"), stub.URL)
				finish = func() { _, _ = io.Copy(io.Discard, held) }
			}
			r.get(stub.Reply(200, "v2"), stub.URL)
			for i := range 70 {
				time.Sleep(time.Millisecond)
				r.fill(t, fmt.Sprint(site, "/large/", i))
			}
			finish()
			assert.Equal(t, "down", r.inOutage(stub.URL))
		})
	}
}

func TestAnswersAskedForOnceDoNotPushOutUsefulOnes(t *testing.T) {
	short.Skip(t, "fills the cache")
	r := newRig()
	for range 2 {
		r.get(stub.Status(200), stub.URL)
	}
	for i := range 100 {
		r.fill(t, site+"/object", "X-Amz-Date", fmt.Sprint(i))
	}
	assert.True(t, r.covers(stub.URL))
}

func TestBusyCacheKeepsAnswersApart(t *testing.T) {
	padding := strings.Repeat("x", short.Or(900<<10, 8<<10))
	r := newRig()
	r.host.Play(func(req *http.Request) (*http.Response, error) {
		if req.Header.Get("X-Request-Id") == "fail" {
			return stub.Reply(503, "")(req)
		}
		resp, err := stub.Reply(200, req.URL.String())(req)
		resp.Body, resp.ContentLength = io.NopCloser(io.MultiReader(resp.Body, strings.NewReader(padding))), -1
		return resp, err
	})
	stub.Together(64, func(caller int) stub.Result {
		for i := range 2 {
			url := fmt.Sprintf("https://host%d.test/%d", (caller+i)%8, caller/4)
			stub.Get(t.Context(), r, url)
			if got := stub.Get(t.Context(), r, url, "X-Request-Id", "fail"); got.Status == http.StatusOK {
				assert.Equal(t, url, strings.TrimSuffix(got.Content, padding))
			}
			if caller%8 == 0 {
				stub.Do(r, stub.Request(t.Context(), "DELETE", url, ""))
			}
		}
		return stub.Result{}
	})
}

func TestCacheFullOfUsefulAnswersStillTakesNewOnes(t *testing.T) {
	short.Skip(t, "fills the cache")
	r := newRig()
	for i := range 2 * 70 {
		r.fill(t, fmt.Sprint(site, "/old/", i/2))
	}
	for i := range 10 {
		r.fill(t, fmt.Sprint(site, "/new/", i))
	}
	assert.True(t, r.covers(site+"/new/0"))
}

func TestAnswerThatIsBeingServedIsNotPushedOut(t *testing.T) {
	r := newRig()
	r.get(stub.Status(200), stub.URL)
	for i := range 70 {
		require.True(t, r.covers(stub.URL))
		r.fill(t, fmt.Sprint("https://other.test/", i))
	}
}

func TestWriteByAnotherSchemeRemovesAnAnswerAndOptionsDoesNot(t *testing.T) {
	r := newRig()
	r.get(stub.Status(200), stub.URL)
	r.send(t, stub.Status(200), "OPTIONS", stub.URL)
	assert.True(t, r.covers(stub.URL))
	r.send(t, stub.Status(200), "PUT", "http://api.test/items")
	assert.False(t, r.covers(stub.URL))
}

func TestRecordingsTakeRoomFromAnswersThatWereAskedForAgain(t *testing.T) {
	short.Skip(t, "fills the cache")
	r := newRig()
	for i := range 2 * 40 {
		r.fill(t, fmt.Sprint(site, "/old/", i/2))
	}
	for i := range 30 {
		_, _ = r.open(t, mebibyte, fmt.Sprint(site, "/open/", i)).Read(make([]byte, 1))
	}
	assert.False(t, r.covers(site+"/old/0"))
	assert.True(t, r.covers(site+"/old/39"))
}

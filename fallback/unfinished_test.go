package fallback_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// declaring answers with content, under a Content-Length that need not be true.
func declaring(length int64, content string) stub.Func {
	return func(req *http.Request) (*http.Response, error) {
		resp, err := stub.Reply(200, content)(req)
		resp.ContentLength, resp.Body = length, io.NopCloser(strings.NewReader(content))
		return resp, err
	}
}

func TestAnswerClosedEarlyRemovesOnlyWhatItContradicts(t *testing.T) {
	for name, tc := range map[string]struct {
		reply stub.Func
		kept  bool
	}{
		"the same beginning": {stub.Reply(200, "good"), true},
		"a first ETag":       {stub.Reply(200, "good", "Etag", `"1"`), true},
		"another length":     {stub.Reply(200, "goodbye"), false},
	} {
		r := newRig()
		r.get(stub.Reply(200, "good"), stub.URL)
		body := r.open(t, tc.reply, stub.URL)
		_, err := io.ReadFull(body, make([]byte, 2))
		require.NoError(t, err)
		body.Close()
		assert.Equal(t, tc.kept, r.covers(stub.URL), name)
	}
}

func TestBodyThatBeliesItsLengthIsNotStored(t *testing.T) {
	for _, length := range []int64{3, 5} {
		r := newRig()
		r.get(declaring(length, "good"), stub.URL)
		assert.False(t, r.covers(stub.URL), length)
	}
}

func TestAnswerOutdatedWhileItIsReadIsNotStored(t *testing.T) {
	t.Run("by a write just before its end", func(t *testing.T) {
		for _, content := range []string{"old", ""} {
			r := newRig()
			body := r.open(t, declaring(-1, content), stub.URL)
			_, err := io.ReadFull(body, make([]byte, len(content)))
			require.NoError(t, err)
			r.send(t, stub.Status(200), "PUT", stub.URL)
			_, _ = io.ReadAll(body)
			assert.False(t, r.covers(stub.URL))
		}
	})
	t.Run("by a 404 whose caller is not identified", func(t *testing.T) {
		r := newRig(byDefault)
		body := r.open(t, offered("old"), stub.URL)
		r.get(stub.Status(404), stub.URL)
		_, _ = io.ReadAll(body)
		assert.False(t, r.covers(stub.URL))
	})
	t.Run("by a HEAD of another version", func(t *testing.T) {
		r := newRig()
		body := r.open(t, stub.Reply(200, "old", "Etag", `"1"`), stub.URL)
		r.send(t, stub.Status(200, "Etag", `"2"`), "HEAD", stub.URL)
		_, _ = io.ReadAll(body)
		assert.False(t, r.covers(stub.URL))
	})
}

func TestEmptyCacheCoversNothingHoweverLongMaxStaleIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.False(t, newRig(func(c *fallback.Config) { c.MaxStale = 250 * 365 * 24 * time.Hour }).covers(stub.URL))
	})
}

func TestExpiresAloneIsAnOffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(byDefault, func(c *fallback.Config) { c.Key = func(*http.Request) string { return "" } })
		r.get(stub.Status(200, "Expires", inAMinute), stub.URL)
		assert.True(t, r.covers(stub.URL))
	})
}

func TestRespondersEmptyBodyHasLengthZero(t *testing.T) {
	r := newRig(func(c *fallback.Config) {
		c.Respond = func(*http.Request, fallback.Cause) *http.Response { return &http.Response{Body: http.NoBody} }
	})
	assert.Zero(t, r.get(unavailable, stub.URL).Resp.ContentLength)
}

func TestOutdatedEmptyAnswerIsReported(t *testing.T) {
	events := new(stub.Events)
	rt := resilienthttp.New(declaring(-1, ""), resilienthttp.WithObserver(events),
		resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Fallback.MaxStale = time.Minute }))
	resp, err := rt.RoundTrip(stub.Request(t.Context(), "GET", stub.URL, ""))
	require.NoError(t, err)
	defer resp.Body.Close()
	stub.Do(rt, stub.Request(t.Context(), "PUT", stub.URL, ""))
	_, _ = io.ReadAll(resp.Body)
	assert.Equal(t, []transport.Reason{transport.ReasonSuperseded}, events.Reasons(transport.KindNotStored))
}

package dropin_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestDefaultTransportMayBeReplacedLater(t *testing.T) {
	bubble(t, "a mock gets the requests until it is removed", func(t *testing.T) {
		s := serve(t, http1, reply(200, "real"))
		replaceDefaultTransport(t, s.plain)
		rt := resilienthttp.New(nil)
		http.DefaultTransport = stub.Reply(200, "mocked")
		assertAnswer(t, get(t, rt, s.url), 200, "mocked")
		http.DefaultTransport = s.plain
		assertAnswer(t, get(t, rt, s.url), 200, "real")
	})
	bubble(t, "a wrapper around us makes no circle, and multiplies nothing", func(t *testing.T) {
		s, wrapped := serve(t, http1, reply(503, "down")), 0
		replaceDefaultTransport(t, s.plain)
		rt := resilienthttp.New(nil)
		http.DefaultTransport = stub.Func(func(req *http.Request) (*http.Response, error) {
			wrapped++
			return rt.RoundTrip(req)
		})
		assertAnswer(t, get(t, rt, s.url), 503, "down")
		assert.Equal(t, 3, s.count())
		s.play(reply(200, "ok"))
		assertAnswer(t, get(t, http.DefaultTransport, s.url), 200, "ok")
		assert.Equal(t, 2, wrapped)
	})
	bubble(t, "a replacement may add credentials, so its answers are not shared", func(t *testing.T) {
		replaceDefaultTransport(t, serve(t, http1).plain)
		rt := resilienthttp.New(nil)
		http.DefaultTransport = stub.NewHost(stub.Reply(200, "ann's", "Cache-Control", "max-age=60"), stub.Reply(503, "down"))
		assertAnswer(t, get(t, rt, stub.URL), 200, "ann's")
		time.Sleep(time.Second)
		assertAnswer(t, get(t, rt, stub.URL), 503, "down")
	})
}

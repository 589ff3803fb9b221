package resilienthttp_test

import (
	"log/slog"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
)

func match(rt *resilienthttp.Transport, request string) resilienthttp.Match {
	method, path, _ := strings.Cut(request, " ")
	return rt.Match(httptest.NewRequest(method, "https://api.test"+path, nil))
}

func TestMatchSaysWhereAPolicyComesFrom(t *testing.T) {
	rt := resilienthttp.New(ok, resilienthttp.WithDefault(attempts(2)), resilienthttp.WithHost("*.test", total(s)),
		resilienthttp.WithRoute("*.test", "/a/", attempts(5)), onRoute("GET /a/b", nil))
	m := match(rt, "GET /a/b")
	assert.Equal(t, "api.test GET /a/b", m.Host+" "+m.Route)
	assert.Equal(t, []string{"", "*.test", "*.test /a/"}, m.From)
	assert.Equal(t, 5, m.Policy.Retry.MaxAttempts)
	assert.Equal(t, s, m.Policy.Timeout.Total)
	assert.Empty(t, match(rt, "GET /c").Route)
	assert.Empty(t, rt.Hosts())
}

func TestRoutesAsOtherRoutersWriteThem(t *testing.T) {
	for route, row := range map[string]struct{ matches, misses string }{
		"/users/:id":         {"GET /users/7", "GET /users/7/posts"},
		"/users/<int:id>":    {"GET /users/7", "GET /users/7/posts"},
		"/users/*/posts/*/x": {"GET /users/7/posts/8/x", "GET /users/7/8/posts/9/x"},
		"/users/*":           {"GET /users/7/posts", "GET /user/7"},
		"/users/**":          {"GET /users/7/posts", "GET /user/7"},
		"/files/*path":       {"GET /files/a/b", "GET /file/a"},
		"/jobs/x:cancel":     {"GET /jobs/x:cancel", "GET /jobs/y"},
		"any /x":             {"PUT /x", "PUT /y"},
		"* /x":               {"PUT /x", "PUT /y"},
		"GET|POST /x":        {"POST /x", "PUT /x"},
		"get, post /x":       {"GET /x", "PUT /x"},
	} {
		rt := resilienthttp.New(ok, onRoute(route, total(s)))
		assert.Equal(t, s, match(rt, row.matches).Policy.Timeout.Total, route)
		assert.Zero(t, match(rt, row.misses).Policy.Timeout.Total, route)
	}
}

func TestARouteThatCannotMatchAsMeantIsLogged(t *testing.T) {
	var log strings.Builder
	rt := resilienthttp.New(ok, resilienthttp.WithLogger(slog.New(slog.NewTextHandler(&log, nil))),
		onRoute("GET /users/:id", nil), onRoute("/users/me", nil), onRoute("/a/**/b", nil),
		resilienthttp.WithRoute("*.test", "GET /items/:id", nil), onRoute("/items/new", nil))
	assert.Equal(t, "/users/me", match(rt, "GET /users/me").Route)
	assert.Contains(t, log.String(), `route \"GET /users/:id\": it is ignored: \"/users/me\"`)
	assert.Contains(t, log.String(), `route \"/items/new\": it may lose requests: \"GET /items/:id\"`)
	assert.Contains(t, log.String(), `\"**\" matches only that very text`)
}

package policyfile_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestAFileStartsFromThePolicyThatTheCodeGives(t *testing.T) {
	signatures := 0
	sign := func(p *policy) { // around any earlier one, so that an edit which runs twice signs twice
		inner := p.WrapAttempt
		p.WrapAttempt = func(next http.RoundTripper) http.RoundTripper {
			if inner != nil {
				next = inner(next)
			}
			return roundTripper(func(req *http.Request) (*http.Response, error) {
				signatures++
				return next.RoundTrip(req)
			})
		}
	}
	host := func(pattern string) resilienthttp.Option { return resilienthttp.WithHost(pattern, sign) }
	route := func(host, route string) resilienthttp.Option { return resilienthttp.WithRoute(host, route, sign) }
	both := resilienthttp.WithOptions
	const url = "https://pay.eu.internal:8443/a/b"
	for name, row := range map[string]struct {
		code  resilienthttp.Option
		hosts string // T sets the timeout
		total time.Duration
	}{
		"a host under a wildcard":           {host("*.internal"), "pay.eu.internal: T", time.Minute},
		"a wildcard under a wildcard":       {host("*.internal"), "'*.eu.internal': T", time.Minute},
		"a port of a host":                  {host("pay.eu.internal"), "'pay.eu.internal:8443': T", time.Minute},
		"a host under a port":               {host("*.internal:8443"), "pay.eu.internal: T", time.Minute},
		"a name under a wildcard, a port":   {both(host("*.internal:8443"), resilienthttp.WithHost("pay.eu.internal", nil)), "'*.eu.internal': T", time.Minute},
		"only the nearest pattern":          {both(host("*.internal"), host("*.eu.internal")), "pay.eu.internal: T", time.Minute},
		"past the file's wildcard":          {host("*.internal"), "'*.eu.internal': T, pay.eu.internal: {priority: critical}", 0},
		"a wildcard beside a host":          {host("pay.eu.internal"), "'*.internal': T", 0},
		"the routes of a wildcard":          {route("*.internal", "/a/"), "'*.eu.internal': {priority: critical}, pay.eu.internal: T", time.Minute},
		"the routes of a port":              {route("*.internal:8443", "/a/"), "pay.eu.internal: T", time.Minute},
		"the same route":                    {route("*.internal", "/a/"), "pay.eu.internal: {priority: critical, routes: {/a/: T}}", time.Minute},
		"a route in another spelling":       {route("*.internal", "/a/:id"), "'*.internal': {routes: {'/a/{id}': T}}", time.Minute},
		"a route under a route":             {route("pay.eu.internal", "/a/"), "pay.eu.internal: {routes: {/a/b: T, GET /a/b: T}}", time.Minute},
		"a route under a wildcard's":        {route("*.internal", "/a/"), "pay.eu.internal: {routes: {/a/b: T}}", time.Minute},
		"a wildcard's route under a host's": {route("pay.eu.internal", "/a/"), "'*.internal': {routes: {/a/b: T}}", time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			hosts := strings.ReplaceAll(row.hosts, ": T", ": {timeout: {total: 1m}}")
			rt := resilienthttp.New(stub.Status(204), row.code, parse(t, "hosts: {"+hosts+"}"))
			signatures = 0
			require.NoError(t, stub.Get(t.Context(), rt, url).Err)
			assert.Equal(t, 1, signatures)
			assert.Equal(t, row.total, rt.Match(httptest.NewRequest(http.MethodGet, url, nil)).Policy.Timeout.Total)
		})
	}
}

// The first release accepted each of these files.
func TestAFileThatOnceOpenedKeepsItsMeaning(t *testing.T) {
	for hosts, want := range map[string]time.Duration{
		"x-api.test: ONE": time.Second,
		"default: TWO, version: TWO, x-api.test: ONE":                                                 time.Second,
		"'*.test': TWO, x-api.test: {priority: critical}":                                             0,
		"'*.test': {routes: {/: TWO}}, x-api.test: {priority: critical}":                              0,
		"x-api.test: {routes: {/users/: TWO, /users/me: {priority: critical}}}":                       0,
		"x-api.test: {routes: {'/users/:id': TWO, '/users/{id}': ONE}}":                               time.Second,
		"x-api.test: {routes: {'GET /users/:id': TWO, /users/me: ONE}}":                               time.Second,
		"x-api.test: {routes: {/users/: ONE, '/users/*': TWO, '/users/**': TWO}}":                     time.Second,
		"x-api.test: {routes: {/users/me: ONE, ANY /users/me: TWO, '* /users/me': TWO}}":              time.Second,
		"x-api.test: {routes: {GET /users/me: ONE, GET|POST /users/me: TWO}}":                         time.Second,
		"x-api.test: {routes: {/users/me: ONE, '/:a/:a/x': , '/a/**/b': , '| /c': , 'GET|GET /d': }}": time.Second,
		"'*.test': {routes: {'/users/:id': TWO}}, x-api.test: {routes: {'/users/{id}': ONE}}":         time.Second,
	} {
		text := strings.NewReplacer("ONE", "{timeout: {total: 1s}}", "TWO", "{timeout: {total: 2s}}").Replace(hosts)
		rt := resilienthttp.New(stub.Status(204), parse(t, "hosts: {"+text+"}"))
		assert.Equal(t, want, rt.Match(httptest.NewRequest(http.MethodGet, "https://x-api.test/users/me", nil)).Policy.Timeout.Total, hosts)
	}
}

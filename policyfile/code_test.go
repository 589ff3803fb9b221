package policyfile_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/policyfile"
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
		"a host under a wildcard":            {host("*.internal"), "pay.eu.internal: T", time.Minute},
		"a wildcard under a wildcard":        {host("*.internal"), "'*.eu.internal': T", time.Minute},
		"a port of a host":                   {host("pay.eu.internal"), "'pay.eu.internal:8443': T", time.Minute},
		"a host under a port":                {host("*.internal:8443"), "pay.eu.internal: T", time.Minute},
		"a name under a wildcard, a port":    {both(host("*.internal:8443"), resilienthttp.WithHost("pay.eu.internal", nil)), "'*.eu.internal': T", time.Minute},
		"only the nearest pattern":           {both(host("*.internal"), host("*.eu.internal")), "pay.eu.internal: T", time.Minute},
		"past the file's wildcard":           {host("*.internal"), "'*.eu.internal': T, pay.eu.internal: {priority: critical}", 0},
		"a wildcard beside a host":           {host("pay.eu.internal"), "'*.internal': T", 0},
		"the routes of a wildcard":           {route("*.internal", "/a/"), "'*.eu.internal': {priority: critical}, pay.eu.internal: T", time.Minute},
		"the routes of a port":               {route("*.internal:8443", "/a/"), "pay.eu.internal: T", time.Minute},
		"the same route":                     {route("*.internal", "/a/"), "pay.eu.internal: {priority: critical, routes: {/a/: T}}", time.Minute},
		"a route in another spelling":        {route("*.internal", "/a/:id"), "'*.internal': {routes: {'/a/{id}': T}}", time.Minute},
		"a route under a route":              {route("pay.eu.internal", "/a/"), "pay.eu.internal: {routes: {/a/b: T, GET /a/b: T}}", time.Minute},
		"a route under a wildcard's":         {route("*.internal", "/a/"), "pay.eu.internal: {routes: {/a/b: T}}", time.Minute},
		"another router's spelling, crossed": {both(route("*.internal", "GET /a/:id"), resilienthttp.WithRoute("pay.eu.internal", "/a/c", nil)), "pay.eu.internal: T", time.Minute},
		"half of the file's route":           {route("*.internal", "GET /a/{id}"), "'*.internal': {routes: {'GET|POST /a/{id}': T, /a/b: T}}", time.Minute},
		"a wildcard's route under a host's":  {route("pay.eu.internal", "/a/"), "'*.internal': {routes: {/a/b: T}}", time.Minute},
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

// TestTheRoutesOfCodeAndFileBothHold draws routes for a wildcard in code, and for a host under it in a file.
// Each request must get what the code alone sets, as well as what the file alone does.
func TestTheRoutesOfCodeAndFileBothHold(t *testing.T) {
	methods := []string{"", "GET ", "HEAD ", "POST "}
	paths := []string{"/", "/{$}", "/a", "/a/", "/a/b", "/a/{x}", "/a/{y}", "/a/:id", "/{x}/b", "/{x}/", "/{x}/{y}", "/a/b/", "/{x}/b/c"}
	random := rand.New(rand.NewPCG(1, 2))
	draw := func() string { return methods[random.IntN(len(methods))] + paths[random.IntN(len(paths))] }
	for tried := 0; tried < short.Or(600, 60); {
		var inCode []resilienthttp.Option
		var named []string
		text := "hosts:\n  pay.test:\n    priority: critical\n    routes:\n"
		for i := range 3 {
			edit, value := func(p *policy) { p.Retry.MaxAttempts = 10 + i }, fmt.Sprintf("{timeout: {total: %ds}}", i+1)
			if random.IntN(4) == 0 {
				edit = nil
			}
			if random.IntN(4) == 0 {
				value = ""
			}
			named = append(named, draw())
			inCode = append(inCode, resilienthttp.WithRoute("*.test", named[i], edit))
			text += fmt.Sprintf("      %q: %s\n", draw(), value)
		}
		file, err := policyfile.Parse([]byte(text))
		code := resilienthttp.WithOptions(inCode...)
		if err != nil || resilienthttp.Validate(code) != nil {
			continue
		}
		tried++
		host := stub.Status(204)
		codeAlone, fileAlone, both := resilienthttp.New(host, code), resilienthttp.New(host, file), resilienthttp.New(host, code, file)
		for _, method := range []string{"GET", "HEAD", "POST", "PUT"} {
			for _, path := range []string{"/", "/a", "/a/", "/a/b", "/a/c", "/c/b", "/c/c", "/a/b/c", "/c/b/c"} {
				req := &http.Request{Method: method, URL: &url.URL{Scheme: "https", Host: "pay.test", Path: path}}
				c, f, got := codeAlone.Match(req), fileAlone.Match(req), both.Match(req)
				require.Equal(t,
					[]any{cmp.Or(f.Route, c.Route), c.Policy.Retry.MaxAttempts, f.Policy.Timeout.Total},
					[]any{got.Route, got.Policy.Retry.MaxAttempts, got.Policy.Timeout.Total},
					"%s %s under %q and %s", method, path, named, text)
			}
		}
	}
}

func TestAFilesRouteKeepsOneLimitWhereItCrossesOneOfTheCodes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		code := resilienthttp.WithRoute("*.test", "POST /", func(p *policy) { p.Retry.MaxAttempts = 1 })
		file := parse(t, "hosts: {pay.test: {priority: critical, routes: {/export/: {bulkhead: {max_concurrent: 2}}}}}")
		host := stub.NewHost(stub.After(time.Second, stub.Status(204)))
		rt := resilienthttp.New(host, code, file)
		time.AfterFunc(time.Second/2, func() { assert.NoError(t, rt.Reload(code, file)) })
		stub.Paced(8, time.Second/8, func(i int) stub.Result {
			return stub.Do(rt, stub.Request(t.Context(), []string{"POST", "GET"}[i%2], "https://pay.test/export/1", ""))
		})
		assert.Equal(t, 8, host.Count())
		assert.Equal(t, 2, host.Peak())
	})
}

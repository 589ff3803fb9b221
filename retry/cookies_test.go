package retry_test

import (
	"cmp"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/retry"
)

// setting answers with status, and with a Set-Cookie header for each of lines.
func setting(status int, lines string) stub.Func {
	var header []string
	for line := range strings.SplitSeq(lines, "\n") {
		header = append(header, "Set-Cookie", line)
	}
	return stub.Status(status, header...)
}

func TestRetryCarriesWhatTheCallersJarSendsNext(t *testing.T) {
	for name, row := range map[string]struct{ host, held, set, want string }{
		"the default path":         {set: "id=2", want: "id=2"},
		"a path that is not valid": {set: "id=2; Path=admin", want: "id=2"},
		"a quoted value":           {set: `id="2"`, want: `id="2"`},
		"the same domain":          {set: "id=2; Domain=WWW.shop.test", want: "id=2"},
		"a parent domain":          {held: "id=1; Domain=shop.test", set: "id=2; Domain=.shop.test", want: "id=2"},
		"a foreign domain":         {set: "id=2; Domain=other.test", want: "id=1"},
		"a subdomain":              {set: "id=2; Domain=eu.www.shop.test", want: "id=1"},
		"a foreign deletion":       {set: "id=; Domain=other.test; Max-Age=0", want: "id=1"},
		"the domain in Host":       {host: "other.test", set: "id=2; Domain=other.test", want: "id=2"},
		"Secure with TLS":          {set: "id=2; Secure", want: "id=2"},
		"deleted and set again":    {set: "id=; Max-Age=0\nid=2", want: "id=2"},
		"deleted on another path":  {set: "id=2\nid=; Path=/; Max-Age=0", want: "id=2"},
		"one name on two paths":    {held: "id=1\nid=0; Path=/", set: "id=3; Path=/\nid=2", want: "id=2; id=3"},
	} {
		t.Run(name, func(t *testing.T) {
			host := stub.NewHost(setting(200, cmp.Or(row.held, "id=1")), setting(503, row.set), ok)
			jar, _ := cookiejar.New(nil)
			client := &http.Client{Transport: retry.New(host, noDelay), Jar: jar}
			for range 3 {
				req := stub.Request(t.Context(), http.MethodGet, "https://www.shop.test/items/7", "")
				req.Host = row.host
				resp, err := client.Do(req)
				require.NoError(t, err)
				require.NoError(t, resp.Body.Close())
			}
			assert.Equal(t, row.want, host.Seen()[2].Header.Get("Cookie"), "the retry")
			assert.Equal(t, row.want, host.Seen()[3].Header.Get("Cookie"), "the jar")
		})
	}
}

func TestProxysRetryCarriesWhatTheBrowserSendsNext(t *testing.T) {
	backend := &url.URL{Scheme: "http", Host: "backend.test"}
	proxies := map[string]*httputil.ReverseProxy{
		"Host kept": httputil.NewSingleHostReverseProxy(backend),
		"Host rewritten": {Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(backend)
			r.SetXForwarded()
		}},
	}
	for name, row := range map[string]struct{ set, want string }{
		"Secure":            {"id=2; Secure", "id=2"},
		"the public domain": {"id=2; Domain=shop.test", "id=2"},
		"a foreign domain":  {"id=2; Domain=other.test", "id=1"},
		"a deletion":        {"id=; Secure; Max-Age=0", ""},
	} {
		for kind, proxy := range proxies {
			t.Run(name+", "+kind, func(t *testing.T) {
				host := stub.NewHost(setting(503, row.set), ok)
				proxy.Transport = retry.New(host, noDelay)
				req := httptest.NewRequest(http.MethodGet, "/items/7", nil)
				req.Host = "www.shop.test"
				req.Header.Set("Cookie", "id=1")
				proxy.ServeHTTP(httptest.NewRecorder(), req)
				require.Len(t, host.Seen(), 2)
				assert.Equal(t, row.want, host.Seen()[1].Header.Get("Cookie"))
			})
		}
	}
}

func TestSecureCookieThatWasSentWithoutTLSIsRenewed(t *testing.T) {
	host := stub.NewHost(setting(503, "id=2; Secure"), ok)
	req := stub.Request(t.Context(), http.MethodGet, "http://backend.test/items/7", "")
	req.Header.Set("Cookie", "id=1")
	stub.Do(retry.New(host, noDelay), req)
	require.Len(t, host.Seen(), 2)
	assert.Equal(t, "id=2", host.Seen()[1].Header.Get("Cookie"))
}

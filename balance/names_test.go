package balance_test

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/balance"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

func through(endpoint string, base http.RoundTripper) http.RoundTripper {
	return balance.New(base, func(c *balance.Config) { c.Endpoints = []string{endpoint} })
}

func TestPathPrefix(t *testing.T) {
	for path, want := range map[string]string{
		"":                  "/v%202/",
		"/items?q=1":        "/v%202/items?q=1",
		"/a%2Fb//c/":        "/v%202/a%2Fb//c/",
		"/../admin":         "/v%202/admin",
		"/a/%2e%2e/%2E./up": "/v%202/up",
	} {
		host := stub.NewHost(stub.Status(200))
		got := stub.Get(t.Context(), through("http://eu.test/v%202/", host), "https://catalog"+path)
		assert.Equal(t, "http://eu.test"+want, host.Seen()[0].URL.String())
		assert.Equal(t, "https://catalog"+path, got.Resp.Request.URL.String())
	}
}

func TestResponseNamesTheCallersHostInPlaceOfTheEndpoint(t *testing.T) {
	const named, prefixed, ip = "http://eu.corp.test:81", "http://eu.corp.test/v2", "http://192.0.2.1:81"
	const same = ""
	for _, c := range []struct{ endpoint, field, sent, want string }{
		{named, "Location", "http://eu.corp.test:81/a%2Fb?q=%zz#top", "https://catalog/a%2Fb?q=%zz#top"},
		{named, "Location", " HTTP://EU.corp.test.:81", "https://catalog"},
		{named, "Content-Location", "//eu.corp.test:81/a", "https://catalog/a"},
		{named, "Location", "/a", same},
		{named, "Location", "https://eu.corp.test:81/a", same},
		{named, "Location", "http://eu.corp.test:82/a", same},
		{named, "Location", "http://login.test/?back=http://eu.corp.test:81/", same},
		{named, "Link", `<http://eu.corp.test:81/p/2>; rel="next", <http://docs.test/>`, `<https://catalog/p/2>; rel="next", <http://docs.test/>`},
		{named, "Refresh", "5; URL='http://eu.corp.test:81/done'", "5; URL='https://catalog/done'"},
		{named, "Set-Cookie", "s=1; domain=.Corp.test; Secure", "s=1; Secure"},
		{named, "Set-Cookie", "s=1; Domain=other.test; Path=/a", same},
		{prefixed, "Location", "http://eu.corp.test:80/v2/a", "https://catalog/a"},
		{prefixed, "Location", "/v2?q=1", "/?q=1"},
		{prefixed, "Location", "/v22/a", same},
		{prefixed, "Location", "/v2//evil.test/", same},
		{prefixed, "Location", "http://eu.corp.test/v1/a", same},
		{prefixed, "Location", "v2/a", same},
		{prefixed, "Set-Cookie", "s=1; Path=/v2/cart", "s=1; Path=/cart"},
		{prefixed, "Set-Cookie", "s=1; path=/v2", "s=1; Path=/"},
		{ip, "Location", "http://192.0.2.1:81/a", "https://catalog/a"},
		{ip, "Location", "http://catalog/a", "https://catalog/a"},
		{ip, "Location", "http://catalog:81/a", "https://catalog/a"},
		{ip, "Location", "http://catalog:82/a", same},
	} {
		got := stub.Get(t.Context(), through(c.endpoint, stub.Status(302, c.field, c.sent)), "https://catalog/")
		assert.Equal(t, cmp.Or(c.want, c.sent), got.Resp.Header.Get(c.field))
	}
}

func TestRedirectAndCookieWorkThroughANamedEndpoint(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v2/old" {
			http.SetCookie(w, &http.Cookie{Name: "session", Value: "7", Domain: "corp.test", Path: "/v2/new"})
			http.Redirect(w, r, "http://"+r.Host+"/v2/new", http.StatusFound)
			return
		}
		_, _ = io.WriteString(w, r.URL.Path+" "+r.Header.Get("Authorization")+" "+r.Header.Get("Cookie"))
	}))
	defer server.Close()
	jar, _ := cookiejar.New(nil)
	base := &http.Transport{DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
	}}
	client := &http.Client{Jar: jar, Transport: resilienthttp.New(base, balanced(balance.Config{Endpoints: []string{"http://eu.corp.test/v2"}}))}

	resp, err := client.Do(stub.Request(t.Context(), "GET", "http://catalog/old", "", "Authorization", "token"))
	require.NoError(t, err)
	defer resp.Body.Close()
	page, _ := io.ReadAll(resp.Body)
	assert.Equal(t, "/v2/new token session=7", string(page))
	assert.Equal(t, "http://catalog/new", resp.Request.URL.String())
}

func TestForwardProxyIsAskedForTheEndpoint(t *testing.T) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RequestURI) }))
	defer proxy.Close()
	proxyURL, _ := url.Parse(proxy.URL)
	plain := &http.Transport{Proxy: http.ProxyURL(proxyURL)}
	for _, base := range []http.RoundTripper{plain, transport.NewBase(plain, 1)} {
		got := stub.Get(t.Context(), through("http://192.0.2.1:81/v2", base), "http://catalog/a%2Fb?q=1")
		assert.Equal(t, "http://192.0.2.1:81/v2/a%2Fb?q=1", got.Content)
		(&http.Client{Transport: base}).CloseIdleConnections()
	}
}

func TestCookieForAPathAboveThePrefixCoversTheHost(t *testing.T) {
	got := stub.Get(t.Context(), through("http://eu.test/app/v2", stub.Status(200, "Set-Cookie", "s=1; Path=/app")), "https://catalog/")
	assert.Equal(t, "s=1; Path=/", got.Resp.Header.Get("Set-Cookie"))
}

func TestForwardProxyIsAskedForAnOpaquePath(t *testing.T) {
	var sent string
	base := &http.Transport{Proxy: func(r *http.Request) (*url.URL, error) {
		sent = r.URL.RequestURI()
		if r.URL.Opaque != "/a%2Fb" {
			return nil, assert.AnError
		}
		return &url.URL{Scheme: "http", Host: "proxy.test"}, nil
	}, DialContext: func(context.Context, string, string) (net.Conn, error) { return nil, assert.AnError }}
	req := stub.Request(t.Context(), "DELETE", "http://catalog", "")
	req.URL.Opaque = "/a%2Fb"
	stub.Do(through("http://192.0.2.1", base), req)
	assert.Equal(t, "http://192.0.2.1/a%2Fb", sent)
}

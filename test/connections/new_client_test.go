package connections_test

import (
	"crypto/tls"
	"io"
	"net/http"
	"net/url"
	"runtime"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/memnet"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// asDefault makes a transport to n the default one. These tests use no bubble, since clients there share nothing.
func asDefault(t *testing.T, n *memnet.Net, p memnet.Protocol) *http.Transport {
	original, from := http.DefaultTransport, n.Transport(p)
	t.Cleanup(func() { http.DefaultTransport = original })
	http.DefaultTransport = from
	return from
}

func TestClientForEachRequestSharesItsConnections(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // as with a large heap
	for name, c := range map[string]struct {
		over memnet.Protocol
		edit func(*http.Transport)
	}{
		"HTTP1":           {memnet.HTTPS1, func(*http.Transport) {}},
		"HTTP2":           {memnet.HTTP2, func(*http.Transport) {}},
		"through a proxy": {memnet.Tunnel, func(*http.Transport) {}},
		"with a client certificate": {memnet.HTTP2, func(from *http.Transport) {
			from.TLSClientConfig.Certificates = []tls.Certificate{memnet.Certificate()}
		}},
		"set up by x/net": {memnet.HTTP2, func(from *http.Transport) { require.NoError(t, http2.ConfigureTransport(from)) }}, //nolint:staticcheck // users still do it
	} {
		t.Run(name, func(t *testing.T) {
			n := memnet.Start(t, byPath)
			c.edit(asDefault(t, n, c.over))
			for range 50 {
				assertAnswered(t, stub.Get(t.Context(), resilienthttp.NewClient().Transport, c.over.URL("api")))
			}
			assert.LessOrEqual(t, len(n.Dialled()), 3)
		})
	}
}

func TestNewClientHasThePresentSettingsOfDefaultTransport(t *testing.T) {
	for name, change := range map[string]func(*http.Transport){
		"a field":      func(from *http.Transport) { from.DisableCompression = true },
		"a function":   func(from *http.Transport) { from.Proxy = refuse("second") },
		"a TLS field":  func(from *http.Transport) { from.TLSClientConfig.ServerName = "other.test" },
		"TLS as whole": func(from *http.Transport) { from.TLSClientConfig = new(tls.Config) },
		"Protocols": func(from *http.Transport) {
			from.Protocols = new(http.Protocols)
			from.Protocols.SetHTTP1(true)
			from.TLSClientConfig.NextProtos = nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := memnet.Start(t, func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.WriteString(w, r.Proto+r.Header.Get("Accept-Encoding"))
			})
			from, url := asDefault(t, n, memnet.HTTP2), memnet.HTTP2.URL("api")
			from.Proxy = refuse("")
			first := resilienthttp.NewClient().Transport
			before := stub.Get(t.Context(), first, url)
			change(from)
			got, want := stub.Get(t.Context(), resilienthttp.NewClient().Transport, url), stub.Get(t.Context(), from.Clone(), url)
			assert.NotEqual(t, before.Content, got.Content)
			assert.Equal(t, want.Content, got.Content)
			runtime.KeepAlive(first)
		})
	}
}

// refuse returns Proxy functions that share their code. Each fails, unless it has no reason to.
func refuse(reason string) func(*http.Request) (*url.URL, error) {
	return func(*http.Request) (*url.URL, error) {
		if reason == "" {
			return nil, nil
		}
		return nil, url.InvalidHostError(reason)
	}
}

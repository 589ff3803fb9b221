package connections_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/testkit/memnet"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestTLSCallbacksAreCalled(t *testing.T) {
	with := func(edit func(*trial, *tls.Config)) setting {
		return setting{memnet.HTTP2, func(tr *trial) { edit(tr, tr.from.TLSClientConfig) }, nil}
	}
	compare(t, map[string]setting{
		"VerifyConnection": with(func(tr *trial, c *tls.Config) {
			c.VerifyConnection = func(s tls.ConnectionState) error { tr.note(s.ServerName, s.NegotiatedProtocol); return nil }
		}),
		"VerifyPeerCertificate": with(func(tr *trial, c *tls.Config) {
			c.VerifyPeerCertificate = func([][]byte, [][]*x509.Certificate) error { tr.note("verify"); return assert.AnError }
		}),
		"GetClientCertificate": with(func(tr *trial, c *tls.Config) {
			tr.TLS.ClientAuth = tls.RequireAnyClientCert
			c.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
				tr.note("asked for a certificate")
				return new(memnet.Certificate()), nil
			}
		}),
		"ClientSessionCache": with(func(tr *trial, c *tls.Config) {
			c.ClientSessionCache = tls.NewLRUClientSessionCache(1)
			c.VerifyConnection = func(s tls.ConnectionState) error { tr.note("resumed:", s.DidResume); return nil }
		}),
		"KeyLogWriter": with(func(tr *trial, c *tls.Config) { c.KeyLogWriter = keyLog{tr} }),
		"NextProtos": with(func(tr *trial, c *tls.Config) {
			c.NextProtos = []string{"own"}
			tr.noteOffers()
		}),
	})
}

func TestChoiceOfProtocolIsKept(t *testing.T) {
	offering := func(p memnet.Protocol, protocols ...func(*http.Protocols, bool)) setting {
		return setting{p, func(tr *trial) { tr.noteOffers(); speak(protocols...)(tr) }, nil}
	}
	http1, http2, h2c := (*http.Protocols).SetHTTP1, (*http.Protocols).SetHTTP2, (*http.Protocols).SetUnencryptedHTTP2
	own := func(name string) setting {
		return setting{memnet.HTTPS1, func(tr *trial) {
			tr.TLS.NextProtos, tr.from.TLSClientConfig.NextProtos = []string{name}, []string{name}
			tr.from.TLSNextProto = nextProtos{name: func(string, *tls.Conn) http.RoundTripper { return stub.Reply(200, "own") }}
		}, nil}
	}
	compare(t, map[string]setting{
		"HTTP1 only":                offering(memnet.HTTP2, http1),
		"HTTP2 only":                offering(memnet.HTTPS1, http2),
		"both":                      offering(memnet.HTTPS1, http1, http2),
		"h2c":                       offering(memnet.HTTP1, h2c),
		"h2c, to a host with TLS":   offering(memnet.HTTPS1, h2c),
		"all three":                 offering(memnet.HTTPS1, http1, http2, h2c),
		"a user's own h2":           own("h2"),
		"a user's own TLS protocol": own("own"),
		"a transport that has been used": {memnet.HTTP2, func(tr *trial) {
			tr.noteOffers()
			stub.Get(tr.t.Context(), tr.from, tr.url)
			tr.from.CloseIdleConnections()
		}, nil},
		"a clone of such a one": {memnet.HTTP2, func(tr *trial) { tr.noteOffers(); tr.from = tr.from.Clone() }, nil},
	})
}

func TestRegisteredProtocolsAreUsed(t *testing.T) {
	register := func(p memnet.Protocol, scheme string, handler stub.Func) setting {
		return setting{p, func(tr *trial) {
			tr.from.RegisterProtocol(scheme, stub.Func(func(r *http.Request) (*http.Response, error) {
				tr.note("handling", r.URL)
				return handler(r)
			}))
		}, func(tr *trial) {
			tr.do(stub.Request(tr.t.Context(), http.MethodGet, scheme+"://api"+memnet.Domain, ""))
		}}
	}
	compare(t, map[string]setting{
		"another scheme":    register(memnet.HTTP2, "s3", stub.Reply(200, "own")),
		"http":              register(memnet.HTTP1, "http", stub.Reply(200, "own")),
		"https":             register(memnet.HTTPS1, "https", stub.Reply(200, "own")),
		"http, passed back": register(memnet.HTTP1, "http", stub.Fail(http.ErrSkipAltProtocol)),
	})
}

func TestHooksMayFailAsWithNetHTTP(t *testing.T) {
	with := func(set func(*http.Transport)) setting {
		return setting{memnet.HTTP2, func(tr *trial) { set(tr.from) }, func(tr *trial) { tr.postOnce("/", "order") }}
	}
	refusal := errors.New("not there")
	returning := func(conn net.Conn, err error) dialFunc {
		return func(context.Context, string, string) (net.Conn, error) { return conn, err }
	}
	compare(t, map[string]setting{
		"Proxy":                              with(func(t *http.Transport) { t.Proxy = func(*http.Request) (*url.URL, error) { return nil, refusal } }),
		"DialContext":                        with(func(t *http.Transport) { t.DialContext = returning(nil, refusal) }),
		"a dial that returns nothing at all": with(func(t *http.Transport) { t.DialContext = returning(nil, nil) }),
		// This is what "return tls.Dial(...)" gives.
		"a dial that returns a nil pointer": with(func(t *http.Transport) { t.DialTLSContext = returning((*tls.Conn)(nil), refusal) }),
	})
}

// noteOffers notes the protocols that the client offers in each handshake.
func (tr *trial) noteOffers() {
	tr.TLS.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		tr.note("offered", hello.SupportedProtos)
		return nil, nil
	}
}

type keyLog struct{ *trial }

func (l keyLog) Write(p []byte) (int, error) {
	l.note("logged a key")
	return len(p), nil
}

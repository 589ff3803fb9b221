package dropin_test

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// mixedHost starts a server that speaks HTTP/1 beside newer, which speaks HTTP/2.
// The client that it returns reaches the first until move is called, and then newer.
type mixedHost func(t *testing.T, newer *server) (rt http.RoundTripper, move func())

// replicasThatDiffer is one name with TLS, whose connections do not all agree on HTTP/2.
func replicasThatDiffer(t *testing.T, newer *server) (http.RoundTripper, func()) {
	older := serve(t, http2, reply(200, "", "Connection", "close"))
	dial, config := older.dial, older.plain.TLSClientConfig.Clone()
	config.ServerName, config.NextProtos = "example.com", nil
	newer.plain.DialTLSContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		return tls.Client(conn, config.Clone()), err
	}
	return resilienthttp.New(newer.plain), func() { dial, config.NextProtos = newer.dial, []string{"h2"} }
}

// endpointsThatDiffer is an https endpoint with an http backup. One transport
// that is set up for h2c speaks HTTP/1 to the first, and HTTP/2 to the second.
func endpointsThatDiffer(t *testing.T, newer *server) (http.RoundTripper, func()) {
	older := serve(t, http2, reply(200, "", "Connection", "close"))
	newer.plain.TLSClientConfig = &tls.Config{RootCAs: older.plain.TLSClientConfig.RootCAs}
	newer.plain.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		return map[bool]*server{true: older, false: newer}["https://"+addr == older.url].dial(ctx, network, addr)
	}
	return resilienthttp.New(newer.plain, resilienthttp.WithHost(newer.url, func(p *policy) {
		p.Balance.Endpoints, p.Balance.Backup = []string{older.url}, []string{newer.url}
	})), func() { _ = older.Close() }
}

// wrapperThatChooses picks a transport for each request, as a proxy does for REST and gRPC on one port.
func wrapperThatChooses(t *testing.T, newer *server) (http.RoundTripper, func()) {
	next := serve(t, http1, reply(200, "")).plain
	return resilienthttp.New(stub.Func(func(req *http.Request) (*http.Response, error) { return next.RoundTrip(req) })),
		func() { next = newer.plain }
}

func TestResetWriteIsDeliveredOnceToAHostThatAlsoSpeaksHTTP1(t *testing.T) {
	for name, row := range map[string]struct {
		newer protocol
		start mixedHost
	}{
		"replicas that differ":   {http2, replicasThatDiffer},
		"endpoints that differ":  {h2c, endpointsThatDiffer},
		"a wrapper that chooses": {h2c, wrapperThatChooses},
	} {
		for when, moves := range map[string][]move{
			"at once": {protocolError}, "after an interim hint": {hintThenError}, "on a used connection": {answerOK, protocolError},
		} {
			for _, content := range []string{"pay", ""} {
				bubble(t, name+" "+when+" "+content, func(t *testing.T) {
					s := serveMoves(t, row.newer, moves...)
					rt, move := row.start(t, s)
					first := call(t, rt, http.MethodPost, s.url, content)
					require.NoError(t, first.Err)
					require.Equal(t, 1, first.Resp.ProtoMajor)
					if move(); moves[0] == answerOK {
						get(t, s.plain, s.url)
					}
					assert.Error(t, call(t, rt, http.MethodPost, s.url, content).Err)
					assert.Equal(t, len(moves), s.count())
				})
			}
		}
	}
}

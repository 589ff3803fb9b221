package interop

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

type text = wrapperspb.StringValue

const (
	procedure = "/test.Service/Call"
	quiet     = 10 * time.Minute
)

var rpcProtocols = map[string]connect.ClientOption{
	"Connect": connect.WithClientOptions(), "gRPC": connect.WithGRPC(), "gRPC-Web": connect.WithGRPCWeb(),
}

func TestConnectStreamGoesBothWaysAndOutlivesEveryTimeout(t *testing.T) {
	handler := connect.NewBidiStreamHandler(procedure, func(_ context.Context, s *connect.BidiStream[text, text]) error {
		for {
			msg, err := s.Receive()
			if errors.Is(err, io.EOF) {
				return connect.NewError(connect.CodeAborted, errors.New("goodbye")) // travels in the trailers
			}
			if err != nil || s.Send(msg) != nil {
				return err
			}
		}
	})
	for name, protocol := range rpcProtocols {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := serveTLSInMemory(t, handler, true)
				client := &http.Client{Transport: newTransport(t, server, shortLimits)}
				stream := connect.NewClient[text, text](client, server.URL+procedure, protocol).CallBidiStream(t.Context())
				for _, pause := range []time.Duration{0, limit * 3 / 2} {
					time.Sleep(pause)
					require.NoError(t, stream.Send(wrapperspb.String(pause.String())))
					echo, err := stream.Receive()
					require.NoError(t, err)
					assert.Equal(t, pause.String(), echo.GetValue())
				}
				require.NoError(t, stream.CloseRequest())
				_, err := stream.Receive()
				assert.EqualError(t, err, "aborted: goodbye")
				assert.NoError(t, stream.CloseResponse())
			})
		})
	}
}

// inMemory returns a listener that works in virtual time, and a plain HTTP/2 transport that dials it.
func inMemory(t *testing.T) (net.Listener, *http.Transport) {
	l := bufconn.Listen(1 << 20)
	plain := &http.Transport{
		Protocols:   new(http.Protocols),
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return l.DialContext(ctx) },
	}
	plain.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(func() { time.Sleep(time.Minute) }) // for the connections to wind down
	return l, plain
}

// A connect-go server sends its headers with its first message, and no sooner.
func TestConnectStreamMayBeQuietForTenMinutesBeforeAndAfterItsFirstMessage(t *testing.T) {
	handler := connect.NewServerStreamHandler(procedure, func(ctx context.Context, req *connect.Request[text], s *connect.ServerStream[text]) error {
		for range 2 {
			if !stub.Sleep(ctx, quiet) || s.Send(req.Msg) != nil {
				break
			}
		}
		return ctx.Err()
	})
	synctest.Test(t, func(t *testing.T) {
		l, plain := inMemory(t)
		server := &http.Server{Handler: handler, Protocols: plain.Protocols}
		go server.Serve(l)   //nolint:errcheck // it ends with Close
		defer server.Close() //nolint:errcheck // the listener is in memory

		client := &http.Client{Transport: resilienthttp.New(transport.NewBase(plain, 1))}
		stream, err := connect.NewClient[text, text](client, "http://rpc.test"+procedure).
			CallServerStream(t.Context(), connect.NewRequest(wrapperspb.String("news")))
		require.NoError(t, err)
		defer stream.Close() //nolint:errcheck // Receive has told what there is to tell
		for range 2 {
			require.True(t, stream.Receive(), stream.Err())
		}
	})
}

func TestGRPCServerDoesNotHangUpOnAQuietStream(t *testing.T) {
	assert.NoError(t, watchQuietly(t, func(plain *http.Transport) http.RoundTripper {
		return resilienthttp.New(transport.NewBase(plain, 1))
	}))
	assert.ErrorContains(t, watchQuietly(t, func(plain *http.Transport) http.RoundTripper {
		plain.HTTP2 = &http.HTTP2Config{SendPingTimeout: 4 * time.Second}
		return plain
	}), "too_many_pings", "it does hang up on a client that pings")
}

// watchQuietly waits on a grpc-go server for a message that takes ten minutes to come.
func watchQuietly(t *testing.T, through func(plain *http.Transport) http.RoundTripper) (err error) {
	synctest.Test(t, func(t *testing.T) {
		l, plain := inMemory(t)
		server, status := grpc.NewServer(), health.NewServer()
		grpc_health_v1.RegisterHealthServer(server, status)
		go server.Serve(l) //nolint:errcheck // it ends with Stop
		defer server.Stop()

		client := connect.NewClient[grpc_health_v1.HealthCheckRequest, grpc_health_v1.HealthCheckResponse](
			&http.Client{Transport: through(plain)}, "http://rpc.test"+grpc_health_v1.Health_Watch_FullMethodName, connect.WithGRPC())
		stream, callErr := client.CallServerStream(t.Context(), connect.NewRequest(new(grpc_health_v1.HealthCheckRequest)))
		require.NoError(t, callErr)
		defer stream.Close() //nolint:errcheck // Receive has told what there is to tell
		require.True(t, stream.Receive(), stream.Err())

		time.AfterFunc(quiet, status.Shutdown)
		if stream.Receive() {
			assert.Equal(t, grpc_health_v1.HealthCheckResponse_NOT_SERVING, stream.Msg().GetStatus())
		} else {
			err = stream.Err()
			assert.Error(t, err)
		}
	})
	return err
}

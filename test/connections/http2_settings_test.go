//nolint:staticcheck // x/net's ConfigureTransports is deprecated, but users still call it
package connections_test

import (
	"bytes"
	"context"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/resilienthttp/resilienthttp/internal/testkit/memnet"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestEveryFieldOfHTTP2ConfigKeepsItsEffect(t *testing.T) {
	with := func(config http.HTTP2Config, use func(*trial)) setting {
		return setting{memnet.HTTP2, func(tr *trial) { tr.from.HTTP2 = new(config) }, use}
	}
	settings := map[string]setting{
		"StrictMaxConcurrentRequests":   with(http.HTTP2Config{StrictMaxConcurrentRequests: true}, overfill),
		"MaxDecoderHeaderTableSize":     with(http.HTTP2Config{MaxDecoderHeaderTableSize: 100}, noteFrames),
		"MaxEncoderHeaderTableSize":     with(http.HTTP2Config{MaxEncoderHeaderTableSize: 1}, noteFrames),
		"MaxReadFrameSize":              with(http.HTTP2Config{MaxReadFrameSize: 1 << 15}, noteFrames),
		"MaxReceiveBufferPerConnection": with(http.HTTP2Config{MaxReceiveBufferPerConnection: 1 << 17}, noteFrames),
		"MaxReceiveBufferPerStream":     with(http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 17}, noteFrames),
		"SendPingTimeout":               with(http.HTTP2Config{SendPingTimeout: 3 * time.Second}, noteFrames),
		"PingTimeout":                   with(http.HTTP2Config{SendPingTimeout: time.Second, PingTimeout: time.Second}, fallSilent),
		"WriteByteTimeout": {memnet.H2C, func(tr *trial) {
			tr.spy()
			tr.from.HTTP2 = &http.HTTP2Config{WriteByteTimeout: 7 * time.Second}
		}, nil},
	}
	// A client makes no use of these.
	assertEveryField[http.HTTP2Config](t, settings, "MaxConcurrentStreams", "PermitProhibitedCipherSuites", "CountError")
	compare(t, settings)
}

func TestSettingsMadeThroughXNetKeepTheirEffect(t *testing.T) {
	with := func(edit func(*trial, *http2.Transport), use func(*trial)) setting {
		return setting{memnet.HTTP2, func(tr *trial) {
			t2, err := http2.ConfigureTransports(tr.from)
			require.NoError(tr.t, err)
			edit(tr, t2)
		}, use}
	}
	compare(t, map[string]setting{
		"ReadIdleTimeout": with(func(_ *trial, t2 *http2.Transport) { t2.ReadIdleTimeout = 3 * time.Second }, noteFrames),
		"PingTimeout": with(func(_ *trial, t2 *http2.Transport) {
			t2.ReadIdleTimeout, t2.PingTimeout = time.Second, time.Second
		}, fallSilent),
		"pings that are also set in HTTP2": with(func(tr *trial, t2 *http2.Transport) {
			t2.ReadIdleTimeout, tr.from.HTTP2 = 3*time.Second, &http.HTTP2Config{SendPingTimeout: 4 * time.Second}
		}, noteFrames),
		"StrictMaxConcurrentStreams": with(func(_ *trial, t2 *http2.Transport) { t2.StrictMaxConcurrentStreams = true }, overfill),
		"MaxReadFrameSize":           with(func(_ *trial, t2 *http2.Transport) { t2.MaxReadFrameSize = 1 << 15 }, noteFrames),
		"MaxDecoderHeaderTableSize":  with(func(_ *trial, t2 *http2.Transport) { t2.MaxDecoderHeaderTableSize = 100 }, noteFrames),
		"MaxEncoderHeaderTableSize":  with(func(_ *trial, t2 *http2.Transport) { t2.MaxEncoderHeaderTableSize = 1 }, noteFrames),
		"MaxHeaderListSize":          with(func(_ *trial, t2 *http2.Transport) { t2.MaxHeaderListSize = 5000 }, noteFrames),
		"DisableCompression":         with(func(_ *trial, t2 *http2.Transport) { t2.DisableCompression = true }, noteFrames),
		"IdleConnTimeout":            with(func(_ *trial, t2 *http2.Transport) { t2.IdleConnTimeout = 2 * time.Second }, fallSilent),
		"WriteByteTimeout": with(func(tr *trial, t2 *http2.Transport) {
			t2.WriteByteTimeout = 7 * time.Second
			tr.from.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := tr.Dial(ctx, network, addr)
				spied := &spiedConn{Conn: conn, tr: tr}
				spied.wrote.Do(func() {}) // the size of a TLS hello is not of interest
				return spied, err
			}
		}, nil),
	})
}

// noteFrames makes two calls, lets the connection lie for 10 s, and notes the frames that the client has sent.
func noteFrames(tr *trial) {
	for range 2 {
		tr.get("/")
		time.Sleep(5 * time.Second)
	}
	framer := http2.NewFramer(nil, bytes.NewReader(bytes.TrimPrefix(tr.wire(), []byte(http2.ClientPreface))))
	framer.ReadMetaHeaders = hpack.NewDecoder(4<<10, nil)
	for frame, err := framer.ReadFrame(); err == nil; frame, err = framer.ReadFrame() {
		tr.note(frame.Header().Type)
		switch frame := frame.(type) {
		case *http2.MetaHeadersFrame:
			tr.note(len(frame.Fields), "fields, compressed:", frame.Length < 20) // the exact length depends on the order of a map
		case *http2.SettingsFrame:
			for i := range frame.NumSettings() {
				tr.note(frame.Setting(i))
			}
		case *http2.WindowUpdateFrame:
			tr.note("window", frame.Increment)
		}
	}
}

// fallSilent notes whether a connection that has died is closed within 5 s.
func fallSilent(tr *trial) {
	tr.get("/")
	tr.Silence()
	time.Sleep(5 * time.Second)
	tr.note("open:", open(tr.Net))
}

// overfill notes whether a second connection is made for one more request than the server takes on the first.
func overfill(tr *trial) {
	tr.get("/")
	time.Sleep(time.Second)
	stub.Paced(memnet.MostStreams+1, time.Millisecond, func(int) stub.Result {
		return stub.Get(tr.t.Context(), tr.rt, tr.url+"/slow")
	})
	tr.note("open:", open(tr.Net))
}

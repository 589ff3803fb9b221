package nethttp

import (
	"context"
	"crypto/tls"
	"maps"
	"net"
	"net/http"
	"reflect"
	"runtime"
	"slices"
)

// Template makes transports that behave like a given one, each with connections of its own.
//
// Transport.Clone does not do that. It drops the settings made through x/net's
// ConfigureTransports, and may leave HTTP/2 off, or tied to the original's connections.
type Template struct {
	// Settings may be edited before the first call of New. Its DialContext is never nil.
	Settings *http.Transport
	http2    bool
	offered  []string // the protocols that the original offers in a TLS handshake
}

// NewTemplate returns a Template of from. It returns nil if from does something
// that no copy could, such as passing https requests to a handler of the user's.
func NewTemplate(from *http.Transport) *Template {
	t := &Template{Settings: from.Clone()} // which completes from's own set-up
	//nolint:staticcheck // Dial and DialTLS are deprecated, but net/http still obeys them
	t.Settings.DialContext, t.Settings.DialTLSContext = either(from.DialContext, from.Dial), either(from.DialTLSContext, from.DialTLS)
	if t.Settings.DialContext == nil {
		t.Settings.DialContext = new(net.Dialer).DialContext
	}
	t.http2 = from.TLSNextProto["h2"] != nil
	if from.TLSClientConfig != nil {
		t.offered = from.TLSClientConfig.NextProtos
	}
	handlers := handlersOf(from)
	https, hasHTTPS := handlers["https"]
	switch {
	case runtime.GOOS == "js": // where a transport with a dial function does not use Fetch
	case handlers["http"].IsValid(), handlers["http/3"].IsValid():
	case slices.ContainsFunc(slices.Collect(maps.Keys(from.TLSNextProto)), isOtherProtocol):
	case hasHTTPS && !isOwn(https.Type()), t.http2 && !hasHTTPS:
	case !t.adopt(https), !t.adopt(handlers["http/2"]): // where x/net is found on Go 1.26, and later
	default:
		return t
	}
	return nil
}

// either returns the dial function that net/http would use, if there is one.
func either(dial DialFunc, old func(network, addr string) (net.Conn, error)) DialFunc {
	if dial != nil || old == nil {
		return dial
	}
	return func(_ context.Context, network, addr string) (net.Conn, error) { return old(network, addr) }
}

func isOtherProtocol(name string) bool { return name != "h2" && name != "unencrypted_http2" }

// New returns a new transport.
func (t *Template) New() *http.Transport {
	c := t.Settings.Clone()
	if !t.http2 {
		return c
	}
	clear(c.TLSNextProto)
	if c.TLSClientConfig == nil {
		c.TLSClientConfig = new(tls.Config)
	}
	c.TLSClientConfig.NextProtos = nil // setting up HTTP/2 edits this slice, which clones share
	setUpHTTP2(c)
	c.TLSClientConfig.NextProtos = t.offered
	return c
}

// handlersOf returns what has been given to t.RegisterProtocol, by scheme. No method tells that.
func handlersOf(t *http.Transport) map[string]reflect.Value {
	handlers := map[string]reflect.Value{}
	if atomicValue := reflect.ValueOf(t).Elem().FieldByName("altProto"); atomicValue.IsValid() && !atomicValue.IsZero() {
		for scheme, handler := range atomicValue.Field(0).Elem().Seq2() {
			handlers[scheme.String()] = handler.Elem()
		}
	}
	return handlers
}

// http2Names gives the field of http.HTTP2Config for each field of x/net's Transport that has one.
var http2Names = map[string]string{
	"ReadIdleTimeout": "SendPingTimeout", "PingTimeout": "PingTimeout", "WriteByteTimeout": "WriteByteTimeout",
	"MaxReadFrameSize": "MaxReadFrameSize", "StrictMaxConcurrentStreams": "StrictMaxConcurrentRequests",
	"MaxDecoderHeaderTableSize": "MaxDecoderHeaderTableSize", "MaxEncoderHeaderTableSize": "MaxEncoderHeaderTableSize",
}

// adopt takes over the settings of x/net's Transport, if handler wraps one. It reports false if some cannot be taken over.
func (t *Template) adopt(handler reflect.Value) bool {
	if !handler.IsValid() || packageOf(handler.Type()) != xnet {
		return true
	}
	if t.Settings.HTTP2 == nil {
		t.Settings.HTTP2 = new(http.HTTP2Config)
	}
	for field, value := range handler.Field(0).Elem().Fields() {
		own := reflect.ValueOf(t.Settings.HTTP2).Elem().FieldByName(http2Names[field.Name])
		switch {
		case !field.IsExported(), value.IsZero():
		case field.Name == "ConnPool" && isOwn(value.Elem().Type()):
		case !own.IsValid():
			return false
		case !own.IsZero(): // net/http's own setting wins
		case value.CanInt():
			own.SetInt(value.Int())
		case value.CanUint():
			own.SetInt(int64(value.Uint()))
		default:
			own.SetBool(value.Bool())
		}
	}
	return true
}

package otel

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	outcomeKey  attribute.Key = "resilienthttp.outcome"
	attemptsKey attribute.Key = "resilienthttp.attempts"
	reasonKey   attribute.Key = "resilienthttp.reason"
	ruleKey     attribute.Key = "resilienthttp.rule"
	endpointKey attribute.Key = "resilienthttp.endpoint"
	durationKey attribute.Key = "resilienthttp.duration" // in seconds
	messageKey  attribute.Key = "resilienthttp.message"
	stateKey    attribute.Key = "resilienthttp.state"
)

// otherMethod is the Event.Method of a request whose method is not standard.
const otherMethod = "OTHER"

func requestAttributes(e transport.Event, host string, port int) []attribute.KeyValue {
	method := semconv.HTTPRequestMethodKey.String(e.Method)
	if e.Method == otherMethod {
		method = semconv.HTTPRequestMethodOther
	}
	attrs := withServer(append(make([]attribute.KeyValue, 0, 6), method), host, port)
	if template := templateOf(e.Route); template != "" {
		attrs = append(attrs, semconv.URLTemplate(template))
	}
	return attrs
}

func withServer(attrs []attribute.KeyValue, host string, port int) []attribute.KeyValue {
	if host != "" {
		attrs = append(attrs, semconv.ServerAddress(strings.ToValidUTF8(host, "\uFFFD")))
	}
	if port != 0 {
		attrs = append(attrs, semconv.ServerPort(port))
	}
	return attrs
}

// withResult adds how a call or an attempt ended.
func withResult(attrs []attribute.KeyValue, e transport.Event) []attribute.KeyValue {
	if e.Kind == transport.KindCall {
		attrs = append(attrs, outcomeKey.String(string(e.Outcome)))
	}
	if e.Status != 0 {
		attrs = append(attrs, semconv.HTTPResponseStatusCode(e.Status))
	}
	if kind := errorType(e); kind != "" {
		attrs = append(attrs, semconv.ErrorTypeKey.String(kind))
	}
	return attrs
}

// errorType returns "" for a result that is no error. By the conventions a cancellation is none.
func errorType(e transport.Event) string {
	switch {
	case e.Status >= http.StatusBadRequest:
		return strconv.Itoa(e.Status)
	case e.Status != 0, e.Outcome == transport.OutcomeCanceled, e.Reason == transport.ReasonCanceled, e.Reason == transport.ReasonSuperseded:
		return ""
	}
	return cmp.Or(string(e.Outcome), string(e.Reason))
}

func eventAttributes(e transport.Event) []attribute.KeyValue {
	attrs := []attribute.KeyValue{messageKey.String(e.String())}
	for _, attr := range []attribute.KeyValue{
		reasonKey.String(string(e.Reason)), ruleKey.String(string(e.Rule.Name)), endpointKey.String(e.Endpoint), stateKey.String(string(e.To)),
	} {
		if attr.Value.AsString() != "" {
			attrs = append(attrs, attr)
		}
	}
	if e.Duration > 0 {
		attrs = append(attrs, durationKey.Float64(e.Duration.Seconds()))
	}
	return attrs
}

// templateOf returns the path of a route's pattern.
func templateOf(route string) string {
	if i := strings.IndexByte(route, '/'); i >= 0 {
		return route[i:]
	}
	return ""
}

func addressOf(req *http.Request) (host string, port int) {
	addr, _ := hostname.Of(req.URL)
	return addr.Name, int(addr.Port)
}

package otel

import (
	"cmp"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/resilienthttp/resilienthttp/internal/telemetry"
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
	hashKey     attribute.Key = "resilienthttp.policy.hash"
)

// otherMethod is the Event.Method of a request whose method is not standard.
const otherMethod = "OTHER"

// serverAttributes names a host as an event does, with its port unless that is 80 or 443.
// A port other than 0 is used in place of that one.
func serverAttributes(host string, port int) []attribute.KeyValue {
	attrs := make([]attribute.KeyValue, 0, 6)
	u := url.URL{Host: host}
	if host != "" {
		attrs = append(attrs, semconv.ServerAddress(telemetry.Text(u.Hostname())))
	}
	if port == 0 {
		port, _ = strconv.Atoi(u.Port())
	}
	if port != 0 {
		attrs = append(attrs, semconv.ServerPort(port))
	}
	return attrs
}

func requestAttributes(e transport.Event, port int) []attribute.KeyValue {
	method := semconv.HTTPRequestMethodKey.String(e.Method)
	if e.Method == otherMethod {
		method = semconv.HTTPRequestMethodOther
	}
	attrs := append(serverAttributes(e.Host, port), method)
	if template := templateOf(e.Route); template != "" {
		attrs = append(attrs, semconv.URLTemplate(template))
	}
	return attrs
}

// metricAttributes returns the attributes for a measurement of e. Only calls and attempts have the port of their request.
func metricAttributes(e transport.Event, port int) []attribute.KeyValue {
	switch e.Kind {
	case transport.KindCall, transport.KindAttempt:
		return withResult(requestAttributes(e, port), e)
	case transport.KindBreaker:
		return append(serverAttributes(e.Host, 0), stateKey.String(string(e.To)))
	}
	return append(serverAttributes(e.Host, 0), reasonKey.String(string(e.Reason)))
}

// seriesAttributes returns the attributes for the labels of s.
func seriesAttributes(s telemetry.Series) metric.MeasurementOption {
	var attrs []attribute.KeyValue
	for i, label := range telemetry.Figures[s.Name].Labels {
		switch value := s.Labels[i]; label {
		case "host":
			attrs = append(attrs, serverAttributes(value, 0)...)
		case "endpoint":
			attrs = append(attrs, endpointKey.String(value))
		case "hash":
			attrs = append(attrs, hashKey.String(value))
		}
	}
	return metric.WithAttributes(attrs...)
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

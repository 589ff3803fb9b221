package otel

import (
	"context"
	"net/http"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/transport"
)

// span is that of a call or an attempt. Their context holds it with the Observer as its key,
// so the Observer finds its own span even if another tracer has since started one.
type span struct {
	trace trace.Span
	port  int
}

type resendsKey struct{}

// BeginCall implements [transport.CallObserver]. The span is internal, since the
// conventions keep client spans for what is sent.
func (o *Observer) BeginCall(req *http.Request, e transport.Event) *http.Request {
	return o.start(req, e, "resilienthttp "+spanName(e), trace.SpanKindInternal)
}

// BeginAttempt implements [transport.CallObserver].
func (o *Observer) BeginAttempt(req *http.Request, e transport.Event) *http.Request {
	if o.noAttempts {
		return req.WithContext(context.WithValue(req.Context(), resendsKey{}, e.Attempt-1))
	}
	var attrs []attribute.KeyValue
	if e.Attempt > 1 {
		attrs = append(attrs, semconv.HTTPRequestResendCount(e.Attempt-1))
	}
	if e.Endpoint != "" {
		attrs = append(attrs, endpointKey.String(e.Endpoint))
	}
	req = o.start(req, e, spanName(e), trace.SpanKindClient, attrs...)
	if req.Header != nil { // net/http reports a nil Header itself
		req.Header = req.Header.Clone()
		o.propagator.Inject(baggage.ContextWithoutBaggage(req.Context()), propagation.HeaderCarrier(req.Header))
	}
	return req
}

// start returns a copy of req whose context holds a new span.
func (o *Observer) start(req *http.Request, e transport.Event, name string, kind trace.SpanKind, more ...attribute.KeyValue) *http.Request {
	addr, _ := hostname.Of(req.URL)
	attrs := append(requestAttributes(e, int(addr.Port)), more...)
	ctx, started := o.tracer.Start(req.Context(), name, trace.WithSpanKind(kind), trace.WithAttributes(attrs...))
	return req.WithContext(context.WithValue(ctx, o, span{started, int(addr.Port)}))
}

// MarkResends returns a transport that sets http.request.resend_count on the span of each
// request that it is given. With [Config.NoAttempts], put it under the one that makes those spans.
func MarkResends(next http.RoundTripper) http.RoundTripper { return resendMarker{next} }

type resendMarker struct{ next http.RoundTripper }

func (m resendMarker) RoundTrip(req *http.Request) (*http.Response, error) {
	if n, _ := req.Context().Value(resendsKey{}).(int); n > 0 {
		trace.SpanFromContext(req.Context()).SetAttributes(semconv.HTTPRequestResendCount(n))
	}
	return m.next.RoundTrip(req)
}

// add ends s if e is the end of its call or attempt, and otherwise makes e an event of s.
func (s span) add(e transport.Event) {
	switch {
	case e.Kind == transport.KindCall, e.Kind == transport.KindAttempt:
		end(s.trace, e)
	case e.Kind != transport.KindPaced && s.trace.IsRecording(): // a KindWait repeats each KindPaced
		s.trace.AddEvent(prefix+string(e.Kind), trace.WithAttributes(eventAttributes(e)...))
	}
}

// bodyFailed gives a broken body a span of its own, under that of its call, which has ended at the headers.
func (o *Observer) bodyFailed(ctx context.Context, call span, e transport.Event) {
	attrs := trace.WithAttributes(requestAttributes(e, call.port)...)
	_, failure := o.tracer.Start(trace.ContextWithSpan(ctx, call.trace), "resilienthttp body failure", attrs)
	end(failure, e)
}

func end(span trace.Span, e transport.Event) {
	defer span.End()
	if !span.IsRecording() {
		return
	}
	if e.Outcome == transport.OutcomeStale || e.Outcome == transport.OutcomeFallback {
		span.AddEvent(prefix+"fallback", trace.WithAttributes(outcomeKey.String(string(e.Outcome))))
	}
	attrs := withResult(make([]attribute.KeyValue, 0, 3), e)
	if e.Kind == transport.KindCall {
		attrs = append(attrs, attemptsKey.Int(e.Attempt))
	}
	if e.Rule.Name != "" {
		attrs = append(attrs, ruleKey.String(string(e.Rule.Name)))
	}
	span.SetAttributes(attrs...)
	if errorType(e) != "" {
		span.SetStatus(codes.Error, e.Rule.String())
	}
}

// spanName is the method, and the path of the route's pattern if there is one.
func spanName(e transport.Event) string {
	name := e.Method
	if name == otherMethod {
		name = "HTTP"
	}
	if template := templateOf(e.Route); template != "" {
		name += " " + template
	}
	return name
}

package breaker

import (
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// A circuit decides which calls pass. It is [automatic], [classic] or [forced].
// The methods of a circuit and of its tickets run under the state's lock.
type circuit interface {
	// admit lets c pass, or returns a denial. The ticket is nil if the outcome of c counts for nothing.
	// Again says that c has been denied before. WaitsUntil is the end of its MaxWait or patience, or zero.
	admit(c stack.Call, again bool, waitsUntil mono.Time) (ticket, *denial)
	// status returns the state, and when the next probe is due. A closed circuit's probe is never due.
	status() (transport.BreakerState, mono.Time)
	// rule returns why the circuit is not closed, or else why it last closed.
	rule() transport.Rule
}

// A ticket takes a call's outcome back to the circuit that admitted the call. If a
// reload or an operator has replaced that circuit since, the ticket changes nothing.
type ticket interface{ record(o outcome) }

// denial says that a call may not pass now. The call may wait, and ask again.
type denial struct {
	nextProbe mono.Time  // when the call could go as a probe
	probing   bool       // a probe in flight, or an operator, may close the breaker before then
	line      stack.Line // where the call waits, if it has MaxWait or patience

	// These are zero unless the circuit is automatic; see [outage.delays].
	waitUntil mono.Time // until then, the call waits even with no MaxWait or patience
	notBefore mono.Time // the earliest that the caller should get the refusal
}

// outcome is what a call says of its host, and when.
type outcome struct {
	verdict     stack.Verdict
	start       mono.Time // of the call
	sent, ended mono.Time // of its last attempt
}

// forced is the circuit of a breaker that an operator has forced open or closed. It counts nothing.
type forced struct {
	state transport.BreakerState
	lines lines
}

func (f *forced) admit(c stack.Call, _ bool, _ mono.Time) (ticket, *denial) {
	if f.state == transport.BreakerClosed {
		return nil, nil
	}
	return nil, &denial{nextProbe: mono.Never, probing: true, line: f.lines.of(&c)}
}

func (f *forced) status() (transport.BreakerState, mono.Time) { return f.state, mono.Never }

func (*forced) rule() transport.Rule { return transport.Rule{Name: transport.RuleOperator} }

package bodies

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// touchy opens the breaker at the first call that fails.
func touchy(p *policy) {
	p.Breaker.Failures, p.Breaker.Cooldown, p.Retry.MaxAttempts = 1, time.Minute, 1
}

// failure is a call that ends in an error.
type failure struct {
	host    stub.Func
	request changes
	edit    func(*policy)
}

func (f failure) run(t *testing.T) *stub.Events {
	rt, events := client(f.host, touchy, f.edit)
	require.Error(t, stub.Do(rt, request(t, f.request...)).Err)
	return events
}

func closedChannel(_ *testing.T, r *http.Request) {
	closed := make(chan struct{})
	close(closed)
	r.Cancel = closed //nolint:staticcheck // deprecated, but net/http still obeys it
}

func wholeWithin(d time.Duration) func(*policy) { return func(p *policy) { p.Timeout.Body = d } }

func TestFailuresThatBlameTheHost(t *testing.T) {
	readsAByte := func(req *http.Request) (*http.Response, error) {
		_, _ = req.Body.Read(make([]byte, 1))
		return stub.Reset()(req)
	}
	closesTheUpload := duplex(func(req *http.Request) (*http.Response, error) {
		req.Body.Close()
		synctest.Wait()
		return stub.Reset()(req)
	})
	for name, f := range map[string]failure{
		"a poll that outlasts the wait it asked for": {stub.Hang(), changes{query("wait=5s"), within(7 * time.Second)}, nil},
		"an RPC that gets no answer":                 {stub.Hang(), changes{putting(text, len(text)), media("application/grpc"), within(time.Second)}, nil},
		"one call's limit, after a fair wait":        {stub.Hang(), changes{limited(resilienthttp.WithTotalTimeout, time.Second)}, nil},
		"the policy's limit, however short":          {stub.Hang(), nil, func(p *policy) { p.Timeout.Attempt = time.Millisecond }},
		"a reset of a GET with an empty method":      {stub.Reset(), changes{method("")}, nil},
		"a reset in the middle of an upload":         {readsAByte, changes{putting(large, len(large))}, nil},
		"a reset while the upload is silent":         {duplex(stub.Reset()), changes{silentPipe}, nil},
		"a reset that closes the upload":             {closesTheUpload, changes{silentPipe}, nil},

		"a cut body of unknown length":             {cutAt(5, edited(plain, unsized)), nil, nil},
		"a cut watch of known length":              {cutAt(5, plain), changes{query("watch=true")}, nil},
		"a cut body while the upload is silent":    {duplex(cutAt(5, plain)), changes{silentPipe}, nil},
		"a body that never starts":                 {stallAt(0, plain), changes{within(time.Second)}, nil},
		"a body that keeps its reader to its end":  {stallAt(5, plain), nil, wholeWithin(time.Second)},
		"the policy's BodyIdle, however short":     {stallAt(5, plain), nil, func(p *policy) { p.Timeout.BodyIdle = 100 * time.Microsecond }},
		"one call's BodyIdle, after a fair wait":   {stallAt(5, plain), changes{limited(resilienthttp.WithBodyIdleTimeout, time.Second)}, nil},
		"a cut body, whatever the call's BodyIdle": {cutAt(5, plain), changes{limited(resilienthttp.WithBodyIdleTimeout, time.Second)}, nil},
	} {
		inBubble(t, name, func(t *testing.T) { assert.True(t, opened(f.run(t))) })
	}
}

func TestFailuresThatDoNotBlameTheHost(t *testing.T) {
	wakesLate := func(req *http.Request) (*http.Response, error) {
		time.Sleep(time.Minute)
		return nil, req.Context().Err()
	}
	slowUpload := sending(io.NopCloser(readerFunc(func([]byte) (int, error) {
		time.Sleep(time.Hour)
		return 0, io.EOF
	})))
	brokenUpload := sending(io.NopCloser(iotest.ErrReader(errors.New("bad disk"))))
	badPort := stub.Fail(&net.OpError{Op: "dial", Err: &net.AddrError{Err: "invalid port", Addr: "99999"}})
	events, line := stub.Reply(200, text, "Content-Type", "text/event-stream"), stub.Reply(200, "line\nline\n")
	for name, f := range map[string]failure{
		"a poll that ends within the wait it asked for": {stub.Hang(), changes{query("wait=5s"), within(5 * time.Second)}, nil},
		"a poll that names no wait":                     {stub.Hang(), changes{query("index=7"), within(time.Minute)}, nil},
		"a deadline that passed while we were stopped":  {wakesLate, changes{within(time.Second)}, nil},
		"a deadline while the upload is silent":         {duplex(stub.Hang()), changes{silentPipe, within(time.Second)}, nil},
		"our limit in a Read that returns later":        {stub.NewHost(stub.Hang()).RoundTrip, changes{slowUpload}, nil},
		"our limit while the upload is silent":          {duplex(stub.Hang()), changes{silentPipe}, nil},
		"Request.Cancel":                                {stub.Reset(), changes{closedChannel}, nil},
		"a port that cannot exist":                      {badPort, nil, nil},
		"a reset of an upload shorter than declared":    {stub.Reset(), changes{putting(text, 100)}, nil},
		"a reset of an upload longer than declared":     {stub.Reset(), changes{putting(text, 1)}, nil},

		"a body cut by Request.Cancel":               {cutAt(5, plain), changes{closedChannel}, nil},
		"a body cut because the upload broke":        {duplex(cutAt(5, plain)), changes{brokenUpload}, nil},
		"a deadline in a quiet stream":               {stallAt(5, events), changes{within(time.Second)}, nil},
		"a deadline in the body of a poll":           {stallAt(5, plain), changes{query("wait=5s"), within(time.Second)}, nil},
		"a deadline after a whole line":              {stallAt(5, line), changes{within(time.Second)}, nil},
		"a deadline in a body that awaits an upload": {duplex(stallAt(5, plain)), changes{silentPipe, within(time.Second)}, nil},
		"BodyIdle in a body that awaits an upload":   {duplex(stallAt(5, plain)), changes{silentPipe}, nil},
		"Body in a body that awaits an upload":       {duplex(stallAt(5, plain)), changes{silentPipe}, wholeWithin(time.Second)},
		"a stream that reaches Timeout.Body":         {stallAt(5, events), nil, wholeWithin(time.Second)},
		"one call's impatient BodyIdle":              {stallAt(5, plain), changes{limited(resilienthttp.WithBodyIdleTimeout, 20*time.Millisecond)}, nil},
	} {
		inBubble(t, name, func(t *testing.T) {
			events := f.run(t)
			assert.False(t, opened(events))
			assert.Empty(t, events.Of(transport.KindBodyFailure))
		})
	}
}

func TestAURLWithNoHostOpensNoLoneBreaker(t *testing.T) {
	rt := breaker.New(stub.Fail(errors.New("http: no Host in request URL")), func(c *breaker.Config) { c.Failures = 1 })
	for range 2 {
		assert.EqualError(t, stub.Get(t.Context(), rt, "http:///items").Err, "http: no Host in request URL")
	}
}

func TestAReaderWhoPausesPastTheBodyLimitBlamesNobody(t *testing.T) {
	for name, c := range map[string]struct {
		host stub.Func
		want error
	}{
		"with bytes to come": {stallAt(5, plain), context.DeadlineExceeded},
		"with only EOF left": {stub.Reply(200, text[:5]), io.EOF},
	} {
		inBubble(t, name, func(t *testing.T) {
			rt, events := client(c.host, touchy, wholeWithin(time.Second))
			resp, err := rt.RoundTrip(request(t))
			require.NoError(t, err)
			defer resp.Body.Close()
			_, err = io.ReadFull(resp.Body, make([]byte, 5))
			require.NoError(t, err)
			time.Sleep(time.Minute)
			_, err = resp.Body.Read(make([]byte, 1))
			assert.ErrorIs(t, err, c.want)
			assert.False(t, opened(events))
		})
	}
}

func TestACallThatSpentItsTimeInOurQueueBlamesNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(100*time.Millisecond, plain), stub.Hang())
		rt, events := client(host, touchy, func(p *policy) { p.Timeout.Total, p.Limiter.Rate, p.Limiter.Burst = 1150*time.Millisecond, 1, 1 })
		go stub.Get(t.Context(), rt, stub.URL+"/other")
		time.Sleep(200 * time.Millisecond)
		assert.ErrorIs(t, stub.Do(rt, request(t)).Err, context.DeadlineExceeded)
		assert.Equal(t, 2, host.Count())
		assert.False(t, opened(events))
	})
}

func TestTheReasonForAFailedBody(t *testing.T) {
	for name, c := range map[string]struct {
		failure
		want []transport.Reason
	}{
		"our limit":                 {failure{host: stallAt(5, plain)}, []transport.Reason{transport.ReasonTimeout}},
		"a deadline with a cause":   {failure{host: stallWithCause(5, plain), request: changes{within(time.Second)}}, []transport.Reason{transport.ReasonTimeout}},
		"a silent duplex stream":    {failure{duplex(drip(0, "Content-Type", "application/grpc")), changes{silentPipe}, func(p *policy) { p.Timeout.StreamIdle = time.Second }}, []transport.Reason{transport.ReasonTimeout}},
		"none if the status failed": {failure{host: cutAt(5, stub.Status(500))}, nil},
	} {
		inBubble(t, name, func(t *testing.T) { assert.Equal(t, c.want, c.run(t).Reasons(transport.KindBodyFailure)) })
	}
}

func TestHeadersProveSuccessAgainAfterEightBodiesHaveEndedWell(t *testing.T) {
	for name, c := range map[string]struct {
		host    stub.Func
		end     func(io.ReadCloser)
		trusted bool
	}{
		"read whole":    {plain, func(body io.ReadCloser) { _, _ = io.ReadAll(body) }, true},
		"closed unread": {plain, func(body io.ReadCloser) { body.Close() }, true},
		"cancelled":     {stallAt(5, plain), func(body io.ReadCloser) { _, _ = io.ReadAll(body) }, false},
	} {
		inBubble(t, name, func(t *testing.T) {
			host := stub.NewHost(cutAt(5, plain), c.host)
			rt, _ := client(host, touchy, func(p *policy) { p.Breaker.Failures = 3 })
			require.Error(t, stub.Do(rt, request(t)).Err)
			for range 8 {
				resp, err := rt.RoundTrip(request(t, canceledAfter(time.Second)))
				require.NoError(t, err)
				c.end(resp.Body)
			}
			host.Play(stub.Reset())
			for rt.Hosts()[0].Breaker == transport.BreakerClosed {
				stub.Do(rt, request(t))
			}

			time.Sleep(2 * time.Minute)
			host.Play(plain)
			for range 3 {
				if probe, err := rt.RoundTrip(request(t, within(time.Second))); err == nil {
					defer probe.Body.Close()
				}
			}
			assert.Equal(t, c.trusted, rt.Hosts()[0].Breaker == transport.BreakerClosed, "whether unread probes close the breaker")
		})
	}
}

package chaos_test

import (
	"context"
	"io"
	"math"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/chaos"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func inject(seed uint64, next http.RoundTripper, faults ...chaos.Fault) *chaos.Transport {
	return chaos.New(next, func(c *chaos.Config) { c.Seed, c.Faults = seed, faults })
}

type countedBody struct {
	io.Reader
	closes int
}

func (b *countedBody) Close() error {
	b.closes++
	return nil
}

func TestEachFaultDoesWhatItSays(t *testing.T) {
	const patience = time.Minute
	for name, tc := range map[string]struct {
		fault chaos.Fault
		want  stub.Result
		sent  int
	}{
		"a status answers for the host":    {chaos.Fault{Status: 503}, stub.Result{Status: 503}, 0},
		"an error is returned":             {chaos.Fault{Err: chaos.ErrReset}, stub.Result{Err: chaos.ErrReset}, 0},
		"latency delays a good answer":     {chaos.Fault{Latency: time.Second}, stub.Result{Status: 200, Content: "0123456789", Took: time.Second}, 1},
		"latency comes before a status":    {chaos.Fault{Latency: time.Second, Status: 504}, stub.Result{Status: 504, Took: time.Second}, 0},
		"latency ends with the context":    {chaos.Fault{Latency: time.Hour}, stub.Result{Err: context.DeadlineExceeded, Took: patience}, 0},
		"a hang ends with the context":     {chaos.Fault{Hang: true}, stub.Result{Err: context.DeadlineExceeded, Took: patience}, 0},
		"a longer body is cut":             {chaos.Fault{CutAfter: 4}, stub.Result{Status: 200, Content: "0123", Err: io.ErrUnexpectedEOF}, 1},
		"a body that fits is whole":        {chaos.Fault{CutAfter: 10}, stub.Result{Status: 200, Content: "0123456789"}, 1},
		"a host is matched as it is typed": {chaos.Fault{Host: "https://API.test./", Status: 503}, stub.Result{Status: 503}, 0},
		"another host is left alone":       {chaos.Fault{Host: "*.api.test", Status: 503}, stub.Result{Status: 200, Content: "0123456789"}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				host, upload := stub.NewHost(stub.Reply(200, "0123456789")), &countedBody{Reader: strings.NewReader("x")}
				req := stub.Request(ctx, http.MethodPut, stub.URL, "x")
				req.Body, tc.fault.Rate = upload, 1

				got := stub.Do(inject(0, host, tc.fault), req)

				got.Resp = nil
				assert.Equal(t, tc.want, got)
				assert.Equal(t, tc.sent, host.Count())
				assert.Equal(t, 1, upload.closes)
			})
		})
	}
}

func TestFaultsStrikeAtTheirRateAndRepeatFromASeed(t *testing.T) {
	fates := func(seed uint64, otherTraffic int) (statuses []int, count map[int]int) {
		rt := inject(seed, stub.Status(200),
			chaos.Fault{Host: "other.test", Rate: 0.5, Status: 500},
			chaos.Fault{Host: "api.test", Rate: 0.2, Status: 503},
			chaos.Fault{Host: "api.test", Rate: 0.5, Status: 429})
		count = map[int]int{}
		for range 2000 {
			for range otherTraffic {
				stub.Get(t.Context(), rt, "https://other.test/")
			}
			status := stub.Get(t.Context(), rt, stub.URL).Status
			statuses = append(statuses, status)
			count[status]++
		}
		return statuses, count
	}
	first, count := fates(1, 0)
	again, _ := fates(1, 1)
	other, _ := fates(2, 0)

	assert.InDelta(t, 400, count[503], 60)
	assert.InDelta(t, 800, count[429], 60, "half of the rest")
	assert.Equal(t, first, again)
	assert.NotEqual(t, first, other)
}

func TestSetReplacesTheFaultsUnlessOneIsBad(t *testing.T) {
	rt := chaos.New(stub.Status(200))

	require.NoError(t, rt.Set(chaos.Fault{Rate: 1, Status: 503}))
	require.Error(t, rt.Set(chaos.Fault{Status: 500}))
	assert.Equal(t, 503, stub.Get(t.Context(), rt, stub.URL).Status)

	require.NoError(t, rt.Set())
	assert.Equal(t, 200, stub.Get(t.Context(), rt, stub.URL).Status)
}

func TestErrResetIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := new(stub.Events)
		rt := resilienthttp.New(inject(0, stub.Status(200), chaos.Fault{Rate: 1, Err: chaos.ErrReset}), resilienthttp.WithObserver(events))

		assert.ErrorIs(t, stub.Get(t.Context(), rt, stub.URL).Err, chaos.ErrReset)
		assert.Len(t, events.Of("retry"), 2)
	})
}

func TestABadFaultFailsAtConstruction(t *testing.T) {
	for want, fault := range map[string]chaos.Fault{
		".Rate is 0, must be above 0 and at most 1": {Hang: true},
		".Rate is 20,":                          {Rate: 20, Hang: true},
		".Rate is NaN,":                         {Rate: math.NaN(), Hang: true},
		`.Host is "api.test/v1": it has a path`: {Rate: 1, Hang: true, Host: "api.test/v1"},
		".Status is 101,":                       {Rate: 1, Status: 101},
		".Latency is 50ns,":                     {Rate: 1, Latency: 50},
		".CutAfter is -1,":                      {Rate: 1, CutAfter: -1},
		" is ambiguous,":                        {Rate: 1, Hang: true, Status: 503},
		" is harmless,":                         {Rate: 1},
	} {
		assert.ErrorContains(t, chaos.Config{Faults: []chaos.Fault{fault}}.Validate(), "Faults[0]"+want)
		assert.Panics(t, func() { inject(0, stub.Status(200), fault) })
	}
}

func TestTheDecoratorLinksNoTestCode(t *testing.T) {
	deps, err := exec.Command("go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	assert.NotContains(t, strings.Fields(string(deps)), "testing")
}

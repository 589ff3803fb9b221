package dropin_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/metrics"
)

// scrape returns one line for each series of m.
func scrape(t *testing.T, m *metrics.Collector) (series []string) {
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(m))
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			series = append(series, fmt.Sprint(family.GetName(), metric.GetLabel()))
		}
	}
	return series
}

func TestSecretsAppearInNoErrorEventLogOrLabel(t *testing.T) {
	const secret = "hunter"
	const url = "https://hunter:hunter@api.test/hunter?hunter=hunter#hunter"
	quoting := &net.OpError{Op: "read " + url, Err: io.EOF} // another's error, which is passed on as it is
	leaky := []string{"Set-Cookie", secret, "Location", url, "Retry-After", secret}

	synctest.Test(t, func(t *testing.T) {
		var said strings.Builder
		events, m := new(stub.Events), metrics.New()
		logger := slog.New(slog.NewTextHandler(&said, &slog.HandlerOptions{Level: slog.LevelDebug}))
		for _, edit := range []func(*policy){
			nil, allOn,
			func(p *policy) { p.Limiter.Rate = 0.001 },
			func(p *policy) { p.Timeout.Attempt = time.Second },
			func(p *policy) { p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 1, 0 },
			func(p *policy) { p.Priority = degrade.Optional },
		} {
			for _, answer := range []stub.Func{
				stub.Reply(503, secret, leaky...), stub.Reply(200, secret, "Cache-Control", "no-store, "+secret),
				stub.Fail(quoting), stub.Hang(), stub.Stream(func(ctx context.Context, _ io.Writer) { <-ctx.Done() }),
			} {
				rt := tuned(stub.NewHost(answer), edit, resilienthttp.WithObserver(events), resilienthttp.WithObserver(m), resilienthttp.WithLogger(logger))
				rt.SetLevel(degrade.Degraded)
				for _, method := range []string{"GET", "POST", "HUNTER", "GET"} {
					for _, got := range stub.Together(4, func(int) stub.Result {
						req := stub.Request(t.Context(), method, url, "", "Authorization", secret, "Cookie", secret, "X-Hunter", secret)
						req.Host = secret
						return stub.Do(rt, req)
					}) {
						if got.Err != error(quoting) { //nolint:errorlint // one that wraps it would be ours
							fmt.Fprintf(&said, "%v %#v\n", got.Err, got.Err)
						}
					}
				}
				fmt.Fprintf(&said, "%+v\n", rt.Hosts())
			}
		}
		fmt.Fprintf(&said, "%+v\n%v", events.Of(""), scrape(t, m))

		for _, met := range []string{
			"circuit is open", "over the rate limit", "no slot is free", "shed at the level", "raise Timeout.Total",
			"raise Timeout.Attempt", "raise Timeout.BodyIdle", "breaker changed state", "resilienthttp: retried", "not_stored_total",
		} {
			assert.NotEqual(t, -1, strings.Index(said.String(), met), "nothing said %q", met)
		}
		for line := range strings.Lines(strings.ToLower(said.String())) {
			require.NotContains(t, line, secret)
		}
	})
}

func TestNumberOfSeriesIsFixed(t *testing.T) {
	short.Skip(t, "scrapes thousands of series")
	m := metrics.New()
	rt := resilienthttp.New(stub.Func(func(req *http.Request) (*http.Response, error) {
		return stub.Reply(600+len(req.URL.Path)%400, "")(req) // statuses that nobody has defined
	}), resilienthttp.WithObserver(m), resilienthttp.WithHost("*.test", nil))
	callRange := func(from, to int) []string {
		for i := from; i < to; i++ {
			url := fmt.Sprintf("https://h%d.test:%d/%d%s", i, 1+i, i, strings.Repeat("x", i%400))
			require.NoError(t, call(t, rt, fmt.Sprint("M", i), url, "").Err)
		}
		return scrape(t, m)
	}
	// The early calls use up the 100 host labels. The late ones bring new hosts, methods and statuses.
	early, late := callRange(0, 200), callRange(200, 1000)
	assert.LessOrEqual(t, len(late), len(early))
	assert.Less(t, len(late), 9000)
}

func TestOddHostNameStaysText(t *testing.T) {
	for _, name := range []string{"a\nlevel=ERROR msg=forged", `a"} 1`, "a\xff\xfe", "a\x1b[2J", "a%s%n"} {
		bubble(t, fmt.Sprintf("%q", name), func(t *testing.T) {
			var log strings.Builder
			m := metrics.New()
			rt := tuned(stub.Reset(), touchy, resilienthttp.WithObserver(m), resilienthttp.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
			req := stub.Request(within(t, time.Minute), http.MethodGet, stub.URL, "")
			req.URL.Host = name
			stub.Do(rt, req)

			refusal := stub.Do(rt, req).Err
			require.ErrorContains(t, refusal, "refused")
			assert.Regexp(t, `^[^[:cntrl:]]+$`, refusal.Error())
			assert.Regexp(t, `^[^[:cntrl:]]+\n$`, log.String())
			assert.NotEmpty(t, scrape(t, m))
		})
	}
}

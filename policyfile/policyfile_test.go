package policyfile_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/deadline"
	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/policyfile"
	"github.com/resilienthttp/resilienthttp/retry"
)

type policy = resilienthttp.Policy

// policies returns those of opts, less the one function that is always set.
func policies(opts ...resilienthttp.Option) map[string]policy {
	all := resilienthttp.New(stub.Status(204), opts...).Policies()
	for name, p := range all {
		p.Classify = nil
		all[name] = p
	}
	return all
}

func parse(t *testing.T, text string) resilienthttp.Option {
	t.Helper()
	file, err := policyfile.Parse([]byte(text))
	require.NoError(t, err)
	return file
}

// firstVersion is what testdata/v1.yaml means.
var firstVersion = resilienthttp.WithOptions(
	resilienthttp.WithDefault(func(p *policy) { p.Retry.MaxAttempts, p.Timeout.Connect = 2, time.Second }),
	resilienthttp.WithHost("pay.example.com", func(p *policy) {
		t, l, b, r := &p.Timeout, &p.Limiter, &p.Breaker, &p.Retry
		t.Total, t.Attempt, t.Connect, t.BodyIdle = 2*time.Second, 500*time.Millisecond, 3*time.Second, 90*time.Second
		l.Rate, l.Burst, l.Windows, l.FollowServer, l.MaxWait = 2.5, 10, []limiter.Window{{Count: 1000, Per: time.Hour}}, true, 0
		l.Fleet.LocalShare, l.Fleet.Strict = 0.5, true
		p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue, p.Bulkhead.Adaptive = 20, 10, true
		b.Failures, b.FailureRatio, b.Window, b.SlowCall = 5, 0.25, 20*time.Second, time.Second
		b.Cooldown, b.Probes, b.MaxWait, b.ObserveOnly = 30*time.Second, 3, 5*time.Second, true
		r.BaseDelay, r.MaxDelay, r.MaxRetryAfter, r.Idempotent = 10*time.Millisecond, time.Second, time.Minute, retry.PutAndDelete
		r.GenerateKeys, r.Hedge.Enabled, r.Hedge.Delay = true, true, 50*time.Millisecond
		p.Balance.Endpoints, p.Balance.Backup = []string{"https://10.0.0.1", "https://10.0.0.2"}, []string{"https://pay.eu.example.com"}
		p.Balance.Spread, p.Fallback.Disabled, p.Fallback.MaxStale = true, true, 5*time.Minute
		p.Resume.Disabled, p.Coalesce.Enabled = true, true
		p.Deadline.Enabled, p.Deadline.Header, p.Priority = true, deadline.HeaderGRPC, degrade.Critical
	}),
	resilienthttp.WithRoute("pay.example.com", "POST /export/{id}", func(p *policy) { p.Timeout.Total, p.Bulkhead.MaxConcurrent = time.Minute, 4 }),
	resilienthttp.WithRoute("pay.example.com", "GET /status", nil),
	resilienthttp.WithHost("*.example.com", func(p *policy) { p.Priority = degrade.Optional }),
	resilienthttp.WithHost("eu.example.com", func(p *policy) { p.Priority = degrade.Optional }),
)

func TestTheFirstVersionOfTheFormatIsReadHoweverItIsSaved(t *testing.T) {
	data, err := os.ReadFile("testdata/v1.yaml")
	require.NoError(t, err)
	text := string(data)
	camel := regexp.MustCompile(`_\w`).ReplaceAllStringFunc(text, func(s string) string { return strings.ToUpper(s[1:]) })
	for name, saved := range map[string]string{
		"as it is":            text,
		"maxAttempts":         camel,
		"MaxAttempts":         strings.NewReplacer("maxA", "MaxA", "hosts:", "Hosts:", "routes:", "Routes:", "retry:", "Retry:").Replace(camel),
		"max-attempts":        strings.ReplaceAll(text, "_", "-"),
		"BOM and CRLF":        "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n"),
		"YAML 1.2":            "%YAML 1.2\n---\n" + text,
		"keys for tools":      "$schema: ./schema.json\nversion: 1\nx-base: &base {any: thing}\n" + strings.Replace(text, "priority:", "x-owner: us\n    priority:", 1),
		"JSON's slashes":      strings.Replace(text, "https://pay.eu.example.com", `"https:\/\/pay.eu.example.com"`, 1),
		"document marks":      "---\n" + text + "---\n",
		"values as one types": strings.NewReplacer("true", "Yes", "1m30s", "1m 30S", "burst: 10", `burst: "010"`, "POST", "post").Replace(text),
	} {
		assert.Equal(t, policies(firstVersion), policies(parse(t, saved)), name)
	}
}

// The JSON of a policy has each field that is not code, so this covers any that is added.
func TestTheJSONOfAPolicyReadsBackAsThatPolicy(t *testing.T) {
	for name, p := range policies(firstVersion) {
		text, err := json.MarshalIndent(map[string]any{"default": p}, "", "\t")
		require.NoError(t, err)
		again, err := json.MarshalIndent(map[string]any{"default": policies(parse(t, string(text)))[""]}, "", "\t")
		require.NoError(t, err)
		assert.Equal(t, string(text), string(again), name)
	}
}

func TestAFileEditsWhatCodeHasSetAndADeletedKeyReverts(t *testing.T) {
	inCode := resilienthttp.WithHost("api.test", func(p *policy) {
		p.Retry.MaxAttempts, p.Partition = 7, func(*http.Request) string { return "" }
	})
	rt := resilienthttp.New(stub.Status(204), inCode, parse(t, "hosts: {api.test: {retry: {max_attempts: 2}}}"))
	assert.Equal(t, 2, rt.Policies()["api.test"].Retry.MaxAttempts)
	assert.NotNil(t, rt.Policies()["api.test"].Partition)
	require.NoError(t, rt.Reload(inCode, parse(t, "hosts:\n  api.test:\n    retry:\n")))
	assert.Equal(t, 7, rt.Policies()["api.test"].Retry.MaxAttempts)
}

func TestAFaultIsReportedWithItsLineAndKeyAndWhatIsAllowed(t *testing.T) {
	bomb := "default: &a0 {}\n"
	for i := range 40 {
		bomb += fmt.Sprintf("k%d: &a%d {<<: [*a%d, *a%[3]d]}\n", i, i+1, i)
	}
	many := "hosts:\n"
	for i := range 101 {
		many += fmt.Sprintf("  h%d: *routes\n", i)
	}
	many = strings.Replace(many, "*routes", "&routes {routes: {"+routeList(100)+"}}", 1)
	const under = "hosts:\n  api.test:\n    "
	for text, want := range map[string]string{
		under + "retry: {atempts: 2}": `line 3: "atempts": unknown key, must be one of disabled, max_attempts,`,
		under + "retries: {}":         `priority, routes`,
		"default: {routes: {}}":       `line 1: "routes": unknown key`,
		"host: {}":                    `line 1: "host": unknown key, must be one of default, hosts`,
		under + "retry: {max_attempts: 2, maxAttempts: 3}":                            `line 3: "maxAttempts": repeats the key on line 3`,
		under + "\n  API.test.:":                                                      `line 4: "API.test.": repeats the key on line 2`,
		under + "timeout: {total: 30}":                                                `line 3: "total": is "30", must be a duration with a unit`,
		under + "timeout: {total: -1s}":                                               `must be a duration`,
		under + "timeout:\n      total:":                                              `line 4: "total": has no value`,
		under + "timeout: 5s":                                                         `line 3: "timeout": must be a map`,
		under + "timeout: {total: [5s]}":                                              `must be a single value`,
		under + "retry: {max_attempts: 0}":                                            `line 3: "max_attempts": Retry.MaxAttempts is 0, must be at least 1`,
		under + "retry: {max_attempts: 2.5}":                                          `must be a whole number`,
		under + "retry: {max_attempts: 1e30}":                                         `must be a whole number`,
		under + "limiter: {rate: 10/s}":                                               `must be a number`,
		under + "limiter: {windows: [{count: 5}]}":                                    `line 3: "windows": Limiter.Windows[0].Per is 0s, must be at least 1ms`,
		under + "breaker: {disabled: maybe}":                                          `must be true or false`,
		under + "priority: high":                                                      `must be one of optional, standard, critical`,
		under + "partition: X-Tenant":                                                 `line 3: "partition": must be either {header: NAME} or {cookie: NAME}`,
		under + "partition: {header: a, cookie: b}":                                   `must be either`,
		under + "partition: {header: 'X Tenant'}":                                     `"X Tenant" cannot be the name`,
		under + "balance: {affinity: {query: a}}":                                     `"query": unknown key, must be one of header, cookie`,
		under + "classify: {transient: 42}":                                           `has 42, and a status must be from 200 to 599`,
		under + "classify: {transient: 500, success: 500}":                            `has 500 both`,
		under + "wrap_attempt: sign":                                                  `line 3: "wrap_attempt": can be set only in Go code`,
		under + "balance:\n      endpoints: http://a\n      weights: {'http://b': 2}": `line 5: "weights": Balance.Weights["http://b"] is not among`,
		under + "balance: {weights: {'http://b': -2}}":                                `must be from 0 to 1000000`,
		under + "balance: {weights: {'b:80': 2}}":                                     `"weights": Balance.Weights["b:80"] is not among Endpoints or Backup, and must begin with "http://"`,
		under + "routes: {export: }":                                                  `line 3: "export": it must be a path`,
		under + "routes:\n      /{a}/b:\n      /a/{b}:":                               `line 5: "/a/{b}": pattern "/a/{b}" conflicts with`,
		"hosts:\n  api.test/v1:":                                                      `line 2: "api.test/v1": it has a path`,
		"hosts:\n\n  *.example.com:\n    priority: optional":                          `line 3: add quotes, as in "*.example.com"`,
		"hosts: {*.example.com: {}}":                                                  `line 1: add quotes`,
		"hosts:\n\tapi.test:":                                                         `line 2: indent with spaces`,
		"hosts:\n  a.test:\u00a0{}\n  b.test: {}":                                     `line 2: YAML does not allow "\u00a0"`,
		many:                              `at most 10000`,
		"{}\n---\n{}":                     `line 2: a second document`,
		"[]":                              `line 1: must be a map`,
		"# nothing\n":                     `empty`,
		"{}" + strings.Repeat(" ", 1<<20): `over 1 MiB`,
		"default: &a {<<: *a}":            `aliases`,
		bomb:                              `aliases`,
	} {
		_, err := policyfile.Parse([]byte(text))
		assert.ErrorContains(t, err, want)
	}
}

func FuzzWhatParsesIsValid(f *testing.F) {
	data, err := os.ReadFile("testdata/v1.yaml")
	require.NoError(f, err)
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		if file, err := policyfile.Parse(data); err == nil {
			assert.NoError(t, resilienthttp.Validate(file))
		}
	})
}

func routeList(n int) string {
	var list strings.Builder
	for i := range n {
		fmt.Fprintf(&list, "/r%d: {}, ", i)
	}
	return list.String()
}

// BenchmarkFile times a parse, and a reload of a client that has called every host. A third of the hosts are only named.
func BenchmarkFile(b *testing.B) {
	for _, size := range []struct{ hosts, routes int }{{5, 2}, {5000, 0}, {3, 1000}} {
		text := []byte("hosts:\n")
		for i := range size.hosts {
			fields := []string{"timeout: {total: 2s}, retry: {max_attempts: 2}, priority: critical,", "limiter: {rate: 5},", ""}[i%3]
			text = fmt.Appendf(text, "  h%d.test: {%s routes: {%s}}\n", i, fields, routeList(size.routes))
		}
		name := fmt.Sprintf("%d hosts with %d routes", size.hosts, size.routes)
		b.Run("parse "+name, func(b *testing.B) {
			for b.Loop() {
				_, err := policyfile.Parse(text)
				require.NoError(b, err)
			}
		})
		b.Run("reload "+name, func(b *testing.B) {
			file, err := policyfile.Parse(text)
			require.NoError(b, err)
			rt := resilienthttp.New(stub.Status(204), file)
			for i := range size.hosts {
				stub.Get(b.Context(), rt, fmt.Sprintf("https://h%d.test/r1", i))
			}
			for b.Loop() {
				require.NoError(b, rt.Reload(file))
			}
		})
	}
}

// Each of these was a route of its own before other routers' spellings were read, so such a file must still open.
func TestTwoSpellingsOfOneRouteAreNoRepeat(t *testing.T) {
	_, err := policyfile.Parse([]byte(`{hosts: {a.test: {routes: {"GET /:id": null, "GET| /:id": null}}}}`))
	assert.NoError(t, err)
}

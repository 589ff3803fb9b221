package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var files = map[string]string{
	"good.yaml": `default:
  timeout: {total: 2s}
  partition: {header: x-tenant}
hosts:
  "*.example.com":
    retry: {max_attempts: 7}
    routes:
      POST /export/:id:
        timeout: {total: 1m}
`,
	"bad.yaml":    "default:\n  timeout: {total: 30}\n  retry: {max_attempts: 0}\nhost:\n",
	"broken.yaml": "default:\n  retry: {}\n   timeout: {}\n",
	"doubt.yaml":  "hosts:\n  default:\n",
}

// TestMain lets the test binary stand in for the command, so that the test need not build that.
func TestMain(m *testing.M) {
	if os.Getenv("BE_THE_COMMAND") != "" {
		main()
	}
	m.Run()
}

func TestTheCommand(t *testing.T) {
	dir := t.TempDir()
	program, err := os.Executable()
	require.NoError(t, err)
	for name, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("show sent a request") }))
	defer server.Close()

	run := func(args string) (code int, stdout, stderr string) {
		var out, errs strings.Builder
		cmd := exec.CommandContext(t.Context(), program, strings.Fields(args)...)
		cmd.Env = append(os.Environ(), "BE_THE_COMMAND=1", "GORACE=atexit_sleep_ms=0")
		cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &out, &errs
		_ = cmd.Run() // the exit code says how it went
		return cmd.ProcessState.ExitCode(), out.String(), errs.String()
	}
	const none = `^$`
	for _, row := range []struct {
		args           string
		code           int
		stdout, stderr string // patterns
	}{
		{"-h", 0, "^Usage", none},
		{"check --help", 0, "^Usage", none},
		{"", 2, none, "^Usage"},
		{"check", 2, none, "^Usage"},
		{"lint good.yaml", 2, none, "^Usage"},
		{"check -fix good.yaml", 2, none, "not defined: -fix"},
		{"check good.yaml", 0, none, none},
		{"check bad.yaml good.yaml", 1, `^bad.yaml:2: "total": .*\nbad.yaml:3: "max_attempts": .*\nbad.yaml:4: "host": .*\n$`, none},
		{"check broken.yaml", 1, `^broken.yaml:\d: not valid YAML`, none},
		{"check doubt.yaml", 0, `^doubt.yaml:2: warning: .*indented under hosts`, none},
		{"check doubt.yaml -strict", 1, `warning`, none},
		{"check missing.yaml bad.yaml", 2, `^bad.yaml:2`, "missing.yaml"},
		{"show good.yaml post https://pay.example.com/export/7", 0, `(?s)^host: '\*.example.com'
route: POST /export/:id
lines:
  - 'good.yaml:3 default partition = {header: X-Tenant}'
  - good.yaml:6 \*.example.com retry.max_attempts = 7
  - good.yaml:9 \*.example.com POST /export/:id timeout.total = 1m0s
policy:.* max_attempts: 7\n.* total: 1m0s\n`, none},
		{"show good.yaml GET " + server.URL, 0, `(?s)^host: none\nroute: none\n.* total: 2s\n`, none},
		{"show good.yaml GET pay.example.com/export", 2, none, "whole URL"},
		{"show bad.yaml GET https://example.com", 1, none, "line 2"},
		{"show missing.yaml GET https://example.com", 2, none, "missing.yaml"},
	} {
		code, stdout, stderr := run(row.args)
		assert.Equal(t, row.code, code, row.args)
		assert.Regexp(t, row.stdout, stdout, row.args)
		assert.Regexp(t, row.stderr, stderr, row.args)
	}

	code, schema, _ := run("schema")
	assert.Zero(t, code)
	assert.True(t, json.Valid([]byte(schema)))
	assert.Contains(t, schema, `"max_attempts"`)
}

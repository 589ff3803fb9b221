package policyfile_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/policyfile"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestWatchFollowsAConfigMapAndKeepsTheLastGoodPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		path := filepath.Join(dir, "policies.yaml")
		text := func(attempts int) []byte {
			return []byte("default:\n  priority: critical\n  retry: {max_attempts: " + strconv.Itoa(attempts) + "}\n")
		}
		publish := func(attempts int) { // as the kubelet does
			version := t.TempDir()
			require.NoError(t, os.WriteFile(filepath.Join(version, "policies.yaml"), text(attempts), 0o600))
			require.NoError(t, os.Symlink(version, filepath.Join(dir, "..data_tmp")))
			require.NoError(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
		}
		write := func(data []byte) { require.NoError(t, os.WriteFile(path, data, 0o600)) }
		publish(4)
		require.NoError(t, os.Symlink("..data/policies.yaml", path))

		var log strings.Builder
		events := new(stub.Events)
		rt := resilienthttp.New(stub.Status(204), resilienthttp.WithLogger(slog.New(slog.NewTextHandler(&log, nil))), resilienthttp.WithObserver(events))
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- policyfile.Watch(ctx, rt, path, resilienthttp.WithHost("in.code", nil)) }()
		time.Sleep(time.Millisecond) // so that no step coincides with a read

		for _, step := range []struct {
			name     string
			do       func()
			attempts int
			reported transport.Reason
		}{
			{"at the start", func() {}, 4, "applied"},
			{"a swap of the link", func() { publish(5) }, 5, "applied"},
			{"empty", func() { write(nil) }, 5, "error"},
			{"cut short", func() { write(text(6)[:40]) }, 5, "error"},
			{"a slow write whose start is valid", func() {
				write(text(6)[:30])
				time.Sleep(500 * time.Millisecond)
				write(text(6))
			}, 6, "applied"},
			{"missing", func() { require.NoError(t, os.Remove(path)) }, 6, "error"},
			{"back as it was", func() { write(text(6)) }, 6, "applied"},
		} {
			before := len(events.Of(transport.KindReload))
			step.do()
			time.Sleep(10 * time.Second)
			assert.Equal(t, step.attempts, rt.Policies()["in.code"].Retry.MaxAttempts, step.name)
			assert.Equal(t, []transport.Reason{step.reported}, events.Reasons(transport.KindReload)[before:], step.name)
		}
		cancel()
		assert.ErrorIs(t, <-ended, context.Canceled)
		assert.Equal(t, 3, strings.Count(log.String(), "level=ERROR"))
		assert.Contains(t, log.String(), path+": the file is empty")
	})
}

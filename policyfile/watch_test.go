package policyfile_test

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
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

func TestWatchReplacesOnlyTheFile(t *testing.T) {
	addOne := func(p *policy) { p.Retry.MaxAttempts++ } // shows how often it has run
	a, b := resilienthttp.WithHost("a.test", addOne), resilienthttp.WithHost("b.test", addOne)
	base := parse(t, "hosts: {base.test: {retry: {max_attempts: 9}}}")
	last := resilienthttp.WithHost("last.test", func(p *policy) { p.Retry.MaxAttempts = 9 })
	for name, inCode := range map[string][]resilienthttp.Option{
		"given no options": nil, "given them all": {base, a, b}, "given some": {a}, "given only a logger": {resilienthttp.WithLogger(slog.Default())},
	} {
		synctest.Test(t, func(t *testing.T) {
			path := write(t, "hosts: {gone.test: }")
			file, err := policyfile.Load(path)
			require.NoError(t, err)
			rt := resilienthttp.New(stub.Status(204), base, a, b, file, last)
			go policyfile.Watch(t.Context(), rt, path, inCode...) //nolint:errcheck // it says only why the context ended
			time.Sleep(5 * time.Second)
			const text = "hosts: {a.test: {priority: critical}, last.test: {retry: {max_attempts: 2}}}"
			require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
			time.Sleep(5 * time.Second)

			got := rt.Policies()
			for name, p := range got {
				p.Classify = nil
				got[name] = p
			}
			assert.Equal(t, policies(base, a, b, parse(t, text), last), got, name)
		})
	}
}

func TestWatchKeepsAReloadThatOvertakesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rt *resilienthttp.Transport
		rt = resilienthttp.New(stub.Status(204), resilienthttp.WithDefault(func(*policy) {
			if rt != nil { // the watcher is making its rules
				assert.NoError(t, rt.Reload(resilienthttp.WithHost("new.test", nil)))
			}
		}))
		path := write(t, "hosts: {file.test: }")
		go policyfile.Watch(t.Context(), rt, path) //nolint:errcheck // it says only why the context ended
		time.Sleep(5 * time.Second)
		assert.Contains(t, rt.Policies(), "new.test")
		assert.Contains(t, rt.Policies(), "file.test")
	})
}

func TestWatchLeavesAFileFromAnotherPath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base, overrides := write(t, "hosts: {base.test: }"), write(t, "hosts: {override.test: }")
		t.Chdir(filepath.Dir(base))
		file, err := policyfile.Load(filepath.Base(base))
		require.NoError(t, err)
		rt := resilienthttp.New(stub.Status(204), file)
		hosts := func() []string { return slices.Sorted(maps.Keys(rt.Policies()))[1:] }

		go policyfile.Watch(t.Context(), rt, overrides) //nolint:errcheck // it says only why the context ended
		time.Sleep(5 * time.Second)
		assert.Equal(t, []string{"base.test", "override.test"}, hosts())

		require.NoError(t, os.WriteFile(base, []byte("hosts: {new.test: }"), 0o600))
		go policyfile.Watch(t.Context(), rt, base) //nolint:errcheck // as above
		time.Sleep(5 * time.Second)
		assert.Equal(t, []string{"new.test", "override.test"}, hosts())
	})
}

func TestWatchReplacesAFileThatTheProgramHasReadItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := resilienthttp.New(stub.Status(204), parse(t, "hosts: {gone.test: }"))
		path := write(t, "{}")
		go policyfile.Watch(t.Context(), rt, path) //nolint:errcheck // it says only why the context ended
		time.Sleep(5 * time.Second)
		assert.NotContains(t, rt.Policies(), "gone.test")
	})
}

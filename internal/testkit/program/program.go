// Package program runs a real program, such as nginx or Redis, for one test.
package program

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	startLimit = time.Minute
	stopLimit  = 3 * time.Second
)

// Find returns the path of the program called name, which comes in the Debian
// package pkg. If it is not on PATH the test is skipped, or fails when CI=true.
func Find(t testing.TB, name, pkg string) string {
	t.Helper()
	return find(t, name, "on Debian, run: apt-get install "+pkg)
}

// FindConda is [Find] for a program that `make programs` installs from conda-forge.
func FindConda(t testing.TB, name string) string {
	t.Helper()
	return find(t, name, "with micromamba installed, run: make programs (make test-slow then finds it; for go test, add bin/programs/bin to PATH)")
}

func find(t testing.TB, name, howToInstall string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		missing := t.Skipf
		if os.Getenv("CI") == "true" {
			missing = t.Fatalf
		}
		missing("%s is not on PATH; %s", name, howToInstall)
	}
	return path
}

// Process is a program that a test has started.
type Process struct {
	t      testing.TB
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start runs a program in an empty directory and returns once it accepts
// connections on addr. It must stay in the foreground. It is ended when the test
// is, and its output is logged if the test failed.
func Start(t testing.TB, addr, path string, args ...string) *Process {
	t.Helper()
	return StartWithEnv(t, nil, addr, path, args...)
}

// StartWithEnv is [Start] with env as the program's whole environment, unless env is nil.
func StartWithEnv(t testing.TB, env []string, addr, path string, args ...string) *Process {
	t.Helper()
	dir := t.TempDir()
	output, err := os.Create(filepath.Join(dir, "output.log"))
	require.NoError(t, err)
	defer output.Close() //nolint:errcheck // only the program writes to it

	ctx, end := context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = env, dir, output, output, stopLimit
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // so that it ends its workers
	t.Cleanup(end)
	require.NoError(t, cmd.Start())

	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // it is ended by a signal
	}()
	t.Cleanup(func() {
		end()
		<-p.exited
		if text, err := os.ReadFile(output.Name()); err == nil && t.Failed() {
			t.Logf("%s wrote:\n%s", filepath.Base(path), text)
		}
	})
	p.await(addr)
	return p
}

func (p *Process) await(addr string) {
	p.t.Helper()
	limit := time.After(startLimit)
	for {
		if conn, err := net.DialTimeout("tcp", addr, time.Second); err == nil {
			require.NoError(p.t, conn.Close())
			return
		}
		select {
		case <-p.exited:
			p.t.Fatalf("%s ended before it listened on %s: %s", p.cmd.Path, addr, p.cmd.ProcessState)
		case <-limit:
			p.t.Fatalf("%s did not listen on %s within %s", p.cmd.Path, addr, startLimit)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// Signal sends sig: SIGSTOP to freeze the program, SIGCONT to let it go on, or
// SIGHUP to make it reload.
func (p *Process) Signal(sig os.Signal) {
	p.t.Helper()
	require.NoError(p.t, p.cmd.Process.Signal(sig))
}

// Kill ends the program as a crash would, and returns once it is gone, so that
// another can start on its address. It does not end the program's children.
func (p *Process) Kill() {
	p.t.Helper()
	p.Signal(os.Kill)
	<-p.exited
}

package testenv

import (
	"bytes"
	"errors"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/tdefs/tdefs/internal/dev/child"
)

// Timeout bounds every wait. It is long because the machine may be busy.
const Timeout = 5 * time.Minute

// Result is what a finished command left.
type Result struct {
	Stdout, Stderr string
	Code           int // -1 if a signal ended it
}

// Output returns both of the command's streams.
func (r Result) Output() string { return r.Stdout + r.Stderr }

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// TryCommand runs cmd, which may exit with any code but must end within Timeout.
func TryCommand(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.WaitDelay = 30 * time.Second // a daemon that it left may hold the pipes
	process, err := child.Start(cmd, syscall.SIGKILL)
	Must(t, err)
	err = process.Wait(Timeout)
	if exit := new(exec.ExitError); err != nil && !errors.As(err, &exit) {
		Must(t, process.Kill())
		t.Fatalf("%s: %v\n%s%s", cmd, err, &stdout, &stderr)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// RunCommand runs cmd, which must succeed, and returns its standard output.
func RunCommand(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	r := TryCommand(t, cmd)
	if r.Code != 0 {
		t.Fatalf("%s: exit code %d\n%s", cmd, r.Code, r.Output())
	}
	return r.Stdout
}

// Try is TryCommand for a program and its arguments.
func Try(t testing.TB, program string, args ...string) Result {
	t.Helper()
	return TryCommand(t, exec.Command(program, args...))
}

// Run is RunCommand for a program and its arguments.
func Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	return RunCommand(t, exec.Command(program, args...))
}

// TryTdefs is Try for tdefs.
func TryTdefs(t testing.TB, args ...string) Result {
	t.Helper()
	return Try(t, Binary(t), args...)
}

// Tdefs is Run for tdefs.
func Tdefs(t testing.TB, args ...string) string {
	t.Helper()
	return Run(t, Binary(t), args...)
}

// Start starts cmd in the background, and kills it when the test ends.
func Start(t testing.TB, cmd *exec.Cmd) *child.Process {
	t.Helper()
	process, err := child.Start(cmd, syscall.SIGKILL)
	Must(t, err)
	t.Cleanup(func() {
		if err := process.Kill(); err != nil {
			t.Error(err)
		}
	})
	return process
}

// Eventually polls done until it is true, and ends the test after Timeout.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(Timeout)
	for pause := 2 * time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting: %s", what)
		}
		time.Sleep(pause)
	}
}

package torture

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/tdefs/tdefs/internal/dev/child"
	"github.com/tdefs/tdefs/internal/dev/fusemount"
)

// timeout bounds every wait, so that a hang becomes a failure with evidence.
const timeout = 2 * time.Minute

var errTimeout = errors.New("timed out")

// A process is a running program whose output is appended to a log file.
type process struct {
	*child.Process
	name, log string
}

// spawn starts cmd in a process group of its own, so that Ctrl-C reaches only
// the harness, which then takes things down in order.
func spawn(cmd *exec.Cmd, log string) (*process, error) {
	out, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer out.Close() //nolint:errcheck // the program has its own descriptor
	cmd.Stdout, cmd.Stderr = out, out
	ownGroup(cmd)
	p, err := child.Start(cmd, syscall.SIGKILL)
	if err != nil {
		return nil, err
	}
	return &process{Process: p, name: filepath.Base(cmd.Path), log: log}, nil
}

func ownGroup(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
}

// kill ends the process and its group. It accepts a nil or finished process.
func (p *process) kill() error {
	if p == nil || !p.Running() {
		return nil
	}
	return fusemount.Kill(p.Process)
}

// wait returns the process's exit status, killing it if it takes too long.
func (p *process) wait() error {
	if err := p.Wait(timeout); err != nil {
		return errors.Join(p.explain(err), p.kill())
	}
	return nil
}

// stop asks the process to shut down cleanly and waits for it.
func (p *process) stop() error {
	if err := p.Signal(syscall.SIGTERM); err != nil {
		return p.explain(err)
	}
	return p.wait()
}

// await waits until ready reports true, and fails if the process ends first.
func (p *process) await(ready func() bool) error {
	err := until(context.Background(), func() bool { return !p.Running() || ready() })
	if err == nil && !p.Running() {
		err = errors.Join(errors.New("ended while starting"), p.Wait(timeout))
	}
	if err != nil {
		return errors.Join(p.explain(err), p.kill())
	}
	return nil
}

// explain adds the program's name and the end of its log to err.
func (p *process) explain(err error) error {
	log, _ := os.ReadFile(p.log) // the log is only an aid
	return fmt.Errorf("%s: %w\n%s", p.name, err, lastLines(string(log), 8))
}

// output runs cmd to its end and returns what it printed on standard output.
func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	ownGroup(cmd)
	if err := cmd.Start(); err != nil {
		return "", err
	}
	timer := time.AfterFunc(timeout, func() { _ = cmd.Process.Kill() })
	defer timer.Stop()
	if err := cmd.Wait(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, lastLines(stdout.String()+stderr.String(), 12))
	}
	return strings.TrimSpace(stdout.String()), nil
}

// run is output for a program whose exit status says it all.
func run(cmd *exec.Cmd) error {
	_, err := output(cmd)
	return err
}

func until(ctx context.Context, done func() bool) error {
	deadline := time.Now().Add(timeout)
	for !done() {
		if time.Now().After(deadline) {
			return errTimeout
		}
		if err := sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

func lastLines(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}

// listening reports whether a server accepts connections on a Unix socket.
func listening(socket string) bool {
	conn, err := net.Dial("unix", socket)
	return err == nil && conn.Close() == nil
}

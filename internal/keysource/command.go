package keysource

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/keys"
)

const (
	maxDiagnostics = 4 << 10
	// pipeGrace is how long to wait for output once a command has ended. An
	// agent that it left running may hold the pipes open for good.
	pipeGrace = 2 * time.Second
)

// shell runs the user's commands. Its errors quote neither a command nor its
// standard output, since either may hold a secret.
type shell struct {
	request
	timeout     time.Duration
	interactive bool
}

func (s shell) key(ctx context.Context, command string) (*keys.Secret, error) {
	out, err := s.run(ctx, "key command", command, nil)
	if err != nil {
		return nil, err
	}
	defer clear(out)
	k, err := parseHexKey(out)
	if err != nil {
		return nil, fmt.Errorf("the key command's output: %w; expected 64 hex digits", err)
	}
	return keys.CommandKey(k), nil
}

// commandPair is a keys.Wrapper. Data goes through pipes, never arguments.
type commandPair struct {
	shell
	wrap, unwrap string
}

func (p commandPair) Wrap(ctx context.Context, volume keys.ID, key []byte) ([]byte, error) {
	return p.run(ctx, "wrap command", p.wrap, key, "TDEFS_VOLUME="+volume.String())
}

func (p commandPair) Unwrap(ctx context.Context, volume keys.ID, wrapped []byte) ([]byte, error) {
	out, err := p.run(ctx, "unwrap command", p.unwrap, wrapped, "TDEFS_VOLUME="+volume.String())
	if err != nil {
		return nil, err
	}
	defer clear(out)
	k, err := parseKey(out)
	if err != nil {
		return nil, fmt.Errorf("the unwrap command's output: %w", err)
	}
	return k[:], nil
}

func (s shell) run(ctx context.Context, kind, command string, input []byte, env ...string) ([]byte, error) {
	dir, err := filepath.Abs(filepath.Dir(s.keyring))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()

	terminalFD, files := "-1", []*os.File(nil)
	if s.interactive {
		if tty := openTerminal(); tty != nil {
			defer tty.close()
			var stop context.CancelFunc
			ctx, stop = signal.NotifyContext(ctx, promptSignals...)
			defer stop()
			terminalFD, files = "3", []*os.File{tty.File}
		}
	}
	stdout := &capture{data: make([]byte, 0, maxSecretSize), full: cancel}
	stderr := &capture{data: make([]byte, 0, maxDiagnostics), full: func() {}}
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", expand(command, terminalFD))
	cmd.Env = append(os.Environ(), varDirectory+"="+dir, varPrompt+"="+withoutControls(s.prompt()))
	cmd.Env = append(cmd.Env, env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = bytes.NewReader(input), stdout, stderr, files
	cmd.Cancel = func() error {
		// Fails if the command has ended, and its id may be another's.
		err := cmd.Process.Signal(syscall.SIGSTOP)
		if err == nil {
			killTree(cmd.Process.Pid)
		}
		return err
	}
	cmd.WaitDelay = pipeGrace

	switch err = cmd.Run(); {
	case stdout.overflowed:
		err = fmt.Errorf("the %s printed more than the limit of 64 KiB", kind)
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return stdout.data, nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		err = failure.WithHint(timeoutError{fmt.Sprintf("the %s timed out after %s%s", kind, s.timeout, stderr.diagnostics())},
			"allow it longer with --key-timeout")
	default:
		err = fmt.Errorf("the %s failed (%w)%s", kind, err, stderr.diagnostics())
	}
	clear(stdout.data)
	return nil, err
}

// timeoutError is a context.DeadlineExceeded in the user's words.
type timeoutError struct{ message string }

func (e timeoutError) Error() string { return e.message }
func (timeoutError) Unwrap() error   { return context.DeadlineExceeded }

// killTree kills a process and its descendants. A process group of its own
// would be simpler, but would keep the command from reading the terminal.
func killTree(pid int) {
	// Stopped, it neither starts a child nor frees a child's id for reuse.
	_ = syscall.Kill(pid, syscall.SIGSTOP)
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for field := range strings.FieldsSeq(string(children)) {
			if child, err := strconv.Atoi(field); err == nil && child > 1 {
				killTree(child)
			}
		}
	}
	_ = syscall.Kill(pid, syscall.SIGKILL)
}

// capture keeps as much output as fits its buffer.
type capture struct {
	data       []byte
	overflowed bool
	full       func()
}

func (c *capture) Write(p []byte) (int, error) {
	n := min(len(p), cap(c.data)-len(c.data))
	c.data = append(c.data, p[:n]...)
	if n < len(p) {
		c.overflowed = true
		c.full()
	}
	return len(p), nil
}

// keyLike matches a key that 'set -x' or a debug flag has let out.
var keyLike = regexp.MustCompile(`[[:xdigit:]]{64,}`)

// diagnostics returns error output as the end of a one-line message.
func (c *capture) diagnostics() string {
	data := c.data
	if c.overflowed {
		// The cut may have fallen inside a key.
		data = append(bytes.TrimRight(data, "0123456789abcdefABCDEF"), "..."...)
	}
	lines := strings.FieldsFunc(keyLike.ReplaceAllString(string(data), "[hidden]"), func(r rune) bool { return r == '\n' || r == '\r' })
	if len(lines) == 0 {
		return ""
	}
	return ": " + strings.Join(lines, "; ")
}

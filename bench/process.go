package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"
)

// running is a started command, which is killed if its context ends.
type running struct {
	cmd            *exec.Cmd
	stdout, stderr bytes.Buffer
	release        func() bool
}

func launch(ctx context.Context, cmd *exec.Cmd) (*running, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	r := &running{cmd: cmd}
	cmd.Stdout, cmd.Stderr = &r.stdout, &r.stderr
	cmd.WaitDelay = time.Minute // for children that hold the pipes after a kill
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	r.release = context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })
	return r, nil
}

// wait returns the standard output. An error holds the end of all that was printed.
func (r *running) wait() (string, error) {
	defer r.release()
	if err := r.cmd.Wait(); err != nil {
		return "", fmt.Errorf("%v: %w: %s", r.cmd, err, tail(r.stdout.String()+r.stderr.String()))
	}
	return r.stdout.String(), nil
}

func output(ctx context.Context, cmd *exec.Cmd) (string, error) {
	r, err := launch(ctx, cmd)
	if err != nil {
		return "", err
	}
	return r.wait()
}

func execute(ctx context.Context, cmd *exec.Cmd) error {
	_, err := output(ctx, cmd)
	return err
}

func tail(text string) string { return text[max(0, len(text)-1000):] }

// gocryptfsPath prefers the version that scripts/setup.sh installs.
func gocryptfsPath() string {
	path := filepath.Join(cmp.Or(os.Getenv("TDEFS_TOOLS"), "/var/cache/tdefs-test"), "gocryptfs/bin/gocryptfs")
	if _, err := os.Stat(path); err != nil {
		return "gocryptfs"
	}
	return path
}

// number returns what the pattern's first group matches in text.
func number(pattern *regexp.Regexp, text string) (float64, error) {
	match := pattern.FindStringSubmatch(text)
	if match == nil {
		return 0, fmt.Errorf("found no %q in: %s", pattern, tail(text))
	}
	return strconv.ParseFloat(match[1], 64)
}

var (
	residentNow  = regexp.MustCompile(`VmRSS:\s*(\d+) kB`)
	residentPeak = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)
)

// watchMemory samples a field of a process's status during work, and returns
// its largest value in MiB. The peak that wait4 reports is of no use, because
// it includes the memory of the parent that forked the process.
func watchMemory(pid int, field *regexp.Regexp, work func() error) (float64, error) {
	done := make(chan error)
	go func() { done <- work() }()
	var largest float64
	for {
		// The process may have ended, which leaves the samples so far.
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		if kib, err := number(field, string(status)); err == nil {
			largest = max(largest, kib/1024)
		}
		select {
		case err := <-done:
			if err == nil && largest == 0 {
				err = errors.New("the process ended before its memory could be read")
			}
			return largest, err
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// errIdle says that a slice ended before it had done anything.
var errIdle = errors.New("no operation finished")

// untilBusy repeats a slice that did nothing, for twice as long. That happens
// on a machine so loaded that starting takes the whole slice.
func untilBusy[T any](length time.Duration, run func(time.Duration) (T, error)) (T, error) {
	for ; ; length *= 2 {
		if result, err := run(length); !errors.Is(err, errIdle) || length > time.Minute {
			return result, err
		}
	}
}

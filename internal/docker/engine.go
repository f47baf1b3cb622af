package docker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// An engine identifies the dockerd process that made a claim, because dockerd
// forgets its mounts when it dies. The zero value stands for any other caller:
// Podman exits after each command, and keeps its counts on disk.
type engine struct {
	PID int `json:"pid"`
	// Started is in clock ticks since boot. It tells apart two processes with one pid.
	Started string `json:"started"`
}

type engineKey struct{}

// withCaller notes in ctx that its requests come from the process pid.
func withCaller(ctx context.Context, pid int) context.Context {
	if p, err := readProcess(pid); err == nil && p.name == "dockerd" {
		return context.WithValue(ctx, engineKey{}, engine{PID: pid, Started: p.started})
	}
	return ctx
}

func engineOf(ctx context.Context) engine {
	e, _ := ctx.Value(engineKey{}).(engine)
	return e
}

// gone reports whether the process has certainly ended.
func (e engine) gone() bool {
	p, err := readProcess(e.PID)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH)
	}
	return p.zombie || p.started != e.Started
}

type process struct {
	name    string
	started string
	zombie  bool
}

func readProcess(pid int) (process, error) {
	path := fmt.Sprintf("/proc/%d/stat", pid)
	stat, err := os.ReadFile(path)
	if err != nil {
		return process{}, err
	}
	// The name is in parentheses, and may itself hold spaces and parentheses.
	start, end := bytes.IndexByte(stat, '('), bytes.LastIndexByte(stat, ')')
	fields := strings.Fields(string(stat[end+1:]))
	const state, startTime = 0, 19
	if start < 0 || end < start || len(fields) <= startTime {
		return process{}, fmt.Errorf("cannot parse %s", path)
	}
	return process{name: string(stat[start+1 : end]), started: fields[startTime], zombie: fields[state] == "Z"}, nil
}

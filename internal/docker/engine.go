package docker

import (
	"context"
	"errors"
	"io/fs"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/proc"
)

// An engine identifies the dockerd process that made a claim, because dockerd
// forgets its mounts when it dies. The zero value stands for any other caller:
// Podman exits after each command, and keeps its counts on disk.
type engine struct {
	PID int `json:"pid"`
	// Started is in clock ticks since boot. It tells apart two processes with one pid.
	Started string `json:"started"`
}

// A caller is the process at the other end of a connection.
type caller struct {
	pid    int // 0 if it is outside the plugin's PID namespace
	engine engine
}

type callerKey struct{}

// withCaller notes in ctx that its requests come from the process pid.
func withCaller(ctx context.Context, pid int) context.Context {
	c := caller{pid: pid}
	if p, err := proc.ReadStat(pid); err == nil && p.Name == "dockerd" {
		c.engine = engineAt(pid, p)
	}
	return context.WithValue(ctx, callerKey{}, c)
}

func callerOf(ctx context.Context) caller {
	c, _ := ctx.Value(callerKey{}).(caller)
	return c
}

// gone reports whether the process has certainly ended.
func (e engine) gone() bool {
	p, err := proc.ReadStat(e.PID)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH)
	}
	return p.State == proc.Zombie || engineAt(e.PID, p) != e
}

// engineAt identifies the process that stat describes.
func engineAt(pid int, stat proc.Stat) engine {
	return engine{PID: pid, Started: strconv.FormatUint(stat.Started, 10)}
}

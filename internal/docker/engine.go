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

type engineKey struct{}

// withCaller notes in ctx that its requests come from the process pid.
func withCaller(ctx context.Context, pid int) context.Context {
	if p, err := proc.ReadStat(pid); err == nil && p.Name == "dockerd" {
		return context.WithValue(ctx, engineKey{}, engineAt(pid, p))
	}
	return ctx
}

func engineOf(ctx context.Context) engine {
	e, _ := ctx.Value(engineKey{}).(engine)
	return e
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

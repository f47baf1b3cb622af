package torture

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/tdefs/tdefs/internal/dev/fusemount"
)

// preloadEnv returns what a process needs in its environment to take the
// direct path, or nothing if the scenario does not use it.
func (r *rig) preloadEnv() []string {
	if r.library == "" {
		return nil
	}
	return []string{"LD_PRELOAD=" + r.library}
}

// command prepares a program that opens the database's files.
func (r *rig) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Env = append(os.Environ(), r.preloadEnv()...)
	return cmd
}

// awaitDirectWrite waits until the load writes past the mount. A library that
// cannot be used says nothing, and the crash would then test only the mount.
func (t *trial) awaitDirectWrite(ctx context.Context, ld *load) error {
	// Redis only appends, which the library leaves to the mount. Its runs show
	// that loading the library does no harm.
	if !t.Direct || t.Engine == Redis {
		return nil
	}
	first, err := fusemount.Status(t.rig.program, t.rig.mount)
	waitErr := until(ctx, func() bool {
		if err != nil || ld.err() != nil {
			return true
		}
		var now fusemount.Daemon
		now, err = fusemount.Status(t.rig.program, t.rig.mount)
		return now.DirectWritten > first.DirectWritten
	})
	if err := errors.Join(err, waitErr, ld.err()); err != nil {
		return fmt.Errorf("waiting for a write to go direct: %w", err)
	}
	return nil
}

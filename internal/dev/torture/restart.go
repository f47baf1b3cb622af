package torture

import (
	"context"
	"syscall"

	"github.com/tdefs/tdefs/internal/dev/fusemount"
)

// cutAfterRestart kills the server under load, which no client may notice, and
// then cuts the power. So commits rest on what the dead server left half done.
func (t *trial) cutAfterRestart(ctx context.Context, ld *load) error {
	daemon, err := fusemount.Status(t.rig.program, t.rig.mount)
	if err != nil {
		return err
	}
	if err := syscall.Kill(daemon.PID, syscall.SIGKILL); err != nil {
		return err
	}
	if err := t.runFor(ctx, ld, longestRun); err != nil {
		return err
	}
	return t.cutPower(ld, nil)
}

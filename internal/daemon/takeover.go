package daemon

import (
	"errors"
	"runtime/debug"
	"time"

	"github.com/tdefs/tdefs/internal/keeper"
	"github.com/tdefs/tdefs/internal/tree"
)

// takeOver is the start of every server but a mount's first. Requests wait until
// it calls serveFiles, so all that can be done later is.
func (d *daemon) takeOver() error {
	logErr := d.reopenLog()
	// The tree is built in one go and is no garbage.
	percent := debug.SetGCPercent(-1)
	defer debug.SetGCPercent(percent)
	if d.link.Origin == keeper.Reload {
		// The old server can go on, and still has its log.
		if err := errors.Join(logErr, tree.Prepare(d.link)); err != nil {
			return err
		}
	}
	if err := d.link.TakeOver(); err != nil {
		return err
	}
	began := time.Now()
	// They may have changed while this server got ready.
	if err := d.loadKeys(); err != nil {
		return err
	}
	if err := d.serveFiles(); err != nil {
		d.log.Error("cannot take the mount over", "error", err)
		return err
	}
	took := time.Since(began).Round(100 * time.Microsecond)
	if d.link.Origin == keeper.Reload {
		d.log.Info("reloaded", "version", d.status.Version, "pid", d.status.PID, "rebuilt_in", took)
	} else {
		d.log.Warn("the server died and was replaced", "cause", d.link.Cause, "pid", d.status.PID, "restarts", d.link.Restarts(), "rebuilt_in", took)
	}
	return nil
}

// announce tells the keeper that this server serves, and so is worth replacing.
func (d *daemon) announce() {
	d.link.OnNewKeeper(d.notifyNewKeeper)
	if d.link.Value(keptDetached) != nil {
		detachStandardStreams()
	}
	if err := d.link.Serving(encode(d.currentStatus())); err != nil {
		d.log.Warn("the keeper still runs the old program", "error", err)
	}
	if d.link.Origin == keeper.Reload {
		d.status.Reloads++
		d.keepState()
	}
	// The copies of a re-key that the last server left may be large.
	if d.link.Origin == keeper.Crash && !d.config.ReadOnly {
		if err := d.store.RecoverStaging(); err != nil {
			d.log.Warn("cannot remove the unfinished copies of a re-key", "error", err)
		}
	}
}

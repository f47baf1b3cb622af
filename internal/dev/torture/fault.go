package torture

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A Fault is one way to crash a database.
type Fault string

// The faults.
const (
	// PowerCut stops the disk's file system without flushing anything.
	PowerCut Fault = "power cut"
	// KillDaemon sends SIGKILL to all of the layer's processes.
	KillDaemon Fault = "kill -9"
	// FullDisk takes all free space until a client fails, and kills the database there.
	FullDisk Fault = "full disk"
	// TornWAL tears PostgreSQL's rewrite of a WAL page that holds an acknowledged commit.
	TornWAL Fault = "torn WAL page"
	// CutDuringRekey is PowerCut while tdefs rekey runs on the mounted volume.
	CutDuringRekey Fault = "cut in rekey"
	// CutAfterRestart is PowerCut soon after the server of tdefs was killed, while or after it is replaced.
	CutAfterRestart Fault = "cut after restart"
)

// longestRun is the most that the load runs, once warm, before a fault.
const longestRun = 300 * time.Millisecond

// crash puts the running database through a fault. On success the database is
// stopped, and the rig is back in service.
func (t *trial) crash(ctx context.Context, fault Fault) error {
	if fault == TornWAL {
		return t.tearWAL()
	}
	// The control's loss can be counted only if it restarts. So its lock file is
	// synced for it, and it has no chores, which would break its files.
	if t.Control {
		if err := t.rig.sync(); err != nil {
			return err
		}
	}
	ld, err := startLoad(t.db, t.ledger, !t.Control)
	if err != nil {
		return err
	}
	defer ld.stop()
	if err := ld.warmUp(ctx); err != nil {
		return err
	}
	if err := t.awaitDirectWrite(ctx, ld); err != nil {
		return err
	}
	if fault == CutDuringRekey {
		return t.cutDuringRekey(ctx, ld)
	}
	if err := t.runFor(ctx, ld, longestRun); err != nil {
		return err
	}
	switch fault {
	case PowerCut:
		return t.cutPower(ld, nil)
	case KillDaemon:
		if err := t.rig.daemon.kill(); err != nil {
			return err
		}
		if err := t.halt(ld); err != nil {
			return err
		}
		return t.rig.up()
	case CutAfterRestart:
		return t.cutAfterRestart(ctx, ld)
	case FullDisk:
		return t.fillDisk(ctx, ld)
	}
	return fmt.Errorf("unknown fault %q", fault)
}

// runFor lets the load run for a random time below limit. No client may fail.
func (t *trial) runFor(ctx context.Context, ld *load, limit time.Duration) error {
	if err := sleep(ctx, time.Duration(t.random.Int64N(int64(limit)))); err != nil {
		return err
	}
	if err := ld.err(); err != nil {
		return fmt.Errorf("a client failed before the fault: %w", err)
	}
	return nil
}

func (t *trial) halt(ld *load) error {
	err := t.db.halt()
	ld.stop()
	return err
}

// cutPower also ends bystander, if that is not nil.
func (t *trial) cutPower(ld *load, bystander *process) error {
	// Programs outlive a simulated cut. What they say from here on, a real
	// client would never have heard.
	t.ledger.setClosed(true)
	if err := t.rig.disk.PowerCut(); err != nil {
		return err
	}
	if err := errors.Join(bystander.kill(), t.halt(ld)); err != nil {
		return err
	}
	if err := t.rig.reboot(); err != nil {
		return err
	}
	if err := t.rig.checkStore(); err != nil {
		return err
	}
	return t.rig.up()
}

// fillDisk leaves the layer's daemon alone: freeing space must be enough.
func (t *trial) fillDisk(ctx context.Context, ld *load) (err error) {
	ballast, err := t.rig.newBallast()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, ballast.drop()) }()

	// The database frees space too, so keep taking it.
	var growErr error
	err = until(ctx, func() bool {
		growErr = ballast.grow()
		return growErr != nil || ld.err() != nil
	})
	if err := errors.Join(err, growErr, t.halt(ld)); err != nil {
		return fmt.Errorf("waiting for a client to meet the full disk: %w", err)
	}
	if pg, ok := t.db.(*postgres); ok {
		return pg.sawFullDisk()
	}
	return nil
}

package torture

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// cutDuringRekey cuts the power while tdefs rekey is at work. Each re-key
// resumes the one before, so over many cuts every file has its turn.
func (t *trial) cutDuringRekey(ctx context.Context, ld *load) error {
	for limit := 2 * longestRun; ; limit = limit/2 + time.Millisecond {
		rekey, err := spawn(t.rig.tdefs("rekey"), t.rig.path("rekey.log"))
		if err != nil {
			return err
		}
		err = until(ctx, func() bool { return !rekey.Running() || t.rig.copying() })
		if err == nil {
			err = t.runFor(ctx, ld, limit)
		}
		if err != nil {
			return errors.Join(err, rekey.kill())
		}
		if rekey.Running() {
			return t.cutPower(ld, rekey)
		}
		// It finished first, so this was no cut during a re-key. Start another.
		if err := rekey.wait(); err != nil {
			return fmt.Errorf("re-keying failed before the fault: %w", err)
		}
	}
}

// copying reports whether a re-key has a copy of some file under way.
func (r *rig) copying() bool {
	copies, _ := os.ReadDir(filepath.Join(r.store, "staging")) // absent until the first re-key
	return len(copies) > 0
}

// finishRekey shows that the re-key that the last cut interrupted can be completed.
func (t *trial) finishRekey() error {
	if err := run(t.rig.tdefs("rekey")); err != nil {
		return err
	}
	if err := t.db.start(); err != nil {
		return err
	}
	return t.verify()
}

package transfer

import (
	"context"
	"fmt"

	diskinfo "github.com/tdefs/tdefs/internal/disk"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/progress"
)

// Options are what Import, Move and Export have in common. The zero value is silent.
type Options struct {
	Meter *progress.Meter
	Warn  func(message string)
	// Secrets are the paths of files that unlock the volume. Move refuses
	// to take one of them into the store, where it would lock itself in.
	Secrets []string

	// Tests shrink the batches, and crash at every step.
	batchFiles int
	afterStep  func(step string)
}

// A Result counts what a run found in its source.
type Result struct {
	Files   int64 // everything but directories
	Bytes   int64
	Resumed bool // an earlier run had begun the work
}

// A transfer is one run of an import, a move or an export.
type transfer struct {
	Options
	from, to *tree
	move     bool
	resumed  bool

	sourceDev        uint64
	sourceDisk, disk *disk
	work             *workspace
}

func newTransfer(from, to *tree, o Options) (*transfer, error) {
	t := &transfer{Options: o, from: from, to: to}
	if t.batchFiles == 0 {
		t.batchFiles = batchFiles
	}
	st, err := from.root.stat(".")
	if err != nil {
		return nil, err
	}
	t.sourceDev = st.Dev
	if t.sourceDisk, err = diskOf(from.root); err != nil {
		return nil, err
	}
	t.disk, err = diskOf(to.root)
	return t, err
}

func (t *transfer) warn(format string, args ...any) {
	if t.Warn != nil {
		t.Warn(fmt.Sprintf(format, args...))
	}
}

// step marks a point after which a crash leaves something new behind.
func (t *transfer) step(name string) {
	if t.afterStep != nil {
		t.afterStep(name)
	}
}

// refuseData fails unless the destination is empty.
func (t *transfer) refuseData(hint string) error {
	name, err := t.to.anyName()
	if err != nil || name == "" {
		return err
	}
	return failure.New(failure.Failed, "%s is not empty: it holds %s", t.to.root.path, name).WithHint("%s", hint)
}

// copyTree copies everything and leaves the source alone. The control files
// go last, so that no server can start on a part of its cluster.
func (t *transfer) copyTree(ctx context.Context, s *survey) error {
	if err := t.makeDirs(); err != nil {
		return err
	}
	if err := t.carry(ctx, s.allButControlFiles); err != nil {
		return err
	}
	if err := t.disk.sync(); err != nil {
		return err
	}
	if err := t.carry(ctx, s.controlFiles); err != nil {
		return err
	}
	if err := t.finishDirs(); err != nil {
		return err
	}
	// Each file matched its source when it was verified, but only a source
	// that stood still throughout makes them a consistent whole.
	if same, err := s.stillHolds(); err != nil {
		return err
	} else if !same {
		return changedError(t.from.root.path)
	}
	return nil
}

func changedError(path string) error {
	return failure.New(failure.Busy, "%s changed while it was being copied", path).
		WithHint("stop whatever writes there, and run the same command again")
}

// withResumeHint tells the user that a failed run has lost nothing.
func withResumeHint(err error, destination string) error {
	switch {
	case err == nil || failure.HintOf(err) != "":
		return err
	case diskinfo.Full(err):
		return failure.WithHint(err, "%s, and run the same command again to resume", diskinfo.Remedy(err, destination))
	}
	return failure.WithHint(err, "run the same command again to resume")
}

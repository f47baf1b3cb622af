package transfer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
)

// markerName is a dangling symbolic link in a half-moved source, which says
// where the rest is. Unlike a file, a link is whole as soon as it exists.
const markerName = "HALF-MOVED-BY-TDEFS"

func markerPrefix(volumeID string) string { return "into volume " + volumeID }

// refuseHalfMoved fails if d is the source of an unfinished move, unless that is the one being resumed.
func refuseHalfMoved(d *dir, resumed *journal) error {
	note, err := d.readLink(markerName)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, unix.EINVAL):
		return failure.New(failure.Failed, "%s has a name that tdefs needs for itself", d.pathOf(markerName)).WithHint("rename it")
	case err != nil:
		return err
	case resumed != nil && resumed.Move && strings.HasPrefix(note, markerPrefix(resumed.Volume)):
		return nil
	}
	return failure.New(failure.Failed, "%s is half moved %s", d.path, note).
		WithHint("finish that move with 'tdefs import --move'")
}

// checkMovable refuses what a move must not delete, or could not.
func (s *survey) checkMovable(e entry) error {
	if s.secrets[identityOf(e.stat)] {
		return failure.New(failure.Failed, "%s unlocks the volume, and would be moved into it", e).
			WithHint("keep it outside %s", s.from.root.path)
	}
	// After a reboot it might be missing, and the move would seem to be complete.
	if e.stat.Dev != s.sourceDev || mountOf(e.parent, e.name) != s.mount {
		return failure.New(failure.Failed, "%s is on another file system than %s", e, s.from.root.path).
			WithHint("unmount it, or import without --move")
	}
	var st unix.Statx_t
	if unix.Statx(e.parent.fd, e.name, unix.AT_SYMLINK_NOFOLLOW, 0, &st) == nil &&
		st.Attributes&(unix.STATX_ATTR_IMMUTABLE|unix.STATX_ATTR_APPEND) != 0 {
		return failure.New(failure.Failed, "%s is immutable or append-only, and cannot be deleted", e).
			WithHint("clear the flag with chattr -ia, or import without --move")
	}
	return nil
}

// moveTree runs once the journal is durable. Every step may be repeated, so a
// resume takes all of them again.
func (t *transfer) moveTree(ctx context.Context, s *survey, volumeID string) error {
	if err := t.barSource(volumeID); err != nil {
		return err
	}
	// A server may have started since the survey. Now none can, if we are root.
	if _, err := s.refuseServers(); err != nil {
		return err
	}
	if err := t.makeDirs(); err != nil {
		return err
	}
	// The control files leave first, and for good, so that whoever owns the
	// source, no server can start on it once anything else is missing.
	if err := t.carry(ctx, s.controlFiles); err != nil {
		return err
	}
	if err := t.sourceDisk.sync(); err != nil {
		return err
	}
	if err := t.carry(ctx, s.allButControlFiles); err != nil {
		return err
	}

	// finishDirs covers any directory that is newer than the journal.
	if err := t.finishDirs(); err != nil {
		return err
	}
	root, err := t.restoreDirs()
	if err != nil {
		return err
	}
	// An empty directory has had no batch to make its copy durable.
	if err := t.disk.sync(); err != nil {
		return err
	}
	if err := t.removeSourceDirs(); err != nil {
		return err
	}
	// The links are needed for as long as a power cut could bring a source name back.
	if err := t.sourceDisk.sync(); err != nil {
		return err
	}
	if err := t.settle(); err != nil {
		return err
	}
	if err := t.unbarSource(root); err != nil {
		return err
	}
	return t.declareDone()
}

// barSource marks the source and takes it from its owner, durably, before anything is deleted.
func (t *transfer) barSource(volumeID string) error {
	root := t.from.root
	note := fmt.Sprintf("%s at %s", markerPrefix(volumeID), t.work.home.path)
	err := despiteMode(root, func() error { return unix.Symlinkat(note[:min(len(note), 1000)], root.fd, markerName) }) // XFS takes 1024 bytes
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return root.wrap("create", markerName, err)
	}
	t.step("source marked")
	if err := seal(root); err != nil {
		return err
	}
	if err := root.sync(); err != nil {
		return err
	}
	t.step("source sealed")
	return nil
}

// removeSourceDirs uses rmdir, which refuses a directory in which a file has turned up meanwhile.
func (t *transfer) removeSourceDirs() error {
	err := t.from.walk(nil, func(e entry) error {
		defer t.step("source directory removed")
		err := despiteMode(e.parent, func() error { return e.parent.rmdir(e.name) })
		if errors.Is(err, unix.ENOTEMPTY) {
			return changedError(e.String())
		}
		return err
	})
	if err != nil {
		return err
	}
	name, err := t.from.anyName()
	if name != "" {
		return changedError(t.from.root.path)
	}
	return err
}

// unbarSource leaves the empty source as its owner had it, ready to be a mount point.
func (t *transfer) unbarSource(original attrs) error {
	root := t.from.root
	if err := root.unlink(markerName); err != nil {
		return err
	}
	t.step("source unmarked")
	if err := original.apply(root, "."); err != nil {
		return err
	}
	return root.sync()
}

package keys

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/tdefs/tdefs/internal/disk"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/flock"
)

const (
	lockSuffix = ".lock"
	tempSuffix = ".tmp"
	lockWait   = 30 * time.Second
)

// testHookStep runs before each step of a write, for tests to fail or crash there.
var testHookStep = func(string) error { return nil }

// lockedFile is the right to replace a keyring.
type lockedFile struct {
	path string // with links resolved, so that the rename keeps them
	lock *os.File
}

// ownership is what a new file takes over from the one it replaces, so that an
// update by root does not lock out the volume's owner.
type ownership struct {
	uid, gid int
	mode     fs.FileMode
}

// ownershipOf falls back, for a keyring that is missing, on the directory's owner.
func ownershipOf(path string) (*ownership, error) {
	mode := fs.FileMode(0o600)
	info, err := os.Stat(path)
	if err == nil {
		mode = info.Mode().Perm()
	} else if info, err = os.Stat(filepath.Dir(path)); err != nil {
		return nil, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	return &ownership{int(stat.Uid), int(stat.Gid), mode}, nil
}

func (o *ownership) apply(f *os.File) error {
	err := f.Chown(o.uid, o.gid)
	// An ordinary user cannot give a file away, and must still be able to update.
	if err != nil && os.Geteuid() == 0 {
		return err
	}
	return f.Chmod(o.mode)
}

// lockFile takes the update lock. It is a file of its own, never removed,
// because the keyring's inode changes with every update.
func lockFile(ctx context.Context, path string) (*lockedFile, error) {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	lock, err := openLock(path)
	if err != nil {
		return nil, writeFailure(path, err)
	}
	file := &lockedFile{path, lock}
	if err = flock.Wait(ctx, lock, lockWait); err == nil {
		return file, nil
	}
	file.unlock()
	if errors.Is(err, flock.ErrHeld) {
		return nil, failure.New(failure.Busy, "cannot update %s: %w", path, ErrBusy).WithHint("try again when it has finished")
	}
	return nil, fmt.Errorf("cannot lock %s: %w", lock.Name(), err)
}

func openLock(keyring string) (*os.File, error) {
	// NFS grants an exclusive lock only on a file that is open for writing.
	const flags = os.O_RDWR | syscall.O_NOFOLLOW | syscall.O_NONBLOCK
	owner, err := ownershipOf(keyring)
	if err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(keyring+lockSuffix, flags|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return os.OpenFile(keyring+lockSuffix, flags, 0)
	} else if err != nil {
		return nil, err
	}
	owner.mode = 0o600
	if err := owner.apply(lock); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

func (f *lockedFile) unlock() { _ = f.lock.Close() }

// replace leaves either the old keyring or the new one, wherever it is stopped.
func (f *lockedFile) replace(data []byte) error {
	if err := f.write(f.path, data); err != nil {
		return err
	}
	return f.syncName()
}

// write puts a whole, synced file at path, which is the keyring's or beside it.
func (f *lockedFile) write(path string, data []byte) error {
	temp := f.path + tempSuffix
	owner, err := ownershipOf(f.path)
	if err != nil {
		return writeFailure(f.path, err)
	}
	// Under the lock, a file of this name can only be the remains of a crash.
	if err := os.Remove(temp); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return writeFailure(f.path, err)
	}
	if err := writeNew(temp, data, owner); err != nil {
		return writeFailure(f.path, err)
	}
	if err := step("rename", func() error { return os.Rename(temp, path) }); err != nil {
		_ = os.Remove(temp)
		return writeFailure(f.path, err)
	}
	return nil
}

func (f *lockedFile) syncName() error {
	if err := step("sync directory", func() error { return syncDirectoryOf(f.path) }); err != nil {
		return failure.New(failure.Failed, "cannot make %s durable: %w", f.path, err).
			WithHint("the change is in place, but a crash could undo it: keep the old secret as well as the new")
	}
	return nil
}

func writeFailure(path string, cause error) error {
	err := fmt.Errorf("cannot update %s, which is unchanged: %w", path, cause)
	if disk.Full(cause) {
		return failure.WithHint(err, "%s, and try again", disk.Remedy(cause, path))
	}
	return err
}

// create writes a durable file where there is none.
func create(path string, data []byte) error {
	if err := writeNew(path, data, nil); err != nil {
		return err
	}
	return syncDirectoryOf(path)
}

// writeNew writes, syncs and reads back a new file, and removes it on failure.
func writeNew(path string, data []byte, owner *ownership) (err error) {
	var f *os.File
	if err := step("create", func() (err error) {
		f, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		return err
	}); err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, f.Close()); err != nil {
			_ = os.Remove(path)
		}
	}()
	if owner != nil {
		if err := step("own", func() error { return owner.apply(f) }); err != nil {
			return err
		}
	}
	if err := step("write", func() error { _, err := f.Write(data); return err }); err != nil {
		return err
	}
	if err := step("sync", f.Sync); err != nil {
		return err
	}
	return step("read back", func() error {
		back, err := readFile(path)
		if err == nil && !bytes.Equal(back, data) {
			return fmt.Errorf("%s does not read back as it was written", path)
		}
		return err
	})
}

func syncDirectoryOf(path string) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func step(name string, do func() error) error {
	if err := testHookStep(name); err != nil {
		return err
	}
	return do()
}

package mount

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/flock"
)

// immutableFlag is FS_IMMUTABLE_FL, which chattr +i sets.
const immutableFlag = 0x10

// Prepare checks that a store may be mounted on path, clears any dead tdefs
// mount from it, and returns it as the mount table spells it.
func Prepare(path, store string) (string, error) {
	point, err := Resolve(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", failure.New(failure.Failed, "mount point %s does not exist", path).WithHint("create it with mkdir")
	} else if err != nil {
		return "", fmt.Errorf("cannot use the mount point: %w", err)
	}
	if Within(point, store) {
		return "", failure.New(failure.Failed, "mount point %s is inside the store %s", point, store).
			WithHint("choose a directory outside the store")
	}
	if err := clearDead(point); err != nil {
		return "", err
	}
	return point, checkEmpty(point)
}

func clearDead(point string) error {
	for {
		table, err := ReadTable()
		if err != nil {
			return err
		}
		m, ok := table.At(point)
		if !ok || !m.IsTdefs() {
			return nil
		}
		if Probe(point) != Dead {
			return failure.New(failure.Busy, "store %s is already mounted at %s", m.Source, point).
				WithHint("unmount it first, with 'tdefs unmount'")
		}
		// Not even a dead mount is detached while busy: its users would reach
		// the new one by path, holding none of the locks that they think they do.
		if err := Unmount(m); err != nil {
			return fmt.Errorf("a dead mount is in the way: %w", err)
		}
	}
}

func checkEmpty(point string) error {
	dir, err := os.OpenFile(point, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return fmt.Errorf("cannot use the mount point: %w", err)
	}
	defer dir.Close() //nolint:errcheck // only read
	names, err := dir.Readdirnames(1)
	if errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot use the mount point: %w", err)
	}
	return failure.New(failure.Failed, "mount point %s is not empty: it holds %q", point, names[0]).
		WithHint("what is there is not encrypted; move it away, or into the store with 'tdefs import'")
}

// Guard is the state of a bare mount point's immutable flag, which keeps
// anything from being written there in the clear while the mount is absent.
type Guard struct {
	Set     bool   `json:"set"`               // it was off, and this mount set it
	Problem string `json:"problem,omitempty"` // why root could not set it
}

// Claim guards a mount point that Prepare returned, and calls mount. If that
// fails, it leaves the directory as it was.
func Claim(point, store string, mount func() error) (Guard, error) {
	var guard Guard
	dir, err := os.OpenFile(point, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return guard, fmt.Errorf("cannot use the mount point: %w", err)
	}
	defer dir.Close() //nolint:errcheck // only read
	// The lock keeps two mounts that start together from stacking. Whoever can
	// read the directory can take it, so it must not be able to stop a mount.
	_ = flock.Wait(context.Background(), dir, 10*time.Second)
	if _, err := Prepare(point, store); err != nil {
		return guard, err
	}
	if os.Geteuid() == 0 {
		if guard.Set, err = setImmutable(dir, true); err != nil {
			guard.Problem = err.Error()
		}
	}
	if err := mount(); err != nil {
		if guard.Set {
			_, _ = setImmutable(dir, false) // the mount's error is the one to report
		}
		return Guard{}, err
	}
	return guard, nil
}

// Unguard takes the immutable flag off a bare mount point.
func Unguard(point string) error {
	dir, err := os.OpenFile(point, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close() //nolint:errcheck // only read
	if _, err := setImmutable(dir, false); err != nil {
		return fmt.Errorf("cannot take the immutable flag off %s: %w", point, err)
	}
	return nil
}

func setImmutable(dir *os.File, on bool) (changed bool, err error) {
	flags, err := unix.IoctlGetUint32(int(dir.Fd()), unix.FS_IOC_GETFLAGS)
	if err == nil && (flags&immutableFlag != 0) != on {
		err = unix.IoctlSetPointerInt(int(dir.Fd()), unix.FS_IOC_SETFLAGS, int(flags^immutableFlag))
		changed = err == nil
	}
	if errors.Is(err, unix.ENOTTY) || errors.Is(err, unix.EOPNOTSUPP) {
		err = errors.New("its file system has no such flag")
	}
	return changed, err
}

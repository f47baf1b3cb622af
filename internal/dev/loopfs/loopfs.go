// Package loopfs makes file systems on loop images, for tests that fill a
// disk or cut its power. It needs root, and touches only the images and loop
// devices that it makes.
package loopfs

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/loop"
)

// Type is a kind of file system.
type Type string

// The file systems that tdefs supports. XFS needs 300 MiB or more, and btrfs 128.
const (
	Ext4  Type = "ext4"
	XFS   Type = "xfs"
	Btrfs Type = "btrfs"
)

const (
	ioctlShutdown = 0x8004587D // EXT4_IOC_SHUTDOWN and XFS_IOC_GOINGDOWN
	noLogFlush    = 2
	timeout       = 2 * time.Minute
)

// FS is a file system on an image of its own. PowerCut may be called beside
// other processes' I/O; the methods must not be called concurrently.
type FS struct {
	// Dir is the mount point.
	Dir string

	kind    Type
	image   string
	device  *os.File // held open, so that the device stays ours while unmounted
	mounted bool
}

// New makes a sparse image of size bytes under dir, formats it, passing
// mkfsArgs on, and mounts it under dir.
func New(dir string, kind Type, size int64, mkfsArgs ...string) (_ *FS, err error) {
	if kind != Ext4 && kind != XFS && kind != Btrfs {
		return nil, fmt.Errorf("unknown file system %q: want ext4, xfs or btrfs", kind)
	}
	image, err := os.CreateTemp(dir, "disk*.img")
	if err != nil {
		return nil, err
	}
	defer image.Close() //nolint:errcheck // nothing is written through it
	name := image.Name()
	f := &FS{Dir: name[:len(name)-len(filepath.Ext(name))], kind: kind, image: name}
	defer func() {
		if err != nil {
			err = errors.Join(err, f.Close())
		}
	}()

	if err := image.Truncate(size); err != nil {
		return nil, err
	}
	args := []string{"-q"}
	if kind == Ext4 {
		// Small images would get 1 KiB blocks, unlike any real disk.
		args = append(args, "-F", "-b", "4096", "-m", "0")
	}
	args = append(append(args, mkfsArgs...), name)
	if err := whileBusy(func() error { return format(kind, args) }); err != nil {
		return nil, err
	}
	if f.device, err = loop.Attach(image, 0, 0); err != nil {
		return nil, err
	}
	if err := f.Mount(); err != nil {
		return nil, err
	}
	return f, nil
}

// Available returns why this machine cannot make a file system of that kind,
// or nil if it can.
func Available(kind Type) error {
	if err := unix.Access(loop.Control, unix.R_OK|unix.W_OK); err != nil {
		return fmt.Errorf("%s: %w", loop.Control, err)
	}
	_, err := exec.LookPath(mkfs(kind))
	return err
}

// format gives EBUSY if mkfs.btrfs could not look at the source of every mount,
// as while another test's disk has no power.
func format(kind Type, args []string) error {
	out, err := exec.Command(mkfs(kind), args...).CombinedOutput()
	if err == nil {
		return nil
	}
	if bytes.Contains(out, []byte("cannot check mount status")) {
		err = unix.EBUSY
	}
	return fmt.Errorf("mkfs.%s: %w: %s", kind, err, out)
}

func mkfs(kind Type) string {
	name := "mkfs." + string(kind)
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	return "/sbin/" + name
}

// Device returns the path of the loop device.
func (f *FS) Device() string { return f.device.Name() }

// Mount mounts the file system, which replays its journal.
func (f *FS) Mount() error {
	if err := os.MkdirAll(f.Dir, 0o755); err != nil {
		return err
	}
	// Another process that probes for a free loop device claims ours for a moment.
	err := whileBusy(func() error { return unix.Mount(f.Device(), f.Dir, string(f.kind), 0, "") })
	if err != nil {
		return fmt.Errorf("mount %s on %s: %w", f.Device(), f.Dir, err)
	}
	f.mounted = true
	return nil
}

// Unmount unmounts the file system and waits until the kernel has let go of
// the device, so that the next Mount sees only what is on the image.
func (f *FS) Unmount() error {
	if !f.mounted {
		return nil
	}
	if err := whileBusy(func() error { return unix.Unmount(f.Dir, 0) }); err != nil {
		return fmt.Errorf("unmount %s: %w", f.Dir, err)
	}
	f.mounted = false
	// A mount namespace made meanwhile holds a copy of the mount. Removing
	// the mount point detaches every copy.
	if err := os.Remove(f.Dir); err != nil {
		return err
	}
	err := whileBusy(func() error {
		fd, err := unix.Open(f.Device(), unix.O_RDONLY|unix.O_EXCL|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		return unix.Close(fd)
	})
	if err != nil {
		return fmt.Errorf("wait for %s to be released: %w", f.Device(), err)
	}
	return nil
}

// Remount unmounts and mounts again. Whatever uses the file system must have
// been stopped.
func (f *FS) Remount() error {
	if err := f.Unmount(); err != nil {
		return err
	}
	if f.kind == Btrfs {
		if err := f.limitDevice(0); err != nil {
			return err
		}
	}
	return f.Mount()
}

// PowerCut stops the file system without flushing anything. All I/O fails
// until Remount, after which unsynced data is gone.
func (f *FS) PowerCut() error {
	// Most kernels cannot shut btrfs down, so its device is cut off short of the
	// first superblock. A write may still reach the cache, but no sync succeeds.
	if f.kind == Btrfs {
		return f.limitDevice(4096)
	}
	dir, err := os.Open(f.Dir)
	if err != nil {
		return err
	}
	defer dir.Close() //nolint:errcheck // only read
	// On any other file system the ioctl would stop a disk of the machine.
	if err := f.owns(dir); err != nil {
		return fmt.Errorf("refusing to cut the power: %w", err)
	}
	if err := unix.IoctlSetPointerInt(int(dir.Fd()), ioctlShutdown, noLogFlush); err != nil {
		return fmt.Errorf("shut down %s: %w", f.Dir, err)
	}
	return nil
}

// Close unmounts the file system, frees the device and removes the image.
func (f *FS) Close() error {
	err := f.Unmount()
	if f.device != nil {
		err = errors.Join(err, f.device.Close())
		f.device = nil
	}
	return errors.Join(err, os.RemoveAll(f.image))
}

// whileBusy repeats try while it gives EBUSY, as it does until processes that
// were just killed have closed their files.
func whileBusy(try func() error) error {
	deadline := time.Now().Add(timeout)
	for {
		if err := try(); !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

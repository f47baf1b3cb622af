// Package image keeps an XFS file system of a chosen size in a file, and mounts
// it through a loop device. It touches only that file and its mount point.
//
// The kernel then enforces the size, for the daemon and for the direct path
// alike, with ENOSPC at the write. A sync inside reaches the disk, because a
// loop device answers a flush by syncing its file. All of the file is allocated
// beforehand, because a full disk beneath a loop device is an I/O error above it.
//
// It is XFS because that has no fixed number of inodes, needs no background
// work after mkfs, and grows online with CAP_SYS_ADMIN alone.
package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/flock"
	"github.com/tdefs/tdefs/internal/loop"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/progress"
)

const (
	// Unit is what every size is a multiple of.
	Unit = 1 << 20
	// MaxSize is the limit of a size: with the overhead, ext4's largest file.
	MaxSize = 16<<40 - 1<<30
	// releaseTimeout is how long the kernel or a killed process may take to let go of an image.
	releaseTimeout = 30 * time.Second
)

// Image is the file and its mount point, which exists only while it is mounted.
type Image struct{ Path, Point string }

// Room returns the largest size for which dir's file system has space.
func Room(dir string) (int64, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(dir, &st); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	free := int64(st.Bavail) * st.Frsize
	if free < minFileSize {
		return 0, nil
	}
	return min((free-overhead)/Unit*Unit, MaxSize), nil
}

// Create makes the file, for a file system that holds size bytes. The error
// wraps ENOSPC if the disk lacks the space.
func (i Image) Create(size int64) error {
	f, err := os.OpenFile(i.Path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(extend(f, fileSize(size)), f.Close())
}

// extend makes f at least length bytes long, all of them allocated, or leaves it as it was.
func extend(f *os.File, length int64) error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	more := length - info.Size()
	if more <= 0 {
		return f.Sync() // the last call may have been cut short
	}
	// Asked first, since an allocation that fails fills the disk for a moment.
	var st unix.Statfs_t
	if err := unix.Fstatfs(int(f.Fd()), &st); err != nil {
		return err
	}
	if free := int64(st.Bavail) * st.Frsize; free < more {
		return failure.New(failure.Failed, "%s more is needed, and %s is free: %w", progress.Bytes(more), progress.Bytes(free), unix.ENOSPC)
	}
	if err := unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, info.Size(), more); err != nil {
		return errors.Join(&fs.PathError{Op: "allocate", Path: f.Name(), Err: err}, f.Truncate(info.Size()))
	}
	return errors.Join(f.Truncate(length), f.Sync())
}

// CheckAllocated returns an error unless all of the file has its space. A sparse
// copy lacks some, and so does an image whose file system has been trimmed.
func (i Image) CheckAllocated() error {
	var st unix.Stat_t
	if err := unix.Stat(i.Path, &st); err != nil {
		return &fs.PathError{Op: "stat", Path: i.Path, Err: err}
	}
	if st.Blocks*512 < st.Size {
		return fmt.Errorf("%s has holes, so a full disk would give I/O errors; the next mount fills them if it can", i.Path)
	}
	return nil
}

// lock opens the file for one user at a time. A loop device keeps the lock for
// as long as it has the file, in whatever namespace it is mounted, so the file
// system is never mounted twice, which would destroy it.
func (i Image) lock(ctx context.Context) (*os.File, error) {
	f, err := os.OpenFile(i.Path, os.O_RDWR|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if err = flock.Wait(ctx, f, releaseTimeout); err == nil {
		return f, nil
	}
	_ = f.Close()
	if errors.Is(err, flock.ErrHeld) {
		return nil, failure.New(failure.Busy, "%s is still in use", i.Path).
			WithHint("a process has a file open in it; 'losetup -j' names its device")
	}
	return nil, err
}

// device returns the loop device that is mounted on the mount point, or "".
func (i Image) device() (string, error) {
	table, err := mount.ReadTable()
	m, _ := table.At(i.Point)
	return m.Source, err
}

// Mount mounts the file system unless it is mounted, and limits it to size bytes.
func (i Image) Mount(ctx context.Context, size int64) error {
	device, err := i.device()
	if err == nil && device == "" {
		err = i.attach(ctx)
	}
	if err != nil {
		return err
	}
	return i.Limit(size)
}

func (i Image) attach(ctx context.Context) error {
	f, err := i.lock(ctx)
	if err != nil {
		return err
	}
	defer f.Close() //nolint:errcheck // the device writes to it
	if info, err := f.Stat(); err == nil && i.CheckAllocated() != nil {
		// A lack of space is no reason to keep a database down.
		_ = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, info.Size())
	}
	// Direct I/O keeps the ciphertext from being cached twice.
	device, err := loop.Attach(f, blockSize, unix.LO_FLAGS_DIRECT_IO)
	if err != nil {
		return failure.WithHint(err, "the node needs the kernel module loop, and a container the node's /dev")
	}
	defer device.Close() //nolint:errcheck // the mount holds it
	if err := os.MkdirAll(i.Point, 0o700); err != nil {
		return err
	}
	if err := unix.Mount(device.Name(), i.Point, "xfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return failure.New(failure.Failed, "cannot mount the XFS file system in %s: %w", i.Path, err).
			WithHint("see the node's kernel log; it needs the module xfs")
	}
	return nil
}

// Unmount returns once all is written to the file and the kernel has let go of it.
func (i Image) Unmount(ctx context.Context) error {
	if device, err := i.device(); err != nil {
		return err
	} else if device != "" {
		if err := i.unmount(); err != nil {
			return err
		}
	}
	// This also ends the copies of the mount in other namespaces.
	if err := os.Remove(i.Point); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	f, err := i.lock(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// unmount allows a moment for a daemon that has unlocked its store to exit.
func (i Image) unmount() error {
	err := unix.Unmount(i.Point, unix.UMOUNT_NOFOLLOW)
	for deadline := time.Now().Add(5 * time.Second); errors.Is(err, unix.EBUSY) && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
		err = unix.Unmount(i.Point, unix.UMOUNT_NOFOLLOW)
	}
	if errors.Is(err, unix.EBUSY) {
		return failure.New(failure.Busy, "cannot unmount %s: it is in use", i.Point).
			WithHint("a backup or another tdefs command may be running on the store")
	} else if err != nil {
		return &fs.PathError{Op: "unmount", Path: i.Point, Err: err}
	}
	return nil
}

package image

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	blockSize = 4096
	// logSize is the size of XFS's journal, for a file of up to 128 GiB.
	logSize = 64 << 20
	// overhead adds the blocks that XFS keeps for finishing writes when it is full.
	overhead = logSize + 32<<20
	// minFileSize is the least that mkfs.xfs takes.
	minFileSize = 300 << 20
	// maxInodeShare is the percentage of the space that inodes may take.
	maxInodeShare = 25

	ioctlGrow    = 0x4010586e // XFS_IOC_FSGROWFSDATA
	ioctlReserve = 0xc0105872 // XFS_IOC_SET_RESBLKS
)

// fileSize returns the length of an image that holds size bytes.
func fileSize(size int64) int64 { return max(size+overhead, minFileSize) }

// Format makes a new file system in the file, in place of any that it holds.
func (i Image) Format(ctx context.Context) error {
	if err := i.Unmount(ctx); err != nil {
		return err
	}
	f, err := i.lock(ctx)
	if err != nil {
		return err
	}
	defer f.Close() //nolint:errcheck // synced below
	// -K keeps the file allocated. Without reflinks, an overwrite needs no space.
	cmd := exec.CommandContext(ctx, "mkfs.xfs", "-q", "-f", "-K", "-m", "reflink=0",
		"-s", fmt.Sprint("size=", blockSize), "-i", fmt.Sprint("maxpct=", maxInodeShare), i.Path)
	cmd.ExtraFiles = []*os.File{f} // so that it keeps the lock if this process is killed
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("mkfs.xfs (package xfsprogs): %w: %s", err, bytes.TrimSpace(output))
	}
	return f.Sync()
}

// Grow enlarges the mounted file system to hold size bytes. Limit must follow.
// The error wraps ENOSPC if the disk lacks the space.
func (i Image) Grow(size int64) error {
	path, err := i.device()
	if err != nil {
		return err
	} else if path == "" {
		return fmt.Errorf("%s is not mounted", i.Path)
	}
	f, err := os.OpenFile(i.Path, os.O_RDWR|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer f.Close() //nolint:errcheck // synced by extend
	// The file's new length is durable before the file system counts on it.
	if err := extend(f, fileSize(size)); err != nil {
		return err
	}
	// It may be longer than was asked, after a call that was cut short, and XFS must not be told to shrink.
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if err := ioctl(path, "resize", unix.LOOP_SET_CAPACITY, nil); err != nil {
		return err
	}
	return ioctl(i.Point, "grow", ioctlGrow, unsafe.Pointer(&struct {
		blocks        uint64
		inodeShare, _ uint32
	}{blocks: uint64(info.Size() / blockSize), inodeShare: maxInodeShare}))
}

// Limit keeps all but size bytes of the mounted file system from its users,
// which matters where it is larger because mkfs.xfs makes none smaller. It
// lasts until the unmount.
func (i Image) Limit(size int64) error {
	blocks := [2]uint64{uint64((fileSize(size) - logSize - size) / blockSize)}
	return ioctl(i.Point, "limit", ioctlReserve, unsafe.Pointer(&blocks))
}

func ioctl(path, action string, request uintptr, argument unsafe.Pointer) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), request, uintptr(argument)); errno != 0 {
		err = &fs.PathError{Op: action, Path: path, Err: errno}
	}
	return errors.Join(err, f.Close())
}

package main

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
)

// eagerExt4 stops ext4 from initialising itself during the slices.
var eagerExt4 = []string{"-E", "lazy_itable_init=0,lazy_journal_init=0"}

// imageSize is room for one contender's data. Images are sparse.
func (s sizes) imageSize() int64 { return int64(8192+40*s.Scale+4*s.FileMiB) * mib }

// mountDisk puts every contender's data on one new file system in a loop image.
func (l *lab) mountDisk(kind loopfs.Type) error {
	if err := loopfs.Available(kind); err != nil {
		return fmt.Errorf("-disk needs root and mkfs.%s: %w", kind, err)
	}
	var args []string
	if kind == loopfs.Ext4 {
		args = append([]string{"-j", "-T", "largefile", "-N", "100000"}, eagerExt4...)
	}
	fs, err := loopfs.New(l.work, kind, l.imageSize()*int64(len(l.contenders)), args...)
	if err != nil {
		return err
	}
	l.runEnd.add(fs.Close)
	l.data = fs.Dir
	// A real disk has no second page cache beneath its file system.
	return withFile(fs.Device(), func(device *os.File) error {
		return os.NewSyscallError("turn on the loop device's direct I/O", unix.IoctlSetInt(int(device.Fd()), unix.LOOP_SET_DIRECT_IO, 1))
	})
}

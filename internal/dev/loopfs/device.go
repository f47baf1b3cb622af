package loopfs

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// owns returns an error unless file lies on f's loop device, and that device
// is backed by f's image.
func (f *FS) owns(file *os.File) error {
	if f.device == nil {
		return os.ErrClosed
	}
	var opened, device, image unix.Stat_t
	err := errors.Join(
		unix.Fstat(int(file.Fd()), &opened),
		unix.Fstat(int(f.device.Fd()), &device),
		unix.Stat(f.image, &image),
	)
	if err != nil {
		return err
	}
	if opened.Dev != device.Rdev {
		return fmt.Errorf("%s is not on %s", file.Name(), f.Device())
	}
	backing, err := unix.IoctlLoopGetStatus64(int(f.device.Fd()))
	if err != nil {
		return err
	}
	if backing.Device != image.Dev || backing.Inode != image.Ino {
		return fmt.Errorf("%s is not backed by %s", f.Device(), f.image)
	}
	return nil
}

// limitDevice makes all I/O past size bytes fail, or lifts the limit if size is 0.
func (f *FS) limitDevice(size uint64) error {
	if f.device == nil {
		return os.ErrClosed
	}
	status, err := unix.IoctlLoopGetStatus64(int(f.device.Fd()))
	if err == nil {
		status.Sizelimit = size
		err = unix.IoctlLoopSetStatus64(int(f.device.Fd()), status)
	}
	if err != nil {
		return fmt.Errorf("resize %s: %w", f.Device(), err)
	}
	return nil
}

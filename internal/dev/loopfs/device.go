package loopfs

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const loopControl = "/dev/loop-control"

// attach binds image to a free loop device, which frees itself once it is
// closed and unmounted.
func attach(image *os.File) (*os.File, error) {
	control, err := os.OpenFile(loopControl, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close() //nolint:errcheck // nothing is written through it

	config := unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	var device *os.File
	// Asking for a free device does not reserve it. Configuring is atomic,
	// and whoever loses that race gets EBUSY and asks again.
	err = whileBusy(func() error {
		n, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return err
		}
		device, err = os.OpenFile(fmt.Sprintf("/dev/loop%d", n), os.O_RDWR, 0)
		if errors.Is(err, unix.ENXIO) {
			return unix.EBUSY // it is being torn down
		}
		if err != nil {
			return err
		}
		if err := unix.IoctlLoopConfigure(int(device.Fd()), &config); err != nil {
			return errors.Join(err, device.Close())
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("attach %s to a loop device: %w", image.Name(), err)
	}
	return device, nil
}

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

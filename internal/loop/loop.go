// Package loop binds a file to a loop device. It touches only the device that
// it is given by the kernel, and needs root.
package loop

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Control is the device that hands out loop devices.
const Control = "/dev/loop-control"

const attachTimeout = time.Minute

// Attach binds image to a free loop device, which frees itself once it is
// closed and unmounted. Until then it keeps image's open file, and so any flock
// on it. A blockSize of 0 means 512, and flags are unix.LO_FLAGS_ values.
func Attach(image *os.File, blockSize, flags uint32) (*os.File, error) {
	control, err := os.OpenFile(Control, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close() //nolint:errcheck // nothing is written through it

	config := unix.LoopConfig{Fd: uint32(image.Fd()), Size: blockSize, Info: unix.LoopInfo64{Flags: flags | unix.LO_FLAGS_AUTOCLEAR}}
	copy(config.Info.File_name[:unix.LO_NAME_SIZE-1], image.Name())
	// Asking for a free device does not reserve it. Configuring is atomic, and
	// whoever loses that race gets EBUSY. ENXIO is a device being torn down.
	for deadline := time.Now().Add(attachTimeout); ; time.Sleep(5 * time.Millisecond) {
		device, err := configureFree(control, &config)
		if err == nil {
			return device, nil
		}
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) || time.Now().After(deadline) {
			return nil, fmt.Errorf("cannot attach %s to a loop device: %w", image.Name(), err)
		}
	}
}

func configureFree(control *os.File, config *unix.LoopConfig) (*os.File, error) {
	n, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, err
	}
	device, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", n), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlLoopConfigure(int(device.Fd()), config); err != nil {
		return nil, errors.Join(err, device.Close())
	}
	return device, nil
}

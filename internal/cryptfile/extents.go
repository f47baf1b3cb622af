package cryptfile

import (
	"errors"
	"math"
	"unsafe"

	"golang.org/x/sys/unix"
)

// FS_IOC_FIEMAP and its extents' flags.
const (
	ioctlExtents    = 0xC020660B
	extentLast      = 0x1
	extentUnwritten = 0x800
)

// extentMap is struct fiemap, with room for some extents.
type extentMap struct {
	start, length          uint64
	_, mapped, capacity, _ uint32
	extents                [64]struct {
		logical, _, length uint64
		_                  [2]uint64
		flags              uint32
		_                  [3]uint32
	}
}

// Reserved calls visit for each range of the content of the stored file fd that
// is allocated but not written, which a seek takes for a hole. Ranges may lie
// past the end. On a file system that cannot tell, there are none.
func Reserved(fd int, visit func(offset, length int64) error) error {
	for next := uint64(HeaderSize); ; {
		m := extentMap{start: next, length: math.MaxUint64 - next}
		m.capacity = uint32(len(m.extents))
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), ioctlExtents, uintptr(unsafe.Pointer(&m)))
		if errors.Is(errno, errors.ErrUnsupported) || errno == unix.ENOTTY {
			return nil
		} else if errno != 0 {
			return errno
		}
		for _, e := range m.extents[:m.mapped] {
			start := max(next, e.logical)
			next = e.logical + e.length
			// Allocate adds the trailer's room again.
			if e.flags&extentUnwritten != 0 && next > start+TrailerSize {
				if err := visit(int64(start-HeaderSize), int64(next-start-TrailerSize)); err != nil {
					return err
				}
			}
			if e.flags&extentLast != 0 {
				return nil
			}
		}
		if m.mapped == 0 {
			return nil
		}
	}
}

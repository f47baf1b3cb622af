package transfer

import (
	"errors"
	"io"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
)

const (
	windowSize = 1 << 20
	// directAlignment satisfies O_DIRECT on every common device.
	directAlignment = 4096
)

type window [windowSize + directAlignment]byte

var windows = sync.Pool{New: func() any { return new(window) }}

// A diskReader reads a synced file from the device rather than the page
// cache, which would agree with what was written whatever the disk holds.
// It reads a window at a time, so a small file and its header cost one request.
type diskReader struct {
	cryptfile.Backing
	fd     int
	direct bool

	window *window
	start  int64  // the offset of held
	held   []byte // part of window
}

// readFromDisk returns a reader that must be released.
func readFromDisk(f *os.File) *diskReader {
	r := &diskReader{Backing: cryptfile.OS(f), fd: int(f.Fd()), window: windows.Get().(*window)}
	// This alone has to do where O_DIRECT is refused. It is only advice, but
	// the kernel takes it for pages that are clean and not mapped, as these are.
	_ = unix.Fadvise(r.fd, 0, 0, unix.FADV_DONTNEED)
	r.direct = r.setFlags(unix.O_DIRECT) == nil
	return r
}

func (r *diskReader) release() { windows.Put(r.window) }

func (r *diskReader) setFlags(flags int) error {
	_, err := unix.FcntlInt(uintptr(r.fd), unix.F_SETFL, flags|unix.O_NOATIME)
	if errors.Is(err, unix.EPERM) {
		_, err = unix.FcntlInt(uintptr(r.fd), unix.F_SETFL, flags)
	}
	return err
}

func (r *diskReader) ReadAt(p []byte, offset int64) (int, error) {
	done := 0
	for done < len(p) {
		at := offset + int64(done)
		if !r.holds(at) {
			if err := r.fill(at &^ (directAlignment - 1)); err != nil {
				return done, err
			}
			if !r.holds(at) {
				return done, io.EOF
			}
		}
		done += copy(p[done:], r.held[at-r.start:])
	}
	return done, nil
}

func (r *diskReader) holds(offset int64) bool {
	return r.start <= offset && offset < r.start+int64(len(r.held))
}

func (r *diskReader) fill(start int64) error {
	skip := -uintptr(unsafe.Pointer(r.window)) % directAlignment
	buf := r.window[skip:][:windowSize]
	r.start, r.held = start, nil
	for {
		n, err := unix.Pread(r.fd, buf, start)
		switch {
		case err == nil:
			r.held = buf[:n]
			return nil
		case errors.Is(err, unix.EINVAL) && r.direct: // the device wants a larger alignment
			r.direct = false
			if err := r.setFlags(0); err != nil {
				return err
			}
		case !errors.Is(err, unix.EINTR):
			return err
		}
	}
}

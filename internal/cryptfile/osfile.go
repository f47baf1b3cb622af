package cryptfile

import (
	"errors"
	"io"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// streamSize is the size from which a read or a write is taken for part of a stream.
const streamSize = 128 << 10

// osFile is a Backing on a descriptor. It calls the kernel directly: os.File
// hides the count of a short write, and has none of the flags.
type osFile struct {
	file *os.File
	fd   int
	// noDontCache is set once the kernel has refused RWF_DONTCACHE.
	noDontCache atomic.Bool
	behind      writeBehind
}

// OS returns a Backing on f, which it closes when it is closed.
func OS(f *os.File) Backing {
	return &osFile{file: f, fd: int(f.Fd()), behind: writeBehind{file: f}}
}

// restart repeats a call that a signal interrupted.
func restart(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func (o *osFile) ReadAt(p []byte, offset int64) (int, error) {
	// The kernel caches the plaintext, so a second, encrypted copy would only
	// halve the cache. Headers and edge cells are read again, and stay.
	once := offset >= HeaderSize && len(p) >= 4096 && !o.behind.keep.Load()
	done := 0
	for done < len(p) {
		n, err := o.read(p[done:], offset+int64(done), once)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return done, err
		case n == 0:
			return done, io.EOF
		default:
			done += n
		}
	}
	return done, nil
}

func (o *osFile) read(p []byte, offset int64, once bool) (int, error) {
	if once && !o.noDontCache.Load() {
		// unix.Preadv2 would allocate its vector.
		vector := unix.Iovec{Base: &p[0]}
		vector.SetLen(len(p))
		n, _, errno := unix.Syscall6(unix.SYS_PREADV2, uintptr(o.fd), uintptr(unsafe.Pointer(&vector)), 1,
			uintptr(offset), uintptr(offset>>32), unix.RWF_DONTCACHE)
		if errno == 0 {
			return int(n), nil
		}
		if errno != unix.EOPNOTSUPP && errno != unix.ENOSYS {
			return 0, errno
		}
		o.noDontCache.Store(true)
	}
	n, err := unix.Pread(o.fd, p, offset)
	if once && n > 0 {
		o.dropCache(offset, int64(n))
	}
	return n, err
}

// dropCache evicts what a read brought in. The kernel evicts only folios that
// lie wholly in the range, so a stream's range starts a large folio earlier.
func (o *osFile) dropCache(offset, length int64) {
	if !o.behind.mu.TryRLock() {
		return // see seek
	}
	defer o.behind.mu.RUnlock()
	const largestFolio = 2 << 20
	start := offset
	if length >= streamSize {
		start = max(HeaderSize, offset-largestFolio)
	}
	_ = unix.Fadvise(o.fd, start, offset+length-start, unix.FADV_DONTNEED) // only advice
}

func (o *osFile) WriteAt(p []byte, offset int64) (int, error) {
	done := 0
	for done < len(p) {
		n, err := unix.Pwrite(o.fd, p[done:], offset+int64(done))
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return done, err
		case n == 0:
			return done, io.ErrShortWrite
		default:
			done += n
		}
	}
	o.behind.wrote(offset, int64(done))
	return done, nil
}

func (o *osFile) Size() (int64, error) {
	var st unix.Stat_t
	err := unix.Fstat(o.fd, &st)
	return st.Size, err
}

func (o *osFile) Truncate(size int64) error {
	return restart(func() error { return unix.Ftruncate(o.fd, size) })
}

func (o *osFile) Allocate(mode Space, offset, length int64) error {
	flags := uint32(unix.FALLOC_FL_KEEP_SIZE)
	switch mode {
	case PunchHole:
		flags |= unix.FALLOC_FL_PUNCH_HOLE
	case ZeroRange:
		flags |= unix.FALLOC_FL_ZERO_RANGE
	}
	return restart(func() error { return unix.Fallocate(o.fd, flags, offset, length) })
}

func (o *osFile) Sync(dataOnly bool) error {
	o.behind.unsent.Store(0)
	sync := unix.Fsync
	if dataOnly {
		sync = unix.Fdatasync
	}
	err := o.writeBack(func() error { return sync(o.fd) })
	if err == nil {
		o.behind.synced()
	}
	return err
}

// writeBack makes a call that may report a failed write-back. The kernel keeps
// the unwritten pages, marked clean. They are dropped here, or the next daemon
// would take a header or clean slack from them that the disk does not have.
func (o *osFile) writeBack(call func() error) error {
	err := restart(call)
	if err != nil {
		_ = unix.Fadvise(o.fd, 0, 0, unix.FADV_DONTNEED) // the sync's error is the one to report
	}
	return err
}

func (o *osFile) WriteOut(offset, length int64) error {
	return o.writeBack(func() error {
		return unix.SyncFileRange(o.fd, offset, length, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
	})
}

func (o *osFile) StartWriteOut(offset, length int64) {
	if conn, err := o.file.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { _ = unix.SyncFileRange(int(fd), offset, length, unix.SYNC_FILE_RANGE_WRITE) })
	}
}

// AwaitThaw writes no bytes, which a frozen file system holds up like any write.
func (o *osFile) AwaitThaw() { _, _ = unix.Pwrite(o.fd, nil, 0) }

func (o *osFile) KeepCached() { o.behind.keep.Store(true) }

func (o *osFile) SeekData(offset int64) (int64, error) {
	return o.seek(offset, unix.SEEK_DATA)
}

func (o *osFile) SeekHole(offset int64) (int64, error) {
	return o.seek(offset, unix.SEEK_HOLE)
}

// seek keeps write-behind and dropCache away: the kernel takes a page for a hole if
// it is written back and dropped between its looks at the extent and at the cache.
func (o *osFile) seek(offset int64, whence int) (int64, error) {
	o.behind.mu.Lock()
	defer o.behind.mu.Unlock()
	return unix.Seek(o.fd, offset, whence)
}

func (o *osFile) Close() error {
	// A write-back under way would keep the descriptor open past this call.
	o.behind.mu.Lock()
	defer o.behind.mu.Unlock()
	o.behind.closing(o.fd)
	return o.file.Close()
}

package cryptfile

import (
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// writeBehindAfter is how much may be written to a file, with no sync, before
	// its pages are sent on their way to the device.
	writeBehindAfter = 2 << 20
	// Less than that is dropped from the cache after a sync too, if it is at least
	// leastDropped, but only once in dropInterval: a log syncs all the time.
	leastDropped = 64 << 10
	dropInterval = time.Second
)

var (
	cachePage = int64(os.Getpagesize())
	started   = time.Now()
)

// writeBehind starts a file's write-back early, and drops the ciphertext that
// has reached the device, since the kernel caches the plaintext.
//
// A database paces its own write-back with sync_file_range, which never reaches
// a FUSE daemon, so a checkpoint's pages would pile up until its fsync, and
// stall the WAL's behind them.
type writeBehind struct {
	file *os.File
	// keep is set if the ciphertext is the only cached copy.
	keep atomic.Bool

	unsent    atomic.Int64 // bytes since the last sync or write-back
	cached    atomic.Int64 // bytes since the last drop
	nextDrop  atomic.Int64 // as a time since started
	streaming atomic.Bool  // whether the last write was large
	// revisited is set by a small write that does not append whole pages. The
	// file's pages then stay until DropCached, since the next write may need them.
	revisited atomic.Bool
	queued    atomic.Bool

	// mu is held for reading while pages are sent or dropped.
	mu sync.RWMutex
}

// writeBehindQueue feeds one goroutine, since starting a write-back takes a
// while and the writer should not wait.
var writeBehindQueue = sync.OnceValue(func() chan<- *writeBehind {
	queue := make(chan *writeBehind, 256)
	go func() {
		for w := range queue {
			w.run()
		}
	}()
	return queue
})

func (w *writeBehind) wrote(offset, length int64) {
	w.streaming.Store(length >= streamSize)
	if offset >= HeaderSize && length < streamSize && (offset%cachePage != 0 || length%cachePage != TrailerSize) {
		w.revisited.Store(true)
	}
	w.cached.Add(length)
	if w.unsent.Add(length) >= writeBehindAfter {
		w.enqueue()
	}
}

// synced is called after a good sync, when the pages are clean.
func (w *writeBehind) synced() {
	cached, next := w.cached.Load(), w.nextDrop.Load()
	if w.drops() && (cached >= writeBehindAfter || cached >= leastDropped && int64(time.Since(started)) >= next) {
		w.enqueue()
	}
}

func (w *writeBehind) drops() bool {
	return !w.keep.Load() && (!w.revisited.Load() || w.streaming.Load())
}

func (w *writeBehind) enqueue() {
	if w.queued.Swap(true) {
		return
	}
	select {
	case writeBehindQueue() <- w:
	default:
		w.queued.Store(false)
	}
}

func (w *writeBehind) run() {
	w.mu.RLock()
	defer w.mu.RUnlock()
	send := w.unsent.Load() >= writeBehindAfter
	if send {
		w.unsent.Store(0)
	}
	w.queued.Store(false)
	conn, err := w.file.SyscallConn()
	if err != nil {
		return
	}
	// All of this is advice, and does nothing once the file is closed.
	_ = conn.Control(func(fd uintptr) {
		if send {
			// Without a wait, this leaves a failure for the next sync to report.
			_ = unix.SyncFileRange(int(fd), 0, 0, unix.SYNC_FILE_RANGE_WRITE)
		}
		if w.drops() {
			w.drop(int(fd))
		}
	})
}

// closing drops what no later round will. It needs mu. A small file that was
// never synced is left alone, since a drop would start its write-back.
func (w *writeBehind) closing(fd int) {
	sent := w.cached.Load() - w.unsent.Load()
	if !w.drops() || !w.queued.Load() && sent < leastDropped && w.nextDrop.Load() == 0 {
		return
	}
	// A deleted file's pages go with it, and need not be written.
	if st := new(unix.Stat_t); unix.Fstat(fd, st) == nil && st.Nlink > 0 {
		w.drop(fd)
	}
}

// DropCached evicts the file's ciphertext from the page cache, as far as it is
// on the device, and starts the write-back of the rest.
func (f *File) DropCached() {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if o, isFile := f.backing.(*osFile); isFile {
		o.behind.mu.RLock()
		defer o.behind.mu.RUnlock()
		o.behind.drop(o.fd)
	}
}

// drop evicts the clean pages, except for the header and the last page, which
// the next open and the next append read.
func (w *writeBehind) drop(fd int) {
	w.cached.Store(0)
	w.nextDrop.Store(int64(time.Since(started) + dropInterval))
	var st unix.Stat_t
	if w.keep.Load() || unix.Fstat(fd, &st) != nil {
		return
	}
	if end := (st.Size - 2*cell) &^ (cachePage - 1); end > HeaderSize {
		_ = unix.Fadvise(fd, HeaderSize, end-HeaderSize, unix.FADV_DONTNEED) // only advice
	}
}

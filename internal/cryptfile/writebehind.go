package cryptfile

import (
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// writeBehindAfter is how much may be written to a file, with no sync, before
// its pages are sent on their way to the device.
const writeBehindAfter = 2 << 20

// writeBehind starts a file's write-back early. A database paces its own with
// sync_file_range, which never reaches a FUSE daemon, so a checkpoint's pages
// would pile up until its fsync, and stall the WAL's behind them.
type writeBehind struct {
	written   atomic.Int64 // since the last sync or write-back
	queued    atomic.Bool
	streaming atomic.Bool // whether the last write was large
	file      *os.File

	// mu is held for reading while pages are sent or dropped.
	mu sync.RWMutex
}

// writeBehindQueue feeds one goroutine, since starting a write-back takes a
// while and the writer should not wait.
var writeBehindQueue = sync.OnceValue(func() chan<- *writeBehind {
	queue := make(chan *writeBehind, 256)
	go func() {
		for w := range queue {
			w.start()
		}
	}()
	return queue
})

func (w *writeBehind) wrote(n int) {
	w.streaming.Store(n >= streamSize)
	if w.written.Add(int64(n)) < writeBehindAfter || w.queued.Swap(true) {
		return
	}
	select {
	case writeBehindQueue() <- w:
	default:
		w.queued.Store(false)
	}
}

func (w *writeBehind) start() {
	w.written.Store(0)
	w.queued.Store(false)
	w.mu.RLock()
	defer w.mu.RUnlock()
	conn, err := w.file.SyscallConn()
	if err != nil {
		return
	}
	// All of this is advice, and does nothing once the file is closed.
	_ = conn.Control(func(fd uintptr) {
		// Without a wait, this leaves a failure for the next sync to report.
		_ = unix.SyncFileRange(int(fd), 0, 0, unix.SYNC_FILE_RANGE_WRITE)
		// A stream does not come back to its pages, and is faster if it can use
		// their memory again. Small writes would only have to allocate them anew.
		if w.streaming.Load() {
			_ = unix.Fadvise(int(fd), HeaderSize, 0, unix.FADV_DONTNEED)
		}
	})
}

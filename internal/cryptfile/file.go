package cryptfile

import (
	"math"
	"sync"
	"sync/atomic"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/tweak"
	"golang.org/x/sys/unix"
)

const (
	cell = tweak.CellSize
	// MaxSize is the largest size of a file. The backing file system's own
	// limit is usually lower.
	MaxSize = math.MaxInt64 - 2*Overhead
)

// File is an open encrypted file. It is safe for concurrent use. A stored
// file must have at most one File that changes it, since the File holds its size and locks.
type File struct {
	keys Keys
	// staged is set for a file that is thrown away after a crash, and so needs
	// none of the syncs that order its writes.
	staged bool
	// size is the content's size. It changes only under mu, and while the file
	// is lent it may lag behind Size.
	size atomic.Int64
	// changes counts the calls that changed the backing file.
	changes atomic.Uint64
	// writtenOut is changes as of the last StartWriteOut.
	writtenOut atomic.Uint64

	// stripes keeps a reader from seeing half a cell of an overwrite.
	stripes stripes

	// mu is held for writing by every other change. It guards the fields below;
	// backing and broken change only under syncs.mu as well.
	mu      sync.RWMutex
	backing Backing
	header  Header
	cipher  *blockcipher.Cipher // nil until the file has a durable header
	badCopy error
	tail    tailState
	// headerFailed is set while a header may be in the cache but not on the disk.
	headerFailed bool
	// broken is the answer to every call once it is unknown which of two
	// backing files a crash would leave.
	broken  error
	journal *journal // nil unless the file is being rewritten
	// keepCached is passed on to the backing file that a rewrite brings.
	keepCached bool

	loan  loan
	syncs syncState
	own   Watcher
}

// Open loads the file that b holds. It writes nothing. On success the File
// owns b. The error for a file that is not this volume's is as in Report.Err.
func Open(b Backing, k Keys) (*File, error) {
	// Asked first: a write that ends before this is in the size that is read next.
	holders, opens := b.(lendable)
	stray := opens && holders.inUse()
	r, err := Inspect(b, k)
	if err != nil {
		return nil, err
	}
	if r.Err != nil {
		return nil, r.Err
	}
	f := &File{keys: k, backing: b, header: r.Header, tail: tailUnchecked}
	f.own.file = f
	f.loan.active.Store(stray)
	f.size.Store(r.Size)
	// An earlier File may have left writes that are not synced.
	f.changes.Store(1)
	for _, err := range r.Copies {
		if err != nil {
			f.badCopy = err
		}
	}
	if r.HasHeader {
		if f.cipher, err = r.Header.cipher(k); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// OpenStaged is Open for a new file outside data/ that no one will use after a
// crash. It makes no syncs of its own: the caller must sync the file, or its
// file system, before giving it its name.
func OpenStaged(b Backing, k Keys) (*File, error) {
	f, err := Open(b, k)
	if err != nil {
		return nil, err
	}
	f.staged = true
	return f, nil
}

// Size returns the content's size. It never waits for a write.
func (f *File) Size() int64 {
	if f.loan.active.Load() {
		if size, lent := f.lentSize(); lent {
			return size
		}
	}
	return f.size.Load()
}

// Header returns the file's header, and false if it has none yet.
func (f *File) Header() (Header, bool) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.header, f.cipher != nil
}

// KeepCached leaves the file's ciphertext in the page cache from now on. It is
// for a file whose plaintext the kernel does not cache.
func (f *File) KeepCached() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.keepCached = true
	f.backing.KeepCached()
}

// BadCopy says what was wrong with one copy of the header, or is nil.
func (f *File) BadCopy() error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.badCopy
}

// Unsettled reports whether the File knows of a failure that the backing file
// no longer shows. Opening the file anew would forget it, so whoever may open
// it again must keep this File instead.
func (f *File) Unsettled() bool {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.broken != nil || f.headerFailed || f.tail > tailUnchecked || f.syncs.unreported() != nil
}

// Close wipes the file's key and closes the backing file, without a sync.
func (f *File) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.syncs.mu.Lock()
	defer f.syncs.mu.Unlock()
	if f.cipher != nil {
		f.cipher.Wipe()
	}
	f.broken = unix.EBADF
	return f.backing.Close()
}

// checkRange refuses a range that no file can have.
func checkRange(offset, length int64) error {
	switch {
	case offset < 0 || length < 0:
		return unix.EINVAL
	case offset > MaxSize-length:
		return unix.EFBIG
	}
	return nil
}

func floorCell(n int64) int64 { return n &^ (cell - 1) }
func ceilCell(n int64) int64  { return floorCell(n + cell - 1) }

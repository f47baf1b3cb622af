package cryptfile

import (
	"sync"
	"sync/atomic"
)

// syncState remembers failed syncs.
//
// The kernel reports a failed write-back once to a descriptor, and all users
// of a File share one. So syncs take turns, and each failure is counted before
// the next sync can succeed.
type syncState struct {
	// mu is held across every sync of the backing file. It is taken after
	// File.mu, or without it.
	mu sync.Mutex
	// synced is what had been done before the last good sync began.
	synced progress
	// newName makes the next sync a full one. On a plain file system even an
	// fdatasync of a new file makes its name durable, but not of a linked one.
	newName bool
	// last is the newest failure, or nil. It is replaced under mu.
	last atomic.Pointer[failure]
	// failed may be nil.
	failed func()
}

// directWrites counts the O_DIRECT writes to all files. A sync of any file makes
// them durable, so none may be left out after one.
var directWrites atomic.Uint64

// progress counts what a sync has to make durable.
type progress struct{ changes, directWrites uint64 }

type failure struct {
	err      error
	reported atomic.Bool // to an application, by a sync
	// told is set if a write failed with it. The next sync reports it all the same.
	told atomic.Bool
}

func (s *syncState) unreported() error {
	if last := s.last.Load(); last != nil && !last.reported.Load() {
		return last.err
	}
	return nil
}

// Unreported returns a failed sync that no call has told the application of.
func (f *File) Unreported() error {
	if last := f.syncs.last.Load(); last != nil && last.told.Load() {
		return nil
	}
	return f.syncs.unreported()
}

// cacheIsTrue reports whether a write may be left out because a read shows its
// bytes there already. After a failed sync, the cache can hold what the disk never will.
func (s *syncState) cacheIsTrue() bool { return s.last.Load() == nil }

// record must be called under mu with the result of every sync.
func (s *syncState) record(err error) {
	if err == nil {
		return
	}
	if s.failed != nil {
		s.failed()
	}
	s.last.Store(&failure{err: err})
}

// flush syncs the backing file and records the result. It needs syncs.mu.
func (f *File) flush(dataOnly bool) {
	lent := f.loan.active.Load() // holders' writes are not counted until the loan ends
	done := progress{f.changes.Load(), directWrites.Load()}
	if dataOnly && !lent && done == f.syncs.synced {
		return
	}
	err := f.backing.Sync(dataOnly && !f.syncs.newName)
	f.syncs.record(err)
	if err == nil {
		f.syncs.synced, f.syncs.newName = done, false
	}
}

// collectFailure records a failed write-back that the descriptor has yet to report.
// One that is opened later would not, if another process has heard of it. It needs syncs.mu.
func (f *File) collectFailure() {
	f.syncs.record(f.backing.WriteOut(MaxSize, 1)) // there is nothing to write out there
}

// durably makes a change and syncs it. It fails if any sync failed meanwhile,
// because that one may have used up the report that the change was lost.
func (f *File) durably(change func() error) error {
	before := f.syncs.last.Load()
	err := change()
	f.changes.Add(1)
	if err != nil || f.staged {
		return err
	}
	f.syncs.mu.Lock()
	defer f.syncs.mu.Unlock()
	f.flush(true)
	if last := f.syncs.last.Load(); last != before {
		return last.err
	}
	return nil
}

// A Watcher syncs a File on behalf of one of the application's handles. As on
// a plain file, each handle hears once of a failure since it was opened, or of
// an earlier one that no handle has heard of.
type Watcher struct {
	file *File
	seen *failure // guarded by file.syncs.mu
}

// Watch returns a Watcher for a new handle.
func (f *File) Watch() *Watcher {
	w := &Watcher{file: f}
	if last := f.syncs.last.Load(); last != nil && last.reported.Load() {
		w.seen = last
	}
	return w
}

// Sync makes the content and the attributes durable, for a File with one user.
func (f *File) Sync() error { return f.own.Sync(false) }

// Sync is fdatasync if dataOnly is set, and otherwise fsync. Reads and writes
// go on meanwhile.
func (w *Watcher) Sync(dataOnly bool) error {
	f := w.file
	if err := f.finishCut(); err != nil {
		return err
	}
	f.syncs.mu.Lock()
	defer f.syncs.mu.Unlock()
	if f.broken != nil {
		return f.broken
	}
	f.flush(dataOnly)
	last := f.syncs.last.Load()
	if last == w.seen {
		return nil
	}
	w.seen = last
	last.reported.Store(true)
	return last.err
}

// SyncEarly is an fdatasync that the application is expected to ask for. If
// nothing changes until it does, its own has only the result to report.
func (f *File) SyncEarly() {
	f.syncs.mu.Lock()
	defer f.syncs.mu.Unlock()
	if f.broken == nil {
		f.flush(true)
	}
}

// StartWriteOut starts the write-back of what has changed since it was last called,
// and leaves any failure for a sync to report. It may wait for the device, so it
// holds no lock meanwhile, and the File may be closed at any time.
func (f *File) StartWriteOut() {
	f.mu.RLock()
	backing := f.backing
	f.mu.RUnlock()
	if changes := f.changes.Load(); f.writtenOut.Swap(changes) != changes {
		backing.StartWriteOut(0, MaxSize)
	}
}

// finishCut repeats a shrink that failed half-way, so that the size that a
// sync makes durable is the one that the application sees.
func (f *File) finishCut() error {
	f.mu.RLock()
	uncut := f.tail == tailUncut
	f.mu.RUnlock()
	if !uncut {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.tail != tailUncut || f.broken != nil {
		return nil
	}
	return f.cut()
}

// Durability is how far a write must get before it returns.
type Durability uint8

// The degrees of durability, by the open flag that asks for each.
const (
	Buffered Durability = iota
	// Direct is O_DIRECT: on the device, but perhaps in its cache. InnoDB counts
	// on a sync of one file making such writes to others durable.
	Direct
	DataSync // O_DSYNC
	FullSync // O_SYNC
)

// WriteAt is File.WriteAt, and then takes what was written as far as d says.
// If that fails, nothing counts as written.
func (w *Watcher) WriteAt(p []byte, offset int64, d Durability) (int, error) {
	f := w.file
	// A frozen disk must not find the write holding locks that a read needs.
	f.mu.RLock()
	f.backing.AwaitThaw()
	f.mu.RUnlock()

	before := f.syncs.last.Load()
	n, err := f.WriteAt(p, offset)
	if n > 0 && d != Buffered {
		if failed := f.makeDurable(offset, int64(n), d, before); failed != nil {
			n, err = 0, failed
		}
	}
	if last := f.syncs.last.Load(); err != nil && n == 0 && last != before {
		last.told.Store(true)
	}
	return n, err
}

// makeDurable fails if any sync has failed since before.
func (f *File) makeDurable(offset, length int64, d Durability, before *failure) error {
	offset, length = HeaderSize+floorCell(offset), length+2*cell
	if !f.syncs.mu.TryLock() {
		if d == Direct {
			// Only the waits take turns. The device works on all the writes at once.
			f.mu.RLock()
			f.backing.StartWriteOut(offset, length)
			f.mu.RUnlock()
		}
		f.syncs.mu.Lock()
	}
	defer f.syncs.mu.Unlock()
	switch {
	case f.broken != nil:
		return f.broken
	case d == Direct:
		f.syncs.record(f.backing.WriteOut(offset, length))
		directWrites.Add(1)
	default:
		f.flush(d == DataSync)
	}
	// The failure stays for the next fsync too: it may have cost other writes.
	if last := f.syncs.last.Load(); last != before {
		return last.err
	}
	return nil
}

package cryptfile

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/tdefs/tdefs/blockcipher"
)

// Why a file cannot be lent.
var (
	ErrNotNow      = errors.New("the file cannot be lent at present")
	ErrNotLendable = errors.New("the file cannot be lent")
)

// A loan is the time during which other processes read and write the stored
// file themselves. They overwrite and append whole cells, and leave all else to the File.
type loan struct {
	// active is set during a loan. It is also set from Open until the first call,
	// if a holder of an earlier daemon's lease was still in a write.
	active atomic.Bool
	// excluding is the backing file whose holders are kept out. It needs File.mu.
	excluding lendable
	turn      uint32

	// mu lets Size read the shared state. That changes only under File.mu as well.
	mu     sync.RWMutex
	shared *Shared
}

// lock is mu.Lock for a change. It waits for holders' writes, and takes in what they did.
func (f *File) lock() {
	f.mu.Lock()
	if f.loan.active.Load() {
		f.excludeHolders()
	}
}

func (f *File) excludeHolders() {
	l := &f.loan
	l.excluding = f.backing.(lendable)
	l.excluding.exclude()
	s := l.shared
	if s == nil {
		// As after a crash, the stored file says how far that write got.
		if stored, err := f.backing.Size(); err == nil && f.tail != tailUncut {
			f.size.Store(PlainSize(stored))
		}
		f.tail = max(f.tail, tailUnchecked)
		return
	}
	l.turn++
	s.turn.Store(2*l.turn - 1)
	s.forgetWrites()
	f.adoptSize(s)
	if s.growing.Swap(0) != 0 {
		// No one was told that those bytes were written.
		f.tail = tailUncut
	}
}

// unlock tells the holders what has changed, and lets them go on.
func (f *File) unlock() {
	defer f.mu.Unlock()
	l := &f.loan
	if l.excluding == nil {
		return
	}
	if s := l.shared; s != nil {
		s.size.Store(f.size.Load())
		s.mayWrite.Store(bit(f.tail == tailClean && f.writable() == nil && f.syncs.cacheIsTrue()))
		s.turn.Store(2 * l.turn)
	} else {
		f.changes.Add(1) // the holders' writes are not synced
		l.active.Store(false)
	}
	l.excluding.admit()
	l.excluding = nil
}

// adoptSize takes in the holders' extensions. It needs mu, if only for reading.
func (f *File) adoptSize(s *Shared) {
	size := min(s.size.Load(), MaxSize)
	for known := f.size.Load(); size > known && !f.size.CompareAndSwap(known, size); {
		known = f.size.Load()
	}
}

// lentSize returns the size that the holders see, and false if there are none.
func (f *File) lentSize() (int64, bool) {
	f.loan.mu.RLock()
	defer f.loan.mu.RUnlock()
	if f.loan.shared == nil {
		return 0, false
	}
	return max(0, min(f.loan.shared.size.Load(), MaxSize)), true
}

// readLent is ReadAt beside holders' writes, of which it must not see half a cell.
func (f *File) readLent(p []byte, offset int64) (int, error) {
	if n, whole, err := f.readUnlocked(p, offset); whole {
		return n, err
	}
	f.lock()
	defer f.unlock()
	return f.read(p, offset)
}

func (f *File) readUnlocked(p []byte, offset int64) (n int, whole bool, err error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	s := f.loan.shared
	if s == nil {
		return 0, false, nil
	}
	done, begun := s.writes(offset, len(p))
	if done != begun {
		return 0, false, nil
	}
	f.adoptSize(s)
	n, err = f.read(p, offset)
	f.changes.Add(0) // on arm64 only a store keeps the read before the next loads
	_, after := s.writes(offset, len(p))
	return n, after == begun, err
}

// BeginLoan starts to share the file through s, which must be zeros and stay
// mapped until Recall has returned.
func (f *File) BeginLoan(s *Shared) error {
	f.lock()
	defer f.unlock()
	if err := f.mayLend(); err != nil {
		return err
	}
	f.endLoan()
	if f.loan.excluding == nil {
		f.loan.excluding = f.backing.(lendable) // there are no holders yet to keep out
	}
	s.size.Store(f.size.Load())
	f.loan.mu.Lock()
	defer f.loan.mu.Unlock()
	f.loan.shared = s
	f.loan.active.Store(true)
	return nil
}

func (f *File) mayLend() error {
	_, opens := f.backing.(lendable)
	switch cipher := f.keys.Cipher(); {
	case !opens || cipher != blockcipher.AES256XTS && cipher != blockcipher.AES128XTS:
		return ErrNotLendable
	// A rewrite must see every write. A new descriptor would not hear of a past failure.
	case f.cipher == nil || f.journal != nil || f.broken != nil || !f.syncs.cacheIsTrue():
		return ErrNotNow
	}
	return nil
}

// Lend returns what one holder needs during the loan through s: the file's key,
// which the caller must wipe. It calls reopen with the stored file's descriptor.
// A descriptor opened then hears of every failed write-back that no sync has reported.
func (f *File) Lend(s *Shared, reopen func(fd int) error) ([]byte, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.loan.shared != s {
		return nil, ErrNotNow
	}
	if err := reopen(f.backing.(lendable).descriptor()); err != nil {
		return nil, err
	}
	if !f.syncs.mu.TryLock() {
		return nil, ErrNotNow
	}
	defer f.syncs.mu.Unlock()
	f.collectFailure()
	if err := f.mayLend(); err != nil {
		return nil, err
	}
	s.newName.Store(bit(f.syncs.newName))
	return f.header.fileKey(f.keys)
}

// Recall ends the loan. It waits for a holder that is in the middle of a write.
func (f *File) Recall() {
	f.lock()
	defer f.unlock()
	f.endLoan()
}

// endLoan needs lock.
func (f *File) endLoan() {
	s := f.loan.shared
	if s == nil {
		return
	}
	s.recalled.Store(1)
	f.loan.mu.Lock()
	f.loan.shared = nil
	f.loan.mu.Unlock()
	if stored, err := f.backing.Size(); err == nil && f.tail == tailUncut && PlainSize(stored) > f.size.Load() {
		// Once the file is closed, its size is the stored one. A failure is kept for the next sync.
		_ = f.cut()
	}
}

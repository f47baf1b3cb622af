package cryptfile

import (
	"errors"
	"fmt"

	"github.com/tdefs/tdefs/tweak"
	"golang.org/x/sys/unix"
)

// ErrChanged means that a file changed in a way that its rewrite could not
// follow. A new rewrite may succeed.
var ErrChanged = errors.New("the file changed while it was being copied")

// ErrRewriting means that another Rewrite of the file is under way.
var ErrRewriting = errors.New("the file is being rewritten already")

const (
	// shortBacklog is how much may be left to copy when writes are stopped.
	shortBacklog = 256 << 10
	// maxRounds ends the catching up with a writer that is as fast as the copy.
	maxRounds = 12
)

// A Rewrite copies a File, while it is in use, to a new backing file under the
// current generation and a new file id, and then moves the File onto the copy.
// Call Copy, then Swap, and always Close, from one goroutine.
type Rewrite struct {
	file *File
	// spare is the copy, and after a swap the old backing file.
	spare *File
}

// Rewrite starts to track the file's changes, for a copy to the empty file b.
// On success the Rewrite owns b.
func (f *File) Rewrite(b Backing) (*Rewrite, error) {
	spare, err := OpenStaged(b, f.keys)
	if err != nil {
		return nil, err
	}
	f.lock()
	defer f.unlock()
	// The journal sees only the writes of this process.
	f.endLoan()
	if err := f.writable(); err != nil {
		return nil, err
	}
	if f.journal != nil {
		return nil, ErrRewriting
	}
	f.journal = newJournal()
	return &Rewrite{file: f, spare: spare}, nil
}

// Reserve allocates a range of the copy. Call it before Copy.
func (r *Rewrite) Reserve(offset, length int64) error {
	return r.spare.Allocate(offset, length, true)
}

// Copy copies the content, calling step as the function Copy does, and then
// what was written meanwhile, with step(0), until little is left.
func (r *Rewrite) Copy(step func(n int64) error) error {
	f := r.file
	// The kernel can take reserved space for a hole if it is written back during
	// the seek. After a sync that can befall only writes that the journal has.
	if err := f.flushOld(); err != nil {
		return err
	}
	if err := Copy(r.spare, f, f.Size(), step); err != nil {
		return err
	}
	for round := 0; ; round++ {
		// Synced here, the two files cost Swap little while writes are stopped.
		if r.spare.Size() > shortBacklog {
			if err := errors.Join(r.spare.own.Sync(true), f.flushOld()); err != nil {
				return err
			}
		}
		f.mu.Lock()
		j := f.journal
		done := j.blocks*tweak.BlockSize <= shortBacklog || round == maxRounds
		if !done {
			f.journal = newJournal()
		}
		f.mu.Unlock()
		if done {
			return nil
		}
		if err := r.apply(j, f.ReadAt, func(int64) error { return step(0) }); err != nil {
			return err
		}
	}
}

// flushOld syncs the file and fails if an application has yet to hear of a
// failed sync: the copy might then lack what was lost.
func (f *File) flushOld() error {
	f.syncs.mu.Lock()
	defer f.syncs.mu.Unlock()
	return f.flushOldLocked()
}

func (f *File) flushOldLocked() error {
	if f.broken != nil {
		return f.broken
	}
	f.flush(true)
	if err := f.syncs.unreported(); err != nil {
		return fmt.Errorf("a sync of the file has failed: %w", err)
	}
	return nil
}

func (r *Rewrite) apply(j *journal, read func([]byte, int64) (int, error), step func(int64) error) error {
	if j.spoiled {
		return ErrChanged
	}
	for _, change := range j.reshapes {
		var err error
		if change.shrink {
			err = r.spare.Truncate(change.offset)
		} else {
			err = r.spare.reshape(change, true)
		}
		if err != nil {
			return err
		}
	}
	for from, to := range j.runs() {
		if err := copyRange(r.spare, read, from, to, step); err != nil {
			return err
		}
	}
	return nil
}

// Swap stops all use of the file and completes the copy. It then calls rename,
// which must sync the copy and give it the file's name, or fail with the name
// unchanged; and then settle, which must make the new name durable.
//
// If settle fails, a crash could leave either backing file under the name. No
// write could be promised to last, so the File gives EIO from then on.
func (r *Rewrite) Swap(rename, settle func() error) error {
	f, spare := r.file, r.spare
	// Wait out a long sync by the application before stopping its writes.
	if err := f.flushOld(); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.syncs.mu.Lock()
	defer f.syncs.mu.Unlock()
	if err := r.apply(f.journal, f.read, nil); err != nil {
		return err
	}
	// A truncation to the size that it has would free the space reserved past it.
	if size := f.Size(); size != spare.Size() {
		if err := spare.Truncate(size); err != nil {
			return err
		}
	}
	// After the last read, so that a failed write-back cannot go unseen.
	if err := f.flushOldLocked(); err != nil {
		return err
	}
	if err := rename(); err != nil {
		return err
	}
	f.backing, spare.backing = spare.backing, f.backing
	f.cipher, spare.cipher = spare.cipher, f.cipher
	f.header, f.tail = spare.header, min(spare.tail, tailUnchecked)
	f.badCopy, f.headerFailed = nil, false
	if f.keepCached {
		f.backing.KeepCached()
	}
	if err := settle(); err != nil {
		f.broken = fmt.Errorf("the file is closed until the next mount, as its directory could not be synced after a re-key (%s): %w", err.Error(), unix.EIO)
		return f.broken
	}
	return nil
}

// Close ends the tracking, and closes whichever backing file is not in use.
func (r *Rewrite) Close() error {
	r.file.mu.Lock()
	r.file.journal = nil
	r.file.mu.Unlock()
	return r.spare.Close()
}

package cryptfile

import "sync/atomic"

const (
	sharedStripes    = 256
	sharedStripeSize = 32 << 10
)

// Shared is the state that a lent File shares with the processes that hold it.
// It lies in shared memory, laid out as in preload/src/protocol.h. A holder that
// may write the file may also write here, so no value is trusted further than
// that file's content.
type Shared struct {
	recalled atomic.Uint32
	mayWrite atomic.Uint32
	mayGrow  atomic.Uint32
	// turn is odd while the File is being changed by this process.
	turn atomic.Uint32
	// growing stays set if a holder's extension did not finish.
	growing atomic.Uint32
	// newName makes a holder's next sync a full one; see syncState.
	newName atomic.Uint32
	size    atomic.Int64
	_       [32]byte
	// A stripe's two counts differ while a holder writes in it.
	stripes [sharedStripes]struct{ begun, done atomic.Uint32 }
}

// AllowGrowth says whether holders may extend the file. Once it has been turned
// off, Size shows every extension that a holder will report as done.
func (s *Shared) AllowGrowth(allowed bool) { s.mayGrow.Store(bit(allowed)) }

// Recalled reports whether the loan has ended.
func (s *Shared) Recalled() bool { return s.recalled.Load() != 0 }

func bit(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}

// writes sums the counts of the stripes in a range. If the sums are equal, no
// write was under way there.
func (s *Shared) writes(offset int64, length int) (done, begun uint32) {
	first := offset / sharedStripeSize
	count := min(sharedStripes, (offset%sharedStripeSize+int64(length))/sharedStripeSize+1)
	for i := range count {
		stripe := &s.stripes[(first+i)%sharedStripes]
		done += stripe.done.Load()
		begun += stripe.begun.Load()
	}
	return done, begun
}

// forgetWrites clears the marks that killed holders left. No holder may be writing.
func (s *Shared) forgetWrites() {
	for i := range s.stripes {
		if stripe := &s.stripes[i]; stripe.done.Load() != stripe.begun.Load() {
			stripe.done.Store(stripe.begun.Load())
		}
	}
}

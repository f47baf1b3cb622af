package cryptfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"
)

// Report is what the start of a stored file says about it.
type Report struct {
	// Size is the size of the content.
	Size int64
	// HasHeader is false for an empty file that has none, or only pieces of
	// one, and for a file of which no copy can be parsed.
	HasHeader bool
	// Header is set if HasHeader is, even where Err refuses the file.
	Header Header
	// Copies says what is wrong with the first and the second copy, if anything.
	// With Err nil, a fault here is one that Repair fixes.
	Copies [2]error
	// Err says why the file cannot be opened. It wraps ErrDamaged,
	// ErrNotEncrypted, ErrOtherVolume, ErrMissingGeneration or ErrNewerFormat.
	Err error
}

// startBuffers spares the collector most of what an open would allocate.
var startBuffers = sync.Pool{New: func() any { return new([HeaderSize]byte) }}

// PlainSize returns the size of the content of a stored file.
func PlainSize(backingSize int64) int64 { return max(0, backingSize-Overhead) }

// Inspect reads a file's header. With k nil it checks only the checksums, and
// neither the volume, the generation nor the MAC. The error is one of I/O.
func Inspect(b Backing, k Keys) (Report, error) {
	size, err := b.Size()
	if err != nil {
		return Report{}, err
	}
	var start []byte
	var unreadable [2]error
	if size > 0 {
		buf := startBuffers.Get().(*[HeaderSize]byte)
		defer startBuffers.Put(buf)
		start = buf[:min(size, HeaderSize)]
		clear(start) // the file may have been cut since
		if unreadable, err = readStart(b, start); err != nil {
			return Report{}, err
		}
	}
	copies := [2][]byte{clip(start, 0, copySize), clip(start, secondCopy, secondCopy+copySize)}
	same := bytes.Equal(copies[0], copies[1])

	r := Report{Size: PlainSize(size)}
	var headers [2]Header
	var parsed [2]bool
	for i, c := range copies {
		switch {
		case unreadable[i] != nil:
			r.Copies[i] = fmt.Errorf("%w: %w", ErrDamaged, unreadable[i])
		case i == 1 && same && unreadable[0] == nil:
			headers[1], parsed[1], r.Copies[1] = headers[0], parsed[0], r.Copies[0]
		default:
			headers[i], r.Copies[i] = parseHeader(c)
			if parsed[i] = r.Copies[i] == nil; parsed[i] && k != nil {
				r.Copies[i] = headers[i].verify(c, k)
			}
		}
	}
	best := 0
	if rank(r.Copies[1]) > rank(r.Copies[0]) {
		best = 1
	}
	r.Header, r.HasHeader, r.Err = headers[best], parsed[best], r.Copies[best]

	whole := same && parsed[0]
	ours := r.Err == nil || rank(r.Err) <= rank(ErrDamaged)
	if size <= HeaderSize && !whole && ours && unreadable == [2]error{} && onlyPieces(start) {
		// The header is synced before any data, so this is a crash that came first.
		return Report{}, nil
	}
	if r.Copies == [2]error{} && !same {
		r.Err = fmt.Errorf("%w: the two copies disagree", ErrDamaged)
	}
	return r, nil
}

// rank orders what two copies may say, by which one speaks for the file.
func rank(err error) int {
	switch {
	case errors.Is(err, ErrNewerFormat):
		return 4
	case err == nil:
		return 3
	case errors.Is(err, ErrOtherVolume), errors.Is(err, ErrMissingGeneration):
		return 2
	case errors.Is(err, ErrDamaged):
		return 1
	}
	return 0
}

// readStart fills start. If that fails it reads each half alone, so that one
// bad sector does not cost the file, and says which half failed.
func readStart(b Backing, start []byte) (unreadable [2]error, err error) {
	read := func(p []byte, offset int64) error {
		// Beside a running daemon the file may just have been cut.
		if _, err := b.ReadAt(p, offset); !errors.Is(err, io.EOF) {
			return err
		}
		return nil
	}
	if err = read(start, 0); err == nil || len(start) < HeaderSize {
		return unreadable, err
	}
	unreadable = [2]error{read(start[:secondCopy], 0), read(start[secondCopy:], secondCopy)}
	if unreadable[0] != nil && unreadable[1] != nil {
		return unreadable, err
	}
	return unreadable, nil
}

// onlyPieces reports whether start holds nothing but zeros and, in the two
// places for them, headers or their beginnings.
func onlyPieces(start []byte) bool {
	for _, at := range []int{0, secondCopy} {
		piece := bytes.TrimRight(clip(start, at, at+copySize), "\x00")
		n := min(len(piece), len(magic))
		if string(piece[:n]) != magic[:n] || !allZero(clip(start, at+copySize, at+secondCopy)) {
			return false
		}
	}
	return true
}

func clip(b []byte, from, to int) []byte { return b[min(from, len(b)):min(to, len(b))] }

func allZero(b []byte) bool { return len(bytes.TrimLeft(b, "\x00")) == 0 }

// Repair rewrites a bad copy of the header from the good one and syncs it. It
// reports whether there was one. It never touches the good copy, and refuses a
// file that cannot be opened. As with Inspect, k may be nil.
func Repair(b Backing, k Keys) (bool, error) {
	r, err := Inspect(b, k)
	if err != nil {
		return false, err
	}
	if r.Err != nil || r.Copies == [2]error{} {
		return false, r.Err
	}
	good, bad := int64(0), int64(secondCopy)
	if r.Copies[0] != nil {
		good, bad = bad, good
	}
	// A whole page, so that the kernel need not read the bad sector first.
	half := make([]byte, secondCopy)
	if _, err := b.ReadAt(half[:copySize], good); err != nil {
		return false, err
	}
	if _, err := b.WriteAt(half, bad); err != nil {
		return false, err
	}
	return true, b.Sync(true)
}

package cryptfile

// Truncate sets the size. A shrink is durable when it returns, unless it is to
// nothing. Space that is reserved past the size is freed, unless the file grows.
func (f *File) Truncate(size int64) error {
	if err := checkRange(size, 0); err != nil {
		return err
	}
	f.lock()
	defer f.unlock()
	if err := f.writable(); err != nil {
		return err
	}
	switch now := f.size.Load(); {
	case size > now:
		return f.grow(size)
	case size == now:
		return f.freePastEnd()
	}
	return f.shrink(size)
}

func (f *File) freePastEnd() error {
	if f.tail == tailUncut {
		return f.cut()
	}
	stored, err := f.backing.Size()
	if err != nil {
		return err
	}
	defer f.changes.Add(1)
	f.journal.reshaped(reshape{shrink: true, offset: f.size.Load()})
	return f.backing.Truncate(stored)
}

func (f *File) shrink(size int64) error {
	known := f.tail <= tailUnchecked && f.syncs.cacheIsTrue()
	cut := func() error {
		if err := f.backing.Truncate(storedSize(size)); err != nil {
			// The call may have failed after it took effect.
			if stored, statErr := f.backing.Size(); statErr != nil || PlainSize(stored) >= f.size.Load() {
				return err
			}
		}
		f.journal.reshaped(reshape{shrink: true, offset: size})
		f.size.Store(size)
		f.tail = tailUncut
		return nil
	}
	var err error
	if size == 0 && known {
		// Most emptied files are deleted next. For the others, prepare syncs.
		err = cut()
		f.changes.Add(1)
	} else {
		err = f.durably(cut)
	}
	if err != nil {
		return err
	}
	// The slack is left as it is until the next change.
	if f.tail = tailDirty; known {
		f.tail = tailUnchecked
	}
	return nil
}

// grow makes the size at least the given one.
func (f *File) grow(size int64) error {
	if size <= f.size.Load() {
		return nil
	}
	if err := f.prepare(); err != nil {
		return err
	}
	defer f.changes.Add(1)
	if err := f.backing.Truncate(storedSize(size)); err != nil {
		// The call may have failed after it took effect.
		if stored, statErr := f.backing.Size(); statErr != nil || PlainSize(stored) != f.size.Load() {
			f.tail = tailUncut
		}
		return err
	}
	f.size.Store(size)
	return nil
}

// Allocate reserves space for a range, so that writes to it cannot fail for
// lack of any. Unless keepSize is set, the file grows to hold the range.
func (f *File) Allocate(offset, length int64, keepSize bool) error {
	return f.reshape(reshape{mode: Reserve, offset: offset, length: length}, keepSize)
}

// Punch frees a range, which then reads as zeros. The size stays.
func (f *File) Punch(offset, length int64) error {
	return f.reshape(reshape{mode: PunchHole, offset: offset, length: length}, true)
}

// Zero is Allocate, and makes the range read as zeros.
func (f *File) Zero(offset, length int64, keepSize bool) error {
	return f.reshape(reshape{mode: ZeroRange, offset: offset, length: length}, keepSize)
}

// A reshape is a change other than a write or growth.
type reshape struct {
	shrink         bool // to offset; otherwise mode applies to the range
	mode           Space
	offset, length int64
}

func (f *File) reshape(r reshape, keepSize bool) error {
	if err := checkRange(r.offset, r.length); err != nil || r.length == 0 {
		return err
	}
	f.lock()
	defer f.unlock()
	if r.mode == PunchHole && f.cipher == nil {
		return f.writable()
	}
	if err := f.prepare(); err != nil {
		return err
	}
	defer f.changes.Add(1)
	if err := f.changeSpace(r); err != nil {
		f.journal.spoil()
		return err
	}
	f.journal.reshaped(r)
	if keepSize {
		return nil
	}
	// Growing in a step of its own keeps a failed allocation from changing the size.
	return f.grow(r.offset + r.length)
}

func (f *File) changeSpace(r reshape) error {
	end := r.offset + r.length
	if r.mode != Reserve {
		// Only whole cells: raw zeros in part of one would decrypt to noise.
		first, last := ceilCell(r.offset), floorCell(end)
		if first < last {
			if err := f.backing.Allocate(r.mode, HeaderSize+first, last-first); err != nil {
				return err
			}
		}
		if err := f.zeroEdge(r.offset, min(first, end)); err != nil {
			return err
		}
		if err := f.zeroEdge(max(first, last), end); err != nil {
			return err
		}
	}
	if r.mode == PunchHole {
		return nil
	}
	start := floorCell(r.offset)
	return f.backing.Allocate(Reserve, HeaderSize+start, end+TrailerSize-start)
}

// zeroEdge zeroes the content in a range that lies within one cell.
func (f *File) zeroEdge(from, to int64) error {
	to = min(to, f.size.Load())
	if from >= to {
		return nil
	}
	buf := cellBuffers.Get().(*cellBuffer)
	defer cellBuffers.Put(buf)
	part := buf[:to-from]
	// A cell in a hole stays as it is, or punching would take up space.
	if _, err := f.read(part, from); err != nil || allZero(part) && f.syncs.cacheIsTrue() {
		return err
	}
	clear(part)
	_, err := f.write(part, from)
	return err
}

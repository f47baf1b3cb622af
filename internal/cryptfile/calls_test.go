package cryptfile

import "github.com/tdefs/tdefs/tweak"

// call makes one of the application's calls and updates the promise. It returns
// the size that the file has if the call succeeds.
func (s *simulator) call() (int64, error) {
	size := s.file.Size()
	offset, length := s.offset(), s.length()
	switch n := s.random.IntN(100); {
	case n < 25:
		return s.write(offset, length)
	case n < 48 && size < s.span:
		return s.write(size, length)
	case n < 51:
		return s.truncate([...]int64{0, 0, size}[s.random.IntN(3)])
	case n < 66:
		return s.truncate(offset)
	case n < 71:
		return s.allocate(Reserve, offset, length)
	case n < 78:
		return s.allocate(PunchHole, offset, length)
	case n < 82:
		return s.allocate(ZeroRange, offset, length)
	case n < 86 && !s.fsyncOnly:
		// It promises nothing, but must not cost a later sync its effect or its error.
		s.file.SyncEarly()
		s.note("early sync", 0, 0, nil)
		return size, nil
	}
	return size, s.sync()
}

// offset favours the places where things go wrong: the start, the end and boundaries.
func (s *simulator) offset() int64 {
	r := s.random
	anywhere, near := r.Int64N(s.span), r.Int64N(4*cell+1)-2*cell
	switch n := r.IntN(20); {
	case n == 0:
		return 0
	case n < 7:
		return max(0, min(s.span, s.file.Size())+near)
	case n < 10:
		return max(0, anywhere&^(sectorSize-1)+near)
	case n < 12 && s.span > tweak.BlockSize:
		return anywhere &^ (tweak.BlockSize - 1)
	}
	return anywhere
}

func (s *simulator) length() int64 {
	switch n := s.random.IntN(4); {
	case n < 2:
		return 1 + s.random.Int64N(3*cell)
	case n == 2 && s.span > tweak.BlockSize:
		return tweak.BlockSize
	}
	return 1 + s.random.Int64N(s.span*2/3)
}

// outcome is the certainty of a change, given how its call ended.
func (s *simulator) outcome(err error, success certainty) certainty {
	if err != nil || s.disk.dead {
		return attempted
	}
	return success
}

var zeroBytes [3 * tweak.BlockSize]byte

func (s *simulator) write(offset, length int64) (int64, error) {
	data, name := someBytes(s.random, length), "write"
	if s.random.IntN(8) == 0 {
		// Zeros can make stale slack look clean.
		data, name = zeroBytes[:length], "write zeros"
	}
	durability, success := Buffered, done
	if !s.fsyncOnly && s.random.IntN(10) == 0 {
		durability, success, name = DataSync+Durability(s.random.IntN(2)), synced, name+" and sync"
	}
	before := s.file.Size()
	aim := max(before, offset+length)
	n, err := s.handle.WriteAt(data, offset, durability)
	s.note(name, offset, length, err)

	s.promise.mayHaveSize(aim)
	if n < len(data) {
		s.promise.write(data, offset, attempted)
		if aim > before {
			s.promise.cut(before, attempted) // undoing a failed extension is a truncation
		}
	}
	// What a short write counted is held to the same standard as a whole one.
	c := s.outcome(nil, success)
	if s.emptied && c != attempted && n > 0 {
		// The emptying is durable before anything is written.
		s.promise.emptyingSynced()
		s.emptied = false
	}
	s.promise.write(data[:n], offset, c)
	if c == synced && n > 0 {
		s.promise.least = max(s.promise.least, offset+int64(n))
	}
	return aim, err
}

func (s *simulator) truncate(size int64) (int64, error) {
	shrinks := size < s.file.Size()
	err := s.file.Truncate(size)
	s.note("truncate", size, 0, err)
	s.promise.mayHaveSize(size)
	if shrinks {
		// A shrink that has returned needs no sync from the application, unless it is to nothing.
		c := s.outcome(err, synced)
		if size == 0 {
			c = s.outcome(err, done)
			s.emptied = s.emptied || c == done
		}
		if s.promise.cut(size, c); c == synced {
			s.promise.most = size
		}
	}
	return size, err
}

func (s *simulator) allocate(mode Space, offset, length int64) (aim int64, err error) {
	keepSize := mode == PunchHole || s.random.IntN(3) == 0
	if aim = s.file.Size(); !keepSize {
		aim = max(aim, offset+length)
	}
	switch mode {
	case Reserve:
		err = s.file.Allocate(offset, length, keepSize)
	case PunchHole:
		err = s.file.Punch(offset, length)
	case ZeroRange:
		err = s.file.Zero(offset, length, keepSize)
	}
	s.note([...]string{Reserve: "allocate", PunchHole: "punch", ZeroRange: "zero"}[mode], offset, length, err)
	s.promise.mayHaveSize(aim)
	if mode != Reserve {
		s.promise.zero(offset, offset+length, s.outcome(err, done))
	}
	return aim, err
}

func (s *simulator) sync() error {
	err := s.handle.Sync(!s.fsyncOnly && s.random.IntN(2) == 0)
	s.note("sync", 0, 0, err)
	switch {
	case s.disk.dead:
	case err == nil:
		s.promise.syncEnded(synced)
		s.promise.least, s.promise.most = s.file.Size(), s.file.Size()
	default:
		s.promise.syncEnded(attempted)
		s.heardOf = s.disk.failedSyncs
	}
	return err
}

package cryptfile

import "sync"

const (
	stripeSize  = 1 << 20
	stripeCount = 32
)

// stripes lets reads and overwrites run side by side under File.mu's read lock,
// so that a write does not wait for every read of the file that is on the disk.
// Each holds one stripe's lock at a time; no cell lies in two stripes.
type stripes [stripeCount]sync.RWMutex

// first returns the part of p that lies in offset's stripe, and that stripe's lock.
func (s *stripes) first(p []byte, offset int64) ([]byte, *sync.RWMutex) {
	return p[:min(int64(len(p)), stripeSize-offset%stripeSize)], &s[offset/stripeSize%stripeCount]
}

func (f *File) readStripe(p []byte, offset int64) (int, error) {
	part, lock := f.stripes.first(p, offset)
	lock.RLock()
	defer lock.RUnlock()
	return f.read(part, offset)
}

func (f *File) writeStripe(p []byte, offset int64) (int, error) {
	part, lock := f.stripes.first(p, offset)
	lock.Lock()
	defer lock.Unlock()
	return f.write(part, offset)
}

// readStripes is read for a holder of the read lock.
func (f *File) readStripes(p []byte, offset int64) (done int, err error) {
	for {
		n, err := f.readStripe(p[done:], offset+int64(done))
		if done += n; err != nil || done == len(p) {
			return done, err
		}
	}
}

// overwrite writes p if that changes nothing but content: not the size, the
// last cell or a journal, and the file is not lent. Otherwise it does nothing, and taken is false.
func (f *File) overwrite(p []byte, offset int64) (done int, taken bool, err error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if offset+int64(len(p)) > floorCell(f.size.Load()) || f.tail != tailClean || f.journal != nil || f.loan.active.Load() || f.writable() != nil {
		return 0, false, nil
	}
	for done < len(p) && err == nil {
		var n int
		n, err = f.writeStripe(p[done:], offset+int64(done))
		done += n
	}
	return done, true, err
}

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

// readStripes is read for a holder of the read lock.
func (f *File) readStripes(p []byte, offset int64) (done int, err error) {
	for {
		part, lock := f.stripes.first(p[done:], offset+int64(done))
		lock.RLock()
		n, err := f.read(part, offset+int64(done))
		lock.RUnlock()
		if done += n; err != nil || done == len(p) {
			return done, err
		}
	}
}

// overwrite writes p if that changes nothing but content: not the size, the
// last cell or a journal. Otherwise it does nothing, and taken is false.
func (f *File) overwrite(p []byte, offset int64) (done int, taken bool, err error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if offset+int64(len(p)) > floorCell(f.size.Load()) || f.tail != tailClean || f.journal != nil || f.writable() != nil {
		return 0, false, nil
	}
	for done < len(p) && err == nil {
		part, lock := f.stripes.first(p[done:], offset+int64(done))
		var n int
		lock.Lock()
		n, err = f.write(part, offset+int64(done))
		lock.Unlock()
		done += n
	}
	return done, true, err
}

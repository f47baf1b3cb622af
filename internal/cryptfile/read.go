package cryptfile

import (
	"io"

	"golang.org/x/sys/unix"
)

// ReadAt implements io.ReaderAt.
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, unix.EINVAL
	}
	f.mu.RLock()
	if f.loan.active.Load() {
		f.mu.RUnlock()
		return f.readLent(p, offset)
	}
	defer f.mu.RUnlock()
	return f.readStripes(p, offset)
}

func (f *File) read(p []byte, offset int64) (int, error) {
	if f.broken != nil {
		return 0, f.broken
	}
	want := int(min(int64(len(p)), max(0, f.size.Load()-offset)))
	for done := 0; done < want; {
		at, rest := offset+int64(done), p[done:]
		// The last cell is stored whole, so it can come with the others if p has room.
		whole := min(ceilCell(int64(want-done)), floorCell(int64(len(rest))))
		var err error
		if at%cell == 0 && whole > 0 {
			err = f.readCells(rest[:whole], at)
		} else {
			whole, err = f.readEdge(rest, at)
		}
		if err != nil {
			return done, err
		}
		done += int(whole)
	}
	if want < len(p) {
		// The padding may be stale, and is not the caller's to see.
		clear(p[want:min(len(p), want+cell)])
		return want, io.EOF
	}
	return want, nil
}

// readEdge copies into p what it can of the cell that holds offset.
func (f *File) readEdge(p []byte, offset int64) (int64, error) {
	buf := cellBuffers.Get().(*cellBuffer)
	defer cellBuffers.Put(buf)
	if err := f.readCells(buf[:cell], floorCell(offset)); err != nil {
		return 0, err
	}
	return int64(copy(p, buf[offset%cell:cell])), nil
}

// SeekData returns the first offset from the given one that is not in a hole.
// If there is none it gives ENXIO.
func (f *File) SeekData(offset int64) (int64, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	at, err := f.seek(offset, Backing.SeekData)
	if err == nil && at == f.Size() {
		return 0, unix.ENXIO // only the trailer follows
	}
	return at, err
}

// SeekHole returns the first offset from the given one that is in a hole or is
// the end. At or past the end it gives ENXIO.
func (f *File) SeekHole(offset int64) (int64, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.seek(offset, Backing.SeekHole)
}

func (f *File) seek(offset int64, find func(Backing, int64) (int64, error)) (int64, error) {
	if f.broken != nil {
		return 0, f.broken
	}
	size := f.Size()
	if offset < 0 || offset >= size {
		return 0, unix.ENXIO
	}
	at, err := find(f.backing, HeaderSize+offset)
	if err != nil {
		return 0, err
	}
	return min(at-HeaderSize, size), nil
}

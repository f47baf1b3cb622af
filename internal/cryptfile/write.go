package cryptfile

import (
	"github.com/tdefs/tdefs/tweak"
)

// WriteAt implements io.WriterAt. After an error, the count is that of the
// bytes that were written and can be read back.
func (f *File) WriteAt(p []byte, offset int64) (int, error) {
	if err := checkRange(offset, int64(len(p))); err != nil || len(p) == 0 {
		return 0, err
	}
	if n, taken, err := f.overwrite(p, offset); taken {
		return n, err
	}
	f.lock()
	defer f.unlock()
	if err := f.prepare(); err != nil {
		return 0, err
	}
	return f.write(p, offset)
}

// write needs a prepared file.
func (f *File) write(p []byte, offset int64) (int, error) {
	defer f.changes.Add(1)
	f.journal.wrote(offset, int64(len(p)))
	buf := chunkBuffers.Get().(*chunkBuffer)
	defer chunkBuffers.Put(buf)
	done := 0
	for done < len(p) {
		at := offset + int64(done)
		// Chunks end on block boundaries, so only the write's own ends are edges.
		n := min(len(p)-done, chunkSize-int(at%tweak.BlockSize))
		n, err := f.writeChunk(buf, p[done:done+n], at)
		done += n
		if err != nil {
			return done, err
		}
	}
	return done, nil
}

func (f *File) writeChunk(buf *chunkBuffer, p []byte, offset int64) (int, error) {
	start, end := floorCell(offset), offset+int64(len(p))
	out := buf[:ceilCell(end)-start]
	if err := f.seal(out, p, offset); err != nil {
		return 0, err
	}
	grows := end > f.size.Load()
	if grows {
		// The size comes from the stored size, so data and trailer go in one write.
		cells := len(out)
		out = buf[:end+TrailerSize-start]
		clear(out[cells:])
	}
	n, err := f.backing.WriteAt(out, HeaderSize+start)
	if err != nil {
		reached := start + floorCell(int64(n))
		if grows {
			f.settleShortExtension(offset)
		}
		return int(max(0, min(reached, end, f.size.Load())-offset)), err
	}
	if grows {
		f.size.Store(end)
	}
	return len(p), nil
}

// seal fills out with the ciphertext of the cells that p touches.
func (f *File) seal(out, p []byte, offset int64) error {
	for len(p) > 0 {
		if whole := floorCell(int64(len(p))); offset%cell == 0 && whole > 0 {
			f.encrypt(out[:whole], p[:whole], offset)
			out, p, offset = out[whole:], p[whole:], offset+whole
			continue
		}
		start, edge := floorCell(offset), out[:cell]
		end := min(start+cell, offset+int64(len(p)))
		// A clean tail makes the padding zeros, so only content needs reading back.
		if size := f.size.Load(); start < size && (start < offset || end < size) {
			if err := f.readCells(edge, start); err != nil {
				return err
			}
		} else {
			clear(edge)
		}
		n := copy(edge[offset-start:], p)
		f.encrypt(edge, edge, start)
		out, p, offset = out[cell:], p[n:], end
	}
	return nil
}

// settleShortExtension finds the size after an extension from offset failed.
//
// The kernel stops at a page boundary, which leaves the content 16 bytes short
// of one. Databases' tools refuse such a file, so the unacknowledged part of a
// block is cut off again, as an ordinary shrink.
func (f *File) settleShortExtension(offset int64) {
	before := f.size.Load()
	f.tail = tailDirty
	stored, err := f.backing.Size()
	keep := PlainSize(stored) &^ (tweak.BlockSize - 1)
	if err != nil || keep <= max(before, offset) {
		keep = before
	}
	f.size.Store(keep)
	if err != nil || PlainSize(stored) != keep {
		f.tail = tailUncut
		// If this fails, the next change or sync tries again.
		_ = f.cut()
	}
}

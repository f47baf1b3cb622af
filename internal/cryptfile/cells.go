package cryptfile

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/tdefs/tdefs/tweak"
	"golang.org/x/sys/unix"
)

// chunkSize is the most content that one backing write carries. It fits a
// core's second-level cache, so the kernel copies what was just encrypted.
const chunkSize = 256 << 10

// A chunkBuffer has room for a chunk and the trailer. The allocator aligns
// objects this large to a page, so the kernel never copies half a cell.
type chunkBuffer [chunkSize + TrailerSize]byte

// A cellBuffer has room for a file's last cell and the rest of its trailer.
type cellBuffer [2 * cell]byte

var (
	chunkBuffers = sync.Pool{New: func() any { return new(chunkBuffer) }}
	cellBuffers  = sync.Pool{New: func() any { return new(cellBuffer) }}
)

var errCut = fmt.Errorf("the stored file was cut short from outside: %w", unix.EIO)

// encrypt encrypts whole cells that start at the given offset of the content.
func (f *File) encrypt(dst, src []byte, offset int64) {
	for len(src) > 0 {
		block, first := tweak.Locate(offset)
		n := min(len(src), tweak.BlockSize-first*cell)
		f.cipher.Encrypt(dst[:n], src[:n], block, first)
		dst, src, offset = dst[n:], src[n:], offset+int64(n)
	}
}

// decrypt is encrypt's inverse, in place.
func (f *File) decrypt(p []byte, offset int64) {
	for len(p) > 0 {
		block, first := tweak.Locate(offset)
		n := min(len(p), tweak.BlockSize-first*cell)
		f.cipher.Decrypt(p[:n], p[:n], block, first)
		p, offset = p[n:], offset+int64(n)
	}
}

// readCells fills p with the plaintext of whole cells.
func (f *File) readCells(p []byte, offset int64) error {
	if n, err := f.backing.ReadAt(p, HeaderSize+offset); n < len(p) {
		if errors.Is(err, io.EOF) {
			return errCut
		}
		return err
	}
	f.decrypt(p, offset)
	return nil
}

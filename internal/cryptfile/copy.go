package cryptfile

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// Source is a file that knows its holes: a *File, or OS of a plain file.
type Source interface {
	io.ReaderAt
	SeekData(offset int64) (int64, error)
	SeekHole(offset int64) (int64, error)
}

// Copy writes what src holds below size to the same offsets of dst, leaving
// out the holes. The caller sets dst's size. After each piece it calls step,
// which may be nil, with the piece's length; an error from it ends the copy.
func Copy(dst io.WriterAt, src Source, size int64, step func(n int64) error) error {
	for offset := int64(0); offset < size; {
		start, err := src.SeekData(offset)
		if err == nil {
			offset, err = src.SeekHole(start)
		}
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := copyRange(dst, src.ReadAt, start, min(offset, size), step); err != nil {
			return err
		}
	}
	return nil
}

// copyRange stops early at the source's end.
func copyRange(dst io.WriterAt, read func([]byte, int64) (int, error), from, to int64, step func(int64) error) error {
	buf := chunkBuffers.Get().(*chunkBuffer)
	defer chunkBuffers.Put(buf)
	for from < to {
		n, readErr := read(buf[:min(to-from, chunkSize)], from)
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return readErr
		}
		if _, err := dst.WriteAt(buf[:n], from); err != nil {
			return err
		}
		if step != nil {
			if err := step(int64(n)); err != nil {
				return err
			}
		}
		if readErr != nil {
			return nil
		}
		from += int64(n)
	}
	return nil
}

package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/store"
)

const (
	// workers is how many files are read at once: enough to keep a disk's queue
	// filled, and several processors hashing.
	workers = 8
	// A chunk stays in the processor's cache between its read, its hash and its write.
	chunkSize = 256 << 10
)

type chunk [chunkSize]byte

var (
	chunks = sync.Pool{New: func() any { return new(chunk) }}
	zeros  chunk
)

// A sink takes a file's content, piece by piece and in order.
type sink func(piece []byte, offset int64) error

// stream passes the first limit bytes of a file to a sink, or fewer if the file
// is shorter by then. It returns their number and their hash.
func stream(ctx context.Context, from io.ReaderAt, limit int64, to sink) (size int64, sum digest, err error) {
	buf := chunks.Get().(*chunk)
	defer chunks.Put(buf)
	hash := sha256.New()
	for size < limit {
		n, err := from.ReadAt(buf[:min(chunkSize, limit-size)], size)
		if errors.Is(err, io.EOF) {
			limit = size + int64(n)
		} else if err != nil {
			return 0, sum, err
		}
		hash.Write(buf[:n])
		if err := errors.Join(to(buf[:n], size), context.Cause(ctx)); err != nil {
			return 0, sum, err
		}
		size += int64(n)
	}
	return size, digest(hash.Sum(nil)), nil
}

// hashEntry notes a file's size and hash in e.
func hashEntry(ctx context.Context, found *store.Entry, e *entry) error {
	f, err := found.Open(unix.O_RDONLY)
	if err != nil {
		return err
	}
	e.Size, e.SHA256, err = stream(ctx, f, found.Stat.Size, discardContent)
	return errors.Join(err, f.Close())
}

// writeTo returns a sink that fills a new file, with holes for long runs of
// zeros. The caller sets the file's size at the end.
func writeTo(f *os.File) sink {
	to := cryptfile.OS(f) // starts the write-back early, and spares the page cache
	return func(piece []byte, offset int64) error {
		if bytes.Equal(piece, zeros[:len(piece)]) {
			return nil
		}
		if _, err := to.WriteAt(piece, offset); err != nil {
			return &os.PathError{Op: "write", Path: f.Name(), Err: err}
		}
		return nil
	}
}

var errDiffers = errors.New("the content differs")

// holds reports whether a file can be read and has piece at offset.
func holds(f io.ReaderAt, piece []byte, offset int64) bool {
	buf := chunks.Get().(*chunk)
	defer chunks.Put(buf)
	n, _ := f.ReadAt(buf[:len(piece)], offset) // a failure leaves it short
	return bytes.Equal(buf[:n], piece)
}

// A steadyReader repeats a read until it gets the same bytes twice. A read beside
// a write can see half of a 16-byte cell, which decrypts to noise: in the log of
// commits, say, that would spoil the records of 64 transactions.
type steadyReader struct{ io.ReaderAt }

// steadyTries ends the attempts on a file that is rewritten without a pause.
const steadyTries = 50

func (r steadyReader) ReadAt(p []byte, offset int64) (n int, err error) {
	for range steadyTries {
		if n, err = r.ReaderAt.ReadAt(p, offset); holds(r.ReaderAt, p[:n], offset) {
			break
		}
	}
	return n, err
}

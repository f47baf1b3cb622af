package transfer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
)

// compareSize is small enough for both sides to stay in the processor's cache.
const compareSize = 128 << 10

var compareBuffers = sync.Pool{New: func() any { return new([2][compareSize]byte) }}

// errDiffers is wrapped by every mismatch between a copy and its source.
var errDiffers = errors.New("they differ")

func differs(how string) error { return fmt.Errorf("%w in %s", errDiffers, how) }

// cachedReader leaves what it reads in the page cache, where the comparison
// will soon want it. cryptfile.OS would drop it.
type cachedReader struct {
	cryptfile.Backing
	file *os.File
}

func (c cachedReader) ReadAt(p []byte, offset int64) (int, error) { return c.file.ReadAt(p, offset) }

func (t *transfer) sourceContent(f *os.File) (content, error) {
	return t.from.format.open(cachedReader{cryptfile.OS(f), f}, f.Name())
}

// copyContent fills a staged file, leaving holes where the source has them.
func (p *pipeline) copyContent(staged, source *os.File, size int64) error {
	from, err := p.sourceContent(source)
	if err != nil {
		return err
	}
	defer release(from)
	to, err := p.to.format.open(cryptfile.OS(staged), staged.Name())
	if err != nil {
		return err
	}
	defer release(to)
	holes := size
	err = cryptfile.Copy(to, from, size, func(n int64) error {
		holes -= n
		p.advance(n)
		return context.Cause(p.ctx)
	})
	if err != nil || holes == 0 {
		return err
	}
	p.advance(holes)
	return to.Truncate(size)
}

// compareContent compares what the disk holds of a copy with the source.
func (p *pipeline) compareContent(copied, source *os.File, size int64) error {
	want, err := p.sourceContent(source)
	if err != nil {
		return err
	}
	defer release(want)
	disk := readFromDisk(copied)
	defer disk.release()
	got, err := p.to.format.open(disk, copied.Name())
	if err != nil {
		return fmt.Errorf("%w: %w", errDiffers, err)
	}
	defer release(got)
	if file, ok := got.(*cryptfile.File); ok && file.BadCopy() != nil {
		return fmt.Errorf("%w: %w", errDiffers, file.BadCopy())
	}

	buffers := compareBuffers.Get().(*[2][compareSize]byte)
	defer compareBuffers.Put(buffers)
	for offset := int64(0); offset < size; {
		n := min(compareSize, size-offset)
		a, b := buffers[0][:n], buffers[1][:n]
		if err := errors.Join(readFull(want, a, offset), readFull(got, b, offset), context.Cause(p.ctx)); err != nil {
			return err
		}
		if !bytes.Equal(a, b) {
			return differs(fmt.Sprintf("content, within %d bytes of offset %d", n, offset))
		}
		next := offset + n
		// A hole reads as zeros, so there is no call to look for one after anything else.
		if next < size && a[n-1] == 0 {
			if next, err = nextData(next, size, want, got); err != nil {
				return err
			}
		}
		p.advance(next - offset)
		offset = next
	}
	return nil
}

func readFull(r io.ReaderAt, p []byte, offset int64) error {
	if n, err := r.ReadAt(p, offset); n < len(p) {
		return err
	}
	return nil
}

// nextData skips what is a hole in every one of the files.
func nextData(offset, size int64, files ...content) (int64, error) {
	next := size
	for _, f := range files {
		at, err := f.SeekData(offset)
		if errors.Is(err, unix.ENXIO) {
			continue
		} else if err != nil {
			return 0, err
		}
		if next = min(next, at); next == offset {
			break
		}
	}
	return next, nil
}

package transfer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
)

const (
	// compareSize is small enough for both sides to stay in the processor's cache.
	compareSize = 128 << 10
	// segmentSize is how much of a large file a verifier claims at a time.
	segmentSize = 8 * windowSize
	maxHelpers  = 3
)

var compareBuffers = sync.Pool{New: func() any { return new([2][compareSize]byte) }}

// errDiffers is wrapped by every mismatch between a copy and its source.
var errDiffers = errors.New("they differ")

func differs(how string) error { return fmt.Errorf("%w in %s", errDiffers, how) }

// compareContent compares what the disk holds of a copy with the source. A
// direct read has no read-ahead, so idle verifiers join in on a large file.
func (p *pipeline) compareContent(copied, source *os.File, size int64) error {
	left := &segments{size: size}
	work := func() error { return p.compareSegments(copied, source, left) }
	var helpers errgroup.Group
	for range min((size-1)/segmentSize, maxHelpers) {
		select {
		case p.verifySlots <- struct{}{}:
			helpers.Go(func() error {
				defer func() { <-p.verifySlots }()
				return work()
			})
		default:
		}
	}
	err := work()
	return cmp.Or(err, helpers.Wait())
}

// compareSegments claims and compares one segment after another, until none is left.
func (p *pipeline) compareSegments(copied, source *os.File, left *segments) error {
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

	for {
		start, end, err := p.claimSegment(left, want, got)
		if err != nil || start == end {
			return err
		}
		if err := p.compareRange(want, got, start, end); err != nil {
			return err
		}
	}
}

// segments is the part of a file that no verifier has claimed.
type segments struct {
	size int64

	mu   sync.Mutex
	next int64
}

// claimSegment passes over holes in one step, however long they are.
func (p *pipeline) claimSegment(left *segments, want, got content) (start, end int64, err error) {
	left.mu.Lock()
	defer left.mu.Unlock()
	if start = left.next; start > 0 && start < left.size {
		if start, err = nextData(start, left.size, want, got); err != nil {
			return 0, 0, err
		}
		p.advance(start - left.next)
	}
	left.next = start + min(segmentSize, left.size-start)
	return start, left.next, nil
}

func (p *pipeline) compareRange(want, got content, offset, end int64) error {
	buffers := compareBuffers.Get().(*[2][compareSize]byte)
	defer compareBuffers.Put(buffers)
	for mayBeHole := false; offset < end; {
		if mayBeHole {
			next, err := nextData(offset, end, want, got)
			if err != nil {
				return err
			}
			p.advance(next - offset)
			offset = next
		}
		n := min(compareSize, end-offset)
		if n == 0 {
			break
		}
		a, b := buffers[0][:n], buffers[1][:n]
		if err := errors.Join(readFull(want, a, offset), readFull(got, b, offset), context.Cause(p.ctx)); err != nil {
			return err
		}
		if !bytes.Equal(a, b) {
			return differs(fmt.Sprintf("content, within %d bytes of offset %d", n, offset))
		}
		p.advance(n)
		// A hole reads as zeros, so there is no call to look for one after anything else.
		offset, mayBeHole = offset+n, a[n-1] == 0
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
func nextData(offset, end int64, files ...content) (int64, error) {
	next := end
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

package cryptfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/tweak"
)

// A model makes each call on a File and on a byte slice, which must agree.
type model struct {
	t      *testing.T
	random *rand.Rand
	file   *File
	want   []byte
	span   int64
}

// point returns an offset up to the span, often one close to a boundary.
func (m *model) point() int64 {
	at := m.random.Int64N(m.span)
	unit := [...]int64{1, 1, cell, pageSize, tweak.BlockSize, chunkSize}[m.random.IntN(6)]
	if m.random.IntN(4) == 0 {
		at, unit = min(m.span, int64(len(m.want))), 1
	}
	return max(0, at/unit*unit+[...]int64{0, 0, -1, 1, m.random.Int64N(4*cell) - 2*cell}[m.random.IntN(5)])
}

func (m *model) step() {
	t, r := m.t, m.random
	offset, length := m.point(), 1+r.Int64N(3*cell)
	if r.IntN(2) == 0 {
		length = 1 + m.point()
	}
	end, size := offset+length, int64(len(m.want))
	keepSize := r.IntN(2) == 0
	grow := func() {
		if !keepSize {
			m.want = resized(m.want, max(size, end))
		}
	}
	switch n := r.IntN(12); {
	case n < 5:
		data := someBytes(r, length)
		mustWrite(t, m.file, data, offset)
		m.want = overwritten(m.want, data, offset)
	case n < 7:
		must(t, m.file.Truncate(offset))
		m.want = resized(m.want, offset)
	case n == 7:
		must(t, m.file.Allocate(offset, length, keepSize))
		grow()
	case n == 8:
		must(t, m.file.Punch(offset, length))
		clear(clip(m.want, int(offset), int(end)))
	case n == 9:
		// tmpfs cannot zero a range.
		if err := m.file.Zero(offset, length, keepSize); !errors.Is(err, unix.EOPNOTSUPP) {
			must(t, err)
			clear(clip(m.want, int(offset), int(end)))
			grow()
		}
	default:
		m.read(offset, length)
	}
	wantContent(t, m.file, m.want)
}

func (m *model) read(offset, length int64) {
	got, want := make([]byte, length), clip(m.want, int(offset), int(offset+length))
	n, err := m.file.ReadAt(got, offset)
	if n < len(got) {
		wantErr(m.t, "a short read", err, io.EOF)
	} else {
		must(m.t, err)
	}
	if !bytes.Equal(got[:n], want) || !allZero(got[n:]) {
		m.t.Fatalf("ReadAt(%d bytes, %d) of %d gave %d bytes that are not the content", length, offset, len(m.want), n)
	}
}

// checkHoles copies the file by its holes, which must lose nothing.
func (m *model) checkHoles() {
	d := newDisk(m.random)
	must(m.t, Copy(d, m.file, m.file.Size(), nil))
	if !bytes.Equal(resized(d.cache, m.file.Size()), m.want) {
		m.t.Fatal("a copy that skips the holes differs from the content")
	}
}

var modelSpans = []int64{50, 700, 3 * tweak.BlockSize, 2*chunkSize + tweak.BlockSize}

func TestModel(t *testing.T) {
	for _, a := range blockcipher.Algorithms() {
		for i, span := range modelSpans {
			for name, b := range map[string]Backing{"simulated": newDisk(newRandom(1)), "real": realBacking(t)} {
				seed := uint64(a)*100 + uint64(i)
				t.Run(fmt.Sprintf("%s/%s/seed=%d", a, name, seed), func(t *testing.T) {
					m := &model{t: t, random: newRandom(seed), span: span}
					for range 8 {
						// The earlier File is abandoned, as by a daemon that was killed.
						var err error
						m.file, err = Open(b, cipherKeys(t, a))
						must(t, err)
						wantContent(t, m.file, m.want)
						for range 20 {
							m.step()
						}
						m.checkHoles()
						stored, err := b.Size()
						must(t, err)
						if PlainSize(stored) != int64(len(m.want)) {
							t.Fatalf("%d bytes are stored in %d", len(m.want), stored)
						}
					}
				})
			}
		}
	}
}

// The application goes on changing the file at every stage of a rewrite.
func TestModelAcrossRewrites(t *testing.T) {
	for seed := range uint64(24) {
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) {
			r := newRandom(seed)
			m := &model{t: t, random: r, span: modelSpans[seed%4], file: mustOpen(t, newDisk(r))}
			budget := 0
			meddle := func(int64) error {
				for n := min(budget, r.IntN(6)); n > 0; n, budget = n-1, budget-1 {
					m.step()
				}
				return nil
			}
			for range 4 {
				budget = 30
				must(t, meddle(0))
				old, _ := m.file.Header()
				next := newDisk(r)
				rewrite, err := m.file.Rewrite(next)
				must(t, err)
				must(t, errors.Join(meddle(0), rewrite.Copy(meddle), meddle(0)))
				must(t, rewrite.Swap(func() error { return next.Sync(false) }, func() error { return nil }))
				must(t, rewrite.Close())
				if now, ok := m.file.Header(); ok && now.File == old.File {
					t.Fatal("the copy has the old file id")
				}
				wantContent(t, m.file, m.want)
				wantContent(t, mustOpen(t, diskHolding(next.durable)), m.want)
			}
		})
	}
}

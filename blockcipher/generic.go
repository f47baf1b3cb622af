package blockcipher

import (
	"crypto/aes"
	"crypto/cipher"
	"math/bits"
	"sync"
)

// genericEngine is the portable twin of hardwareEngine.
type genericEngine struct {
	data  cipher.Block
	tweak cipher.Block // nil for CTR
}

// scratchCell carries a cell through cipher.Block, whose arguments escape to
// the heap.
type scratchCell [cellSize]byte

var scratchCells = sync.Pool{New: func() any { return new(scratchCell) }}

func (s *scratchCell) crypt(b cipher.Block, d direction, e element) element {
	e.store(s[:])
	if d == encrypt {
		b.Encrypt(s[:], s[:])
	} else {
		b.Decrypt(s[:], s[:])
	}
	return load(s[:])
}

func (s *scratchCell) release() {
	clear(s[:])
	scratchCells.Put(s)
}

func newGenericEngine(dataKey, tweakKey []byte) (*genericEngine, error) {
	data, err := aes.NewCipher(dataKey)
	if err != nil {
		return nil, err
	}
	g := &genericEngine{data: data}
	if tweakKey != nil {
		g.tweak, err = aes.NewCipher(tweakKey)
	}
	return g, err
}

func (g *genericEngine) xts(d direction, dst, src []byte, block uint64, cell int) {
	scratch := scratchCells.Get().(*scratchCell)
	defer scratch.release()

	mask := scratch.crypt(g.tweak, encrypt, element{low: block}).advance(cell)
	for i := 0; i < len(src); i += cellSize {
		e := load(src[i:])
		if d == encrypt || !e.isZero() {
			e = scratch.crypt(g.data, d, e.xor(mask)).xor(mask)
		}
		e.store(dst[i:])
		mask = mask.shift(1)
	}
}

func (g *genericEngine) ctr(d direction, dst, src []byte, block uint64, cell int) {
	scratch := scratchCells.Get().(*scratchCell)
	defer scratch.release()

	high, low := counter(block, cell)
	for i := 0; i < len(src); i += cellSize {
		e := load(src[i:])
		if d == encrypt || !e.isZero() {
			bigEndian := element{bits.ReverseBytes64(high), bits.ReverseBytes64(low)}
			e = e.xor(scratch.crypt(g.data, encrypt, bigEndian))
		}
		e.store(dst[i:])
		low++
	}
}

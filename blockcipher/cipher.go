package blockcipher

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"unsafe"
)

const (
	cellSize      = 16
	cellBits      = 9
	cellsPerBlock = 1 << cellBits
)

type direction bool

const (
	encrypt direction = true
	decrypt direction = false
)

// Cipher holds the expanded key of one file. Encrypt and Decrypt are safe for
// concurrent use; Wipe must not run beside them.
type Cipher struct {
	algorithm Algorithm

	// One engine is set until Wipe. They are not behind an interface, which
	// would move every caller's buffer to the heap.
	hardware *hardwareEngine
	generic  *genericEngine
}

// New expands a key of a.KeySize() bytes. It keeps no reference to key.
func New(a Algorithm, key []byte) (*Cipher, error) {
	return newCipher(a, key, available[0])
}

func newCipher(a Algorithm, key []byte, i implementation) (*Cipher, error) {
	if a.KeySize() == 0 {
		return nil, fmt.Errorf("unknown %v", a)
	}
	if len(key) != a.KeySize() {
		return nil, fmt.Errorf("%v needs a key of %d bytes, not %d", a, a.KeySize(), len(key))
	}
	dataKey, tweakKey := key, []byte(nil)
	if !a.isCTR() {
		dataKey, tweakKey = key[:len(key)/2], key[len(key)/2:]
		if subtle.ConstantTimeCompare(dataKey, tweakKey) == 1 {
			return nil, errors.New("the two halves of an XTS key must differ")
		}
	}
	if i != generic {
		return &Cipher{algorithm: a, hardware: newHardwareEngine(i, dataKey, tweakKey)}, nil
	}
	engine, err := newGenericEngine(dataKey, tweakKey)
	if err != nil {
		return nil, err
	}
	return &Cipher{algorithm: a, generic: engine}, nil
}

// Encrypt encrypts src into dst. The source is a run of whole cells inside the
// given block, starting at the given cell. The destination is at least as
// long, and either starts where src does or does not overlap it. Encrypt
// panics otherwise.
func (c *Cipher) Encrypt(dst, src []byte, block uint64, cell int) {
	c.crypt(encrypt, dst, src, block, cell)
}

// Decrypt reverses Encrypt, under the same rules. A cell of raw zeros gives
// zeros.
func (c *Cipher) Decrypt(dst, src []byte, block uint64, cell int) {
	c.crypt(decrypt, dst, src, block, cell)
}

func (c *Cipher) crypt(d direction, dst, src []byte, block uint64, cell int) {
	checkRun(dst, src, cell)
	switch {
	case len(src) == 0:
	case c.hardware != nil && c.algorithm.isCTR():
		c.hardware.ctr(d, dst, src, block, cell)
	case c.hardware != nil:
		c.hardware.xts(d, dst, src, block, cell)
	case c.generic != nil && c.algorithm.isCTR():
		c.generic.ctr(d, dst, src, block, cell)
	case c.generic != nil:
		c.generic.xts(d, dst, src, block, cell)
	default:
		panic("blockcipher: the cipher was wiped")
	}
}

// checkRun is all that stands between a caller's mistake and the assembly,
// which checks no bounds.
func checkRun(dst, src []byte, cell int) {
	switch {
	case len(src)%cellSize != 0:
		panic("blockcipher: input is not whole cells")
	case cell < 0 || cell > cellsPerBlock-len(src)/cellSize:
		panic("blockcipher: input is not inside one block")
	case len(dst) < len(src):
		panic("blockcipher: output is shorter than input")
	case len(src) > 0 && overlapsInexactly(dst, src):
		panic("blockcipher: output partly overlaps input")
	}
}

func overlapsInexactly(dst, src []byte) bool {
	d, s := uintptr(unsafe.Pointer(&dst[0])), uintptr(unsafe.Pointer(&src[0]))
	return d != s && max(d, s)-min(d, s) < uintptr(len(src))
}

// Wipe erases the expanded key, after which Encrypt and Decrypt panic. The
// generic implementation can only drop it, since crypto/aes owns the memory.
func (c *Cipher) Wipe() {
	if c.hardware != nil {
		*c.hardware = hardwareEngine{}
	}
	c.hardware, c.generic = nil, nil
}

// counter returns the two halves of a cell's CTR counter. The low half cannot
// overflow inside a block.
func counter(block uint64, cell int) (high, low uint64) {
	return block >> (64 - cellBits), block<<cellBits | uint64(cell)
}

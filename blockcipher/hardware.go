//go:build (amd64 || arm64) && !purego

package blockcipher

import (
	"encoding/binary"
	"math/bits"
)

// roundKeys has room for AES-256: 14 rounds and the initial key, 4 words each.
type roundKeys [60]uint32

// hardwareEngine drives the assembly, which has the same entry points on every
// architecture.
type hardwareEngine struct {
	wide    bool // whole batches go to the VAES routines
	rounds  int
	forward roundKeys
	inverse roundKeys // XTS only
	tweak   roundKeys // XTS only
}

func newHardwareEngine(i implementation, dataKey, tweakKey []byte) *hardwareEngine {
	h := &hardwareEngine{wide: i == vaes, rounds: len(dataKey)/4 + 6}
	h.forward.expand(dataKey, h.rounds)
	if tweakKey != nil {
		h.inverse.invert(&h.forward, h.rounds)
		h.tweak.expand(tweakKey, h.rounds)
	}
	return h
}

// expand is KeyExpansion of FIPS 197 on little-endian words. The S-box is the
// processor's, because a table indexed by key bytes leaks through the cache.
func (k *roundKeys) expand(key []byte, rounds int) {
	words := len(key) / 4
	for i := range words {
		k[i] = binary.LittleEndian.Uint32(key[4*i:])
	}
	constant := uint32(1)
	for i := words; i < 4*(rounds+1); i++ {
		w := k[i-1]
		switch i % words {
		case 0:
			w = subWord(bits.RotateLeft32(w, -8)) ^ constant
			constant = constant<<1 ^ constant>>7*0x11b
		case 4:
			w = subWord(w)
		}
		k[i] = k[i-words] ^ w
	}
}

// invert makes the keys of FIPS 197's equivalent inverse cipher, in the order
// of their use.
func (k *roundKeys) invert(forward *roundKeys, rounds int) {
	for i := range rounds + 1 {
		key := (*[4]uint32)(k[4*i:])
		copy(key[:], forward[4*(rounds-i):])
		if i > 0 && i < rounds {
			invMixColumns(key)
		}
	}
}

func (h *hardwareEngine) xts(d direction, dst, src []byte, block uint64, cell int) {
	mask := element{low: block}
	encryptCell(&h.tweak, h.rounds, &mask)
	mask = mask.advance(cell)
	done := h.wideXTS(d, dst, src, mask)
	if done == len(src) {
		return
	}
	dst, src, mask = dst[done:], src[done:], mask.advance(done/cellSize)
	if d == encrypt {
		encryptXTS(&h.forward, h.rounds, &dst[0], &src[0], len(src)/cellSize, mask.low, mask.high)
	} else {
		decryptXTS(&h.inverse, h.rounds, &dst[0], &src[0], len(src)/cellSize, mask.low, mask.high)
	}
}

func (h *hardwareEngine) ctr(d direction, dst, src []byte, block uint64, cell int) {
	high, low := counter(block, cell)
	done := h.wideCTR(d, dst, src, low, high)
	if done == len(src) {
		return
	}
	dst, src, low = dst[done:], src[done:], low+uint64(done/cellSize)
	if d == encrypt {
		encryptCTR(&h.forward, h.rounds, &dst[0], &src[0], len(src)/cellSize, low, high)
	} else {
		decryptCTR(&h.forward, h.rounds, &dst[0], &src[0], len(src)/cellSize, low, high)
	}
}

// subWord applies the S-box to each byte.
func subWord(w uint32) uint32

//go:noescape
func invMixColumns(key *[4]uint32)

//go:noescape
func encryptCell(keys *roundKeys, rounds int, cell *element)

// The bulk routines take the first cell's mask or counter as low and high.
// They work on eight cells at a time to keep the AES units busy, and on single
// cells at the end. When decrypting, a batch in which some cell starts with
// eight zero bytes is also done singly, and only there is the zero-cell rule
// applied. So ordinary ciphertext pays one integer comparison per cell.

//go:noescape
func encryptXTS(keys *roundKeys, rounds int, dst, src *byte, cells int, low, high uint64)

//go:noescape
func decryptXTS(keys *roundKeys, rounds int, dst, src *byte, cells int, low, high uint64)

//go:noescape
func encryptCTR(keys *roundKeys, rounds int, dst, src *byte, cells int, low, high uint64)

//go:noescape
func decryptCTR(keys *roundKeys, rounds int, dst, src *byte, cells int, low, high uint64)

package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// wideXTS derives each mask from the one a batch earlier, so that no mask
// waits for its neighbour.
type wideXTS struct {
	polynomialData Mem

	polynomial reg.VecVirtual
	masks      Mem // the masks of this batch
}

func (m *wideXTS) start(position reg.VecVirtual) {
	m.polynomial = broadcast(m.polynomialData)

	Comment("Aligned, no pair of masks straddles two cache lines.")
	scratch := GP64()
	LEAQ(AllocLocal((batchPairs+1)*pairSize).Offset(pairSize-1), scratch)
	ANDQ(I8(-pairSize), scratch)
	m.masks = Mem{Base: scratch}

	VPBLENDD(U8(0xf0), m.shift(position, 1), position, position)
	VMOVDQA(position, m.masks)
	for i := 1; i < batchPairs; i++ {
		VMOVDQA(m.shift(position, 2*i), pairAt(m.masks, i))
	}
}

func (m *wideXTS) input(i int, src Mem) reg.VecVirtual {
	x := loadPair(src)
	VPXOR(pairAt(m.masks, i), x, x)
	return x
}

// whitening is a mask's last use, so it also stores the next batch's.
func (m *wideXTS) whitening(i int, _ Mem) Op {
	// Multiplying by α^16 shifts by whole bytes, which needs no carry between words.
	const bytes = 2 * batchPairs / 8
	mask, next, out := loadPair(pairAt(m.masks, i)), YMM(), YMM()
	VPSRLDQ(U8(cellSize-bytes), mask, out)
	VPSLLDQ(U8(bytes), mask, next)
	VPCLMULQDQ(U8(0x00), m.polynomial, out, out)
	VPXOR(out, next, next)
	VMOVDQA(next, pairAt(m.masks, i))
	return mask
}

// shift returns both masks times α^n. The bits that leave the low word enter
// the high one, and those that leave the high word come back times 0x87.
func (m *wideXTS) shift(masks reg.VecVirtual, n int) reg.VecVirtual {
	x, out, reduced := YMM(), YMM(), YMM()
	VPSLLQ(U8(n), masks, x)
	VPSRLQ(U8(64-n), masks, out)
	VPCLMULQDQ(U8(0x01), m.polynomial, out, reduced)
	VPSLLDQ(U8(8), out, out)
	VPXOR(out, x, x)
	VPXOR(reduced, x, x)
	return x
}

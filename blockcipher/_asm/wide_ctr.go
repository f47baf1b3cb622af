package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// wideCTR counts as ctr does, for two cells at once.
type wideCTR struct {
	reversalData Mem

	counters, two, reversal reg.VecVirtual
}

func (m *wideCTR) start(position reg.VecVirtual) {
	m.counters, m.two, m.reversal = position, YMM(), broadcast(m.reversalData)
	word, one, ahead := GP64(), YMM(), YMM()
	MOVQ(U32(1), word)
	VMOVQ(word, one.AsX())
	VINSERTI128(U8(1), one.AsX(), one, one)
	VPADDQ(one, one, m.two)
	Comment("The upper half is one cell ahead.")
	VPADDQ(one, m.counters, ahead)
	VPBLENDD(U8(0xf0), ahead, m.counters, m.counters)
}

func (m *wideCTR) input(int, Mem) reg.VecVirtual {
	x := YMM()
	VPSHUFB(m.reversal, m.counters, x)
	VPADDQ(m.two, m.counters, m.counters)
	return x
}

func (m *wideCTR) whitening(_ int, src Mem) Op { return src }

package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// xts computes each batch's masks between the rounds of the batch before it.
// Each mask depends on the last, and the AES units would otherwise wait.
type xts struct {
	direction      direction
	polynomialData Mem

	k                schedule
	mask, polynomial reg.VecVirtual
	masks            Mem // the masks of the coming batch
	lastKeys         Mem // this batch's masks XOR the last round key
}

func (m *xts) start(k schedule, position reg.VecVirtual) {
	m.k, m.mask, m.polynomial = k, position, load(m.polynomialData)

	Comment("SSE memory operands need 16-byte alignment, which Go's stack lacks.")
	scratch := GP64()
	LEAQ(AllocLocal((2*batchCells+1)*cellSize).Offset(cellSize-1), scratch)
	ANDQ(I8(-cellSize), scratch)
	m.masks = Mem{Base: scratch}
	m.lastKeys = cellAt(m.masks, batchCells)
}

func (m *xts) saveMask(i int) {
	MOVO(m.mask, cellAt(m.masks, i))
	m.step()
}

func (m *xts) enterBatches() {
	for i := range batchCells {
		m.saveMask(i)
	}
}

func (m *xts) batch(dst, src Mem) {
	var states []reg.VecVirtual
	for i := range batchCells {
		x, mask := load(cellAt(src, i)), clone(cellAt(m.masks, i))
		PXOR(m.k.first, x)
		PXOR(mask, x)
		PXOR(m.k.last, mask)
		MOVO(mask, cellAt(m.lastKeys, i))
		states = append(states, x)
	}
	m.k.middleRounds(m.direction, states, "batch_last_round", m.saveMask)
	for i, x := range states {
		m.direction.lastRound(cellAt(m.lastKeys, i), x)
		MOVOU(x, cellAt(dst, i))
	}
}

func (m *xts) leaveBatches() { MOVO(m.masks, m.mask) }

func (m *xts) single(x reg.VecVirtual) {
	PXOR(m.mask, x)
	m.k.cipher(m.direction, x)
	PXOR(m.mask, x)
}

// step multiplies the mask by α. Each half is doubled; the top bit of the low
// half carries into the high one, and that of the high half comes back as 0x87.
func (m *xts) step() {
	carries := XMM()
	PSHUFD(U8(0x13), m.mask, carries)
	PADDQ(m.mask, m.mask)
	PSRAL(U8(31), carries)
	PAND(m.polynomial, carries)
	PXOR(carries, m.mask)
}

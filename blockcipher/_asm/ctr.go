package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// ctr counts in little-endian order and reverses the bytes for each cell.
type ctr struct {
	reversalData Mem

	k                      schedule
	counter, one, reversal reg.VecVirtual
}

func (m *ctr) start(k schedule, position reg.VecVirtual) {
	m.k, m.counter, m.one, m.reversal = k, position, XMM(), load(m.reversalData)
	one := GP64()
	MOVQ(U32(1), one)
	MOVQ(one, m.one)
}

func (m *ctr) bigEndian() reg.VecVirtual {
	x := clone(m.counter)
	PSHUFB(m.reversal, x)
	return x
}

func (m *ctr) enterBatches() {}

func (m *ctr) batch(dst, src Mem) {
	var states []reg.VecVirtual
	for range batchCells {
		x := m.bigEndian()
		PXOR(m.k.first, x)
		m.step()
		states = append(states, x)
	}
	m.k.middleRounds(forward, states, "batch_last_round", nil)
	for i, x := range states {
		input := load(cellAt(src, i))
		PXOR(m.k.last, input)
		AESENCLAST(input, x)
		MOVOU(x, cellAt(dst, i))
	}
}

func (m *ctr) leaveBatches() {}

func (m *ctr) single(x reg.VecVirtual) {
	keystream := m.bigEndian()
	m.k.cipher(forward, keystream)
	PXOR(keystream, x)
}

// step needs no carry, since a run of cells never leaves its block.
func (m *ctr) step() { PADDQ(m.one, m.counter) }

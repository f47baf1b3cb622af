package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// mode emits the parts of a bulk routine in which XTS and CTR differ.
type mode interface {
	// start takes the register that holds the next cell's mask or counter.
	start(k schedule, position reg.VecVirtual)
	// enterBatches and leaveBatches surround a run of batches.
	enterBatches()
	batch(dst, src Mem)
	leaveBatches()
	// single transforms x in place; step then moves on by one cell.
	single(x reg.VecVirtual)
	step()
}

func bulk(name string, keepZeroCells bool, m mode) {
	TEXT(name, NOSPLIT, "func(keys *[60]uint32, rounds int, dst, src *byte, cells int, low, high uint64)")
	k := loadSchedule()
	dst := Mem{Base: Load(Param("dst"), GP64())}
	src := Mem{Base: Load(Param("src"), GP64())}
	cells := Load(Param("cells"), GP64())
	position := XMM()
	MOVQ(Load(Param("low"), GP64()), position)
	PINSRQ(U8(1), Load(Param("high"), GP64()), position)
	m.start(k, position)

	// Only a comparison with a register fuses with its branch.
	zero := GP64()
	if keepZeroCells {
		XORQ(zero, zero)
	}
	unlessBatch := func(label LabelRef) {
		CMPQ(cells, U8(batchCells))
		JLT(label)
		if keepZeroCells {
			for i := range batchCells {
				CMPQ(cellAt(src, i), zero)
				JEQ(label)
			}
		}
	}
	advance := func(n int) {
		ADDQ(U32(n*cellSize), src.Base)
		ADDQ(U32(n*cellSize), dst.Base)
		SUBQ(U8(n), cells)
	}

	Label("next")
	unlessBatch("single")
	m.enterBatches()
	Label("batch")
	m.batch(dst, src)
	advance(batchCells)
	unlessBatch("leave_batches")
	JMP(LabelRef("batch"))
	Label("leave_batches")
	m.leaveBatches()

	Label("single")
	TESTQ(cells, cells)
	JEQ(LabelRef("done"))
	x := load(src)
	if keepZeroCells {
		PTEST(x, x)
		JEQ(LabelRef("store"))
	}
	m.single(x)
	Label("store")
	MOVOU(x, dst)
	m.step()
	advance(1)
	JMP(LabelRef("next"))

	Label("done")
	RET()
}

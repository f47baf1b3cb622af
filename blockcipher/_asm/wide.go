package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A wide batch fills as many registers as a narrow one, with a pair of cells
// in each. Only VEX encodings may appear here: the processor need not have
// AVX-512, and SSE instructions stall while the upper halves are in use.
const (
	batchPairs = batchCells
	pairSize   = 2 * cellSize
)

// wideDirection is the pair of instructions for a middle and a last round.
type wideDirection struct{ round, lastRound func(key, state, result Op) }

var (
	wideForward = wideDirection{VAESENC, VAESENCLAST}
	wideInverse = wideDirection{VAESDEC, VAESDECLAST}
)

// wideMode emits the parts of a wide routine in which XTS and CTR differ.
type wideMode interface {
	// start takes a register with the first cell's mask or counter in both halves.
	start(position reg.VecVirtual)
	// input returns what AES transforms for pair i of the batch.
	input(i int, src Mem) reg.VecVirtual
	// whitening returns what is XORed into the result of AES for pair i.
	whitening(i int, src Mem) Op
}

func wide(name string, keepZeroCells bool, d wideDirection, m wideMode) {
	TEXT(name, NOSPLIT, "func(keys *[60]uint32, rounds int, dst, src *byte, batches int, low, high uint64)")
	keys := Mem{Base: Load(Param("keys"), GP64())}
	rounds := Load(Param("rounds"), GP64())
	dst := Mem{Base: Load(Param("dst"), GP64())}
	src := Mem{Base: Load(Param("src"), GP64())}
	batches := Load(Param("batches"), GP64())

	position := YMM()
	VMOVQ(Load(Param("low"), GP64()), position.AsX())
	VPINSRQ(U8(1), Load(Param("high"), GP64()), position.AsX(), position.AsX())
	VINSERTI128(U8(1), position.AsX(), position, position)
	m.start(position)

	offset, zero := GP64(), YMM()
	IMUL3Q(U8(cellSize), rounds, offset)
	first, last := broadcast(keys), broadcast(keys.Idx(offset, 1))
	if keepZeroCells {
		VPXOR(first, first, zero)
	}

	Label("batch")
	var states []reg.VecVirtual
	for i := range batchPairs {
		x := m.input(i, pairAt(src, i))
		VPXOR(first, x, x)
		states = append(states, x)
	}
	for round := 1; round < 14; round++ {
		if round == 10 {
			CMPQ(rounds, U8(10))
			JEQ(LabelRef("last_round"))
		}
		key := broadcast(cellAt(keys, round))
		for _, x := range states {
			d.round(key, x, x)
		}
	}
	Label("last_round")
	for i, x := range states {
		key := YMM()
		VPXOR(m.whitening(i, pairAt(src, i)), last, key)
		d.lastRound(key, x, x)
		if keepZeroCells {
			clearZeroCells(x, pairAt(src, i), zero)
		}
		VMOVDQU(x, pairAt(dst, i))
	}
	ADDQ(U32(batchPairs*pairSize), src.Base)
	ADDQ(U32(batchPairs*pairSize), dst.Base)
	DECQ(batches)
	JNE(LabelRef("batch"))

	VZEROUPPER()
	RET()
}

// clearZeroCells clears each cell of x for which both words of src are zero.
func clearZeroCells(x reg.VecVirtual, src Mem, zero reg.VecVirtual) {
	isZero, swapped := YMM(), YMM()
	VPCMPEQQ(src, zero, isZero)
	VPSHUFD(U8(0x4e), isZero, swapped)
	VPAND(swapped, isZero, isZero)
	VPANDN(x, isZero, x)
}

// cpuidVAES exists because x/sys/cpu reports VAES only together with AVX-512.
func cpuidVAES() {
	TEXT("cpuidVAES", NOSPLIT, "func() bool")
	MOVL(U32(7), reg.EAX)
	XORL(reg.ECX, reg.ECX)
	CPUID()
	SHRL(U8(9), reg.ECX)
	ANDL(U8(1), reg.ECX)
	Store(reg.CL, ReturnIndex(0))
	RET()
}

func broadcast(m Mem) reg.VecVirtual {
	x := YMM()
	VBROADCASTI128(m, x)
	return x
}

func loadPair(m Mem) reg.VecVirtual {
	x := YMM()
	VMOVDQU(m, x)
	return x
}

func pairAt(m Mem, i int) Mem { return m.Offset(i * pairSize) }

package main

import (
	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// direction is the pair of instructions for a middle and a last round.
type direction struct{ round, lastRound func(key, state Op) }

var (
	forward = direction{AESENC, AESENCLAST}
	inverse = direction{updating("AESDEC"), updating("AESDECLAST")}
)

// updating stands in for avo's AESDEC and AESDECLAST, which version 0.6.0
// describes as only writing the state. Its allocator would then hand out
// registers that are still in use.
func updating(opcode string) func(key, state Op) {
	return func(key, state Op) {
		Instruction(&ir.Instruction{
			Opcode:   opcode,
			Operands: []Op{key, state},
			Inputs:   []Op{key, state},
			Outputs:  []Op{state},
			ISA:      []string{"AES"},
		})
	}
}

// schedule is the round keys. The outer two stay in registers.
type schedule struct {
	keys        Mem
	rounds      reg.Register
	first, last reg.VecVirtual
}

func loadSchedule() schedule {
	k := schedule{
		keys:   Mem{Base: Load(Param("keys"), GP64())},
		rounds: Load(Param("rounds"), GP64()),
	}
	offset := GP64()
	IMUL3Q(U8(cellSize), k.rounds, offset)
	k.first, k.last = load(k.keys), load(k.keys.Idx(offset, 1))
	return k
}

// middleRounds emits all rounds but the last, ending at the given label. If
// between is not nil, it emits other work after each of the first eight.
func (k schedule) middleRounds(d direction, states []reg.VecVirtual, end string, between func(i int)) {
	for round := 1; round < 14; round++ {
		if round == 10 {
			CMPQ(k.rounds, U8(10))
			JEQ(LabelRef(end))
		}
		key := load(cellAt(k.keys, round))
		for _, x := range states {
			d.round(key, x)
		}
		if between != nil && round <= batchCells {
			between(round - 1)
		}
	}
	Label(end)
}

// cipher emits all of AES on one register.
func (k schedule) cipher(d direction, x reg.VecVirtual) {
	PXOR(k.first, x)
	k.middleRounds(d, []reg.VecVirtual{x}, "single_last_round", nil)
	d.lastRound(k.last, x)
}

// Command asm writes blockcipher's amd64 assembly. Run it with
// "go generate ./blockcipher". The routines are declared and described in
// ../hardware.go and ../hardware_amd64.go.
package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	cellSize = 16
	// Eight cells cover the latency of an AES round on two AES units, and
	// leave half of the registers for everything else.
	batchCells = 8
)

func main() {
	ConstraintExpr("!purego")
	subWord()
	invMixColumns()
	encryptCell()

	polynomial := ConstData("polynomial", String("\x87\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00"))
	reversal := ConstData("reversal", String("\x0f\x0e\x0d\x0c\x0b\x0a\x09\x08\x07\x06\x05\x04\x03\x02\x01\x00"))
	bulk("encryptXTS", false, &xts{direction: forward, polynomialData: polynomial})
	bulk("decryptXTS", true, &xts{direction: inverse, polynomialData: polynomial})
	bulk("encryptCTR", false, &ctr{reversalData: reversal})
	bulk("decryptCTR", true, &ctr{reversalData: reversal})

	cpuidVAES()
	wide("encryptWideXTS", false, wideForward, &wideXTS{polynomialData: polynomial})
	wide("decryptWideXTS", true, wideInverse, &wideXTS{polynomialData: polynomial})
	wide("encryptWideCTR", false, wideForward, &wideCTR{reversalData: reversal})
	wide("decryptWideCTR", true, wideForward, &wideCTR{reversalData: reversal})
	Generate()
}

func subWord() {
	TEXT("subWord", NOSPLIT, "func(w uint32) uint32")
	x, w := XMM(), GP32()
	Load(Param("w"), w)
	MOVD(w, x)
	Comment("The first word of the result is the S-box of the second word of the input.")
	PSHUFD(U8(0), x, x)
	AESKEYGENASSIST(U8(0), x, x)
	MOVD(x, w)
	Store(w, ReturnIndex(0))
	RET()
}

func invMixColumns() {
	TEXT("invMixColumns", NOSPLIT, "func(key *[4]uint32)")
	key := Mem{Base: Load(Param("key"), GP64())}
	x := load(key)
	AESIMC(x, x)
	MOVOU(x, key)
	RET()
}

func encryptCell() {
	TEXT("encryptCell", NOSPLIT, "func(keys *[60]uint32, rounds int, cell *[2]uint64)")
	k := loadSchedule()
	cell := Mem{Base: Load(Param("cell"), GP64())}
	x := load(cell)
	k.cipher(forward, x)
	MOVOU(x, cell)
	RET()
}

func load(m Mem) reg.VecVirtual {
	x := XMM()
	MOVOU(m, x)
	return x
}

func clone(x Op) reg.VecVirtual {
	y := XMM()
	MOVO(x, y)
	return y
}

func cellAt(m Mem, i int) Mem { return m.Offset(i * cellSize) }

//go:build !purego

#include "textflag.h"

// The routines are declared and described in hardware.go.
//
// V0-V7 hold a batch of cells, and V8-V15 their XTS masks or, for CTR, the
// input. V16-V30 hold the round keys, aligned so that the last is always V30:
// AES-128 leaves V16-V19 unused. V31 is scratch.

#define KEYS   R0
#define ROUNDS R1
#define DST    R2
#define SRC    R3
#define CELLS  R4
#define LOW    R5
#define HIGH   R6
#define T0     R7
#define T1     R8
#define POLY   R9

#define LOAD_KEYS \
	TBZ    $2, ROUNDS, 2(PC) \
	VLD1.P 64(KEYS), [V16.B16, V17.B16, V18.B16, V19.B16] \
	VLD1.P 64(KEYS), [V20.B16, V21.B16, V22.B16, V23.B16] \
	VLD1.P 64(KEYS), [V24.B16, V25.B16, V26.B16, V27.B16] \
	VLD1   (KEYS), [V28.B16, V29.B16, V30.B16]

// Each pair stays adjacent, since most cores fuse it into one operation.
#define ENC(k, v) AESE k.B16, v.B16; AESMC v.B16, v.B16
#define DEC(k, v) AESD k.B16, v.B16; AESIMC v.B16, v.B16
#define ENC_LAST(k, v) AESE k.B16, v.B16; VEOR V30.B16, v.B16, v.B16
#define DEC_LAST(k, v) AESD k.B16, v.B16; VEOR V30.B16, v.B16, v.B16

#define ON_ONE(OP, k) OP(k, V0)
#define ON_EIGHT(OP, k) \
	OP(k, V0); OP(k, V1); OP(k, V2); OP(k, V3) \
	OP(k, V4); OP(k, V5); OP(k, V6); OP(k, V7)

// Bit 2 of the round count is set in 14 and clear in 10.
#define AES(ON, OP, LAST, label) \
	TBZ $2, ROUNDS, label \
	ON(OP, V16); ON(OP, V17); ON(OP, V18); ON(OP, V19) \
label: \
	ON(OP, V20); ON(OP, V21); ON(OP, V22); ON(OP, V23); ON(OP, V24) \
	ON(OP, V25); ON(OP, V26); ON(OP, V27); ON(OP, V28); ON(LAST, V29)

#define XOR_EIGHT \
	VEOR V8.B16, V0.B16, V0.B16 \
	VEOR V9.B16, V1.B16, V1.B16 \
	VEOR V10.B16, V2.B16, V2.B16 \
	VEOR V11.B16, V3.B16, V3.B16 \
	VEOR V12.B16, V4.B16, V4.B16 \
	VEOR V13.B16, V5.B16, V5.B16 \
	VEOR V14.B16, V6.B16, V6.B16 \
	VEOR V15.B16, V7.B16, V7.B16

#define STORE_EIGHT \
	VST1.P [V0.B16, V1.B16, V2.B16, V3.B16], 64(DST) \
	VST1.P [V4.B16, V5.B16, V6.B16, V7.B16], 64(DST)

// NEXT_MASK puts the current mask in v and multiplies it by alpha.
#define NEXT_MASK(v, f) \
	FMOVD LOW, f \
	VMOV  HIGH, v.D[1] \
	AND   HIGH->63, POLY, T0 \
	EXTR  $63, LOW, HIGH, HIGH \
	EOR   LOW<<1, T0, LOW

// NEXT_COUNTER puts the big-endian counter in v and increments it. V31 holds
// its high half, which does not change inside a block.
#define NEXT_COUNTER(v) \
	REV  LOW, T0 \
	VMOV V31.B16, v.B16 \
	VMOV T0, v.D[1] \
	ADD  $1, LOW

#define SUSPECT(offset) MOVD offset(SRC), T0; CBZ T0, single

// CHECK_BATCH leaves for the single-cell path if some cell may be zero.
#define CHECK_BATCH \
	SUSPECT(0); SUSPECT(16); SUSPECT(32); SUSPECT(48) \
	SUSPECT(64); SUSPECT(80); SUSPECT(96); SUSPECT(112)

// CHECK_CELL stores V0 unchanged if the cell at SRC is zero.
#define CHECK_CELL \
	LDP (SRC), (T0, T1) \
	ORR T0, T1 \
	CBZ T1, store

#define NO_CHECK NOP

// LOOP_END finishes the single-cell path and tries a batch again.
#define LOOP_END \
store: \
	VST1.P [V0.B16], 16(DST) \
	ADD    $16, SRC \
	SUB    $1, CELLS \
	B      batch \
done: \
	RET

#define XTS(OP, LAST, ON_BATCH, ON_CELL) \
	LOAD_KEYS \
	MOVD $0x87, POLY \
batch: \
	CMP $8, CELLS \
	BLT single \
	ON_BATCH \
	VLD1.P 64(SRC), [V0.B16, V1.B16, V2.B16, V3.B16] \
	VLD1.P 64(SRC), [V4.B16, V5.B16, V6.B16, V7.B16] \
	NEXT_MASK(V8, F8); NEXT_MASK(V9, F9); NEXT_MASK(V10, F10); NEXT_MASK(V11, F11) \
	NEXT_MASK(V12, F12); NEXT_MASK(V13, F13); NEXT_MASK(V14, F14); NEXT_MASK(V15, F15) \
	XOR_EIGHT \
	AES(ON_EIGHT, OP, LAST, batchRounds) \
	XOR_EIGHT \
	STORE_EIGHT \
	SUB $8, CELLS \
	B   batch \
single: \
	CBZ  CELLS, done \
	VLD1 (SRC), [V0.B16] \
	NEXT_MASK(V8, F8) \
	ON_CELL \
	VEOR V8.B16, V0.B16, V0.B16 \
	AES(ON_ONE, OP, LAST, singleRounds) \
	VEOR V8.B16, V0.B16, V0.B16 \
	LOOP_END

#define CTR(ON_BATCH, ON_CELL) \
	LOAD_KEYS \
	REV   HIGH, HIGH \
	FMOVD HIGH, F31 \
batch: \
	CMP $8, CELLS \
	BLT single \
	ON_BATCH \
	NEXT_COUNTER(V0); NEXT_COUNTER(V1); NEXT_COUNTER(V2); NEXT_COUNTER(V3) \
	NEXT_COUNTER(V4); NEXT_COUNTER(V5); NEXT_COUNTER(V6); NEXT_COUNTER(V7) \
	VLD1.P 64(SRC), [V8.B16, V9.B16, V10.B16, V11.B16] \
	VLD1.P 64(SRC), [V12.B16, V13.B16, V14.B16, V15.B16] \
	AES(ON_EIGHT, ENC, ENC_LAST, batchRounds) \
	XOR_EIGHT \
	STORE_EIGHT \
	SUB $8, CELLS \
	B   batch \
single: \
	CBZ  CELLS, done \
	VLD1 (SRC), [V0.B16] \
	NEXT_COUNTER(V1) \
	ON_CELL \
	VMOV V0.B16, V8.B16 \
	VMOV V1.B16, V0.B16 \
	AES(ON_ONE, ENC, ENC_LAST, singleRounds) \
	VEOR V8.B16, V0.B16, V0.B16 \
	LOOP_END

#define LOAD_ARGUMENTS \
	MOVD keys+0(FP), KEYS \
	MOVD rounds+8(FP), ROUNDS \
	MOVD dst+16(FP), DST \
	MOVD src+24(FP), SRC \
	MOVD cells+32(FP), CELLS \
	MOVD low+40(FP), LOW \
	MOVD high+48(FP), HIGH

TEXT ·encryptXTS(SB), NOSPLIT, $0-56
	LOAD_ARGUMENTS
	XTS(ENC, ENC_LAST, NO_CHECK, NO_CHECK)

TEXT ·decryptXTS(SB), NOSPLIT, $0-56
	LOAD_ARGUMENTS
	XTS(DEC, DEC_LAST, CHECK_BATCH, CHECK_CELL)

TEXT ·encryptCTR(SB), NOSPLIT, $0-56
	LOAD_ARGUMENTS
	CTR(NO_CHECK, NO_CHECK)

TEXT ·decryptCTR(SB), NOSPLIT, $0-56
	LOAD_ARGUMENTS
	CTR(CHECK_BATCH, CHECK_CELL)

TEXT ·encryptCell(SB), NOSPLIT, $0-24
	MOVD keys+0(FP), KEYS
	MOVD rounds+8(FP), ROUNDS
	MOVD cell+16(FP), DST
	LOAD_KEYS
	VLD1 (DST), [V0.B16]
	AES(ON_ONE, ENC, ENC_LAST, singleRounds)
	VST1 [V0.B16], (DST)
	RET

// With the word in every column, ShiftRows changes nothing, and AESE with a
// zero key is just the S-box.
TEXT ·subWord(SB), NOSPLIT, $0-12
	MOVWU w+0(FP), T0
	VDUP  T0, V0.S4
	VEOR  V1.B16, V1.B16, V1.B16
	AESE  V1.B16, V0.B16
	VMOV  V0.S[0], T0
	MOVW  T0, ret+8(FP)
	RET

TEXT ·invMixColumns(SB), NOSPLIT, $0-8
	MOVD   key+0(FP), KEYS
	VLD1   (KEYS), [V0.B16]
	AESIMC V0.B16, V0.B16
	VST1   [V0.B16], (KEYS)
	RET

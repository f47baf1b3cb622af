//go:build !purego

package blockcipher

import "golang.org/x/sys/cpu"

//go:generate go run -C _asm . -out ../hardware_amd64.s

var available = detect()

func detect() []implementation {
	switch x := &cpu.X86; {
	case !x.HasAES || !x.HasSSSE3 || !x.HasSSE41:
		return []implementation{generic}
	// HasAVX2 also says that the kernel saves the 256-bit registers.
	case x.HasAVX2 && x.HasVPCLMULQDQ && cpuidVAES():
		return []implementation{vaes, aesNI, generic}
	}
	// This needs no AVX, which common virtual machine models hide while they
	// offer AES-NI.
	return []implementation{aesNI, generic}
}

// cpuidVAES reads CPUID leaf 7, which exists wherever AVX2 does. The flag in
// x/sys/cpu is set only together with AVX-512, which Zen 3 and Alder Lake lack.
func cpuidVAES() bool

// wideBatch is the number of bytes that the wide routines take at a time.
const wideBatch = 16 * cellSize

// wideXTS does the whole batches at the start of src, if the engine is wide,
// and returns their length in bytes.
func (h *hardwareEngine) wideXTS(d direction, dst, src []byte, mask element) int {
	batches := len(src) / wideBatch
	switch {
	case !h.wide || batches == 0:
		return 0
	case d == encrypt:
		encryptWideXTS(&h.forward, h.rounds, &dst[0], &src[0], batches, mask.low, mask.high)
	default:
		decryptWideXTS(&h.inverse, h.rounds, &dst[0], &src[0], batches, mask.low, mask.high)
	}
	return batches * wideBatch
}

// wideCTR is to CTR what wideXTS is to XTS.
func (h *hardwareEngine) wideCTR(d direction, dst, src []byte, low, high uint64) int {
	batches := len(src) / wideBatch
	switch {
	case !h.wide || batches == 0:
		return 0
	case d == encrypt:
		encryptWideCTR(&h.forward, h.rounds, &dst[0], &src[0], batches, low, high)
	default:
		decryptWideCTR(&h.forward, h.rounds, &dst[0], &src[0], batches, low, high)
	}
	return batches * wideBatch
}

// The wide routines hold two cells in each 256-bit register, and need at least
// one batch. They apply the zero-cell rule to every cell, without a branch.

//go:noescape
func encryptWideXTS(keys *roundKeys, rounds int, dst, src *byte, batches int, low, high uint64)

//go:noescape
func decryptWideXTS(keys *roundKeys, rounds int, dst, src *byte, batches int, low, high uint64)

//go:noescape
func encryptWideCTR(keys *roundKeys, rounds int, dst, src *byte, batches int, low, high uint64)

//go:noescape
func decryptWideCTR(keys *roundKeys, rounds int, dst, src *byte, batches int, low, high uint64)

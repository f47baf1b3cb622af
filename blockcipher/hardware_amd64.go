//go:build !purego

package blockcipher

import "golang.org/x/sys/cpu"

//go:generate go run -C _asm . -out ../hardware_amd64.s

const hardwareName = "aes-ni"

// The assembly needs no AVX, which common virtual machine models hide while
// they offer AES-NI.
var hasHardware = cpu.X86.HasAES && cpu.X86.HasSSSE3 && cpu.X86.HasSSE41

//go:build !purego

package blockcipher

import "golang.org/x/sys/cpu"

var available = detect()

func detect() []implementation {
	if cpu.ARM64.HasAES {
		return []implementation{armv8CE, generic}
	}
	return []implementation{generic}
}

// There are no wide routines here, so every cell is left to the others.

func (*hardwareEngine) wideXTS(_ direction, _, _ []byte, _ element) int { return 0 }

func (*hardwareEngine) wideCTR(_ direction, _, _ []byte, _, _ uint64) int { return 0 }

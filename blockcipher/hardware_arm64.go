//go:build !purego

package blockcipher

import "golang.org/x/sys/cpu"

const hardwareName = "armv8-ce"

var hasHardware = cpu.ARM64.HasAES

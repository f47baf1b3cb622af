//go:build linux && !purego

package blockcipher

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// TestVAESIsFoundWhereTheKernelSeesIt keeps a fault in detection from quietly
// taking the wide routines out of use, and so out of the other tests.
func TestVAESIsFoundWhereTheKernelSeesIt(t *testing.T) {
	if os.Getenv(expectedVariable) != "" {
		return // under an emulator, /proc/cpuinfo describes the host
	}
	info, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		t.Fatal(err)
	}
	words, want := strings.Fields(string(info)), true
	for _, flag := range []string{"aes", "avx2", "vaes", "vpclmulqdq"} {
		want = want && slices.Contains(words, flag)
	}
	if slices.Contains(available, vaes) != want {
		t.Errorf("the implementations are %v, but the kernel's flags allow VAES: %v", available, want)
	}
}

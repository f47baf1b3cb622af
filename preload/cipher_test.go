package preload_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/tweak"
)

// A job is test/xts.c's.
type job struct {
	Offset                              uint64
	Length, Decrypt, InPlace, KeyLength uint32
	Key                                 [64]byte
}

// cipherCases returns jobs for test/xts.c, and what the Go cipher makes of them.
func cipherCases(t *testing.T) (jobs, want []byte) {
	source := rand.NewChaCha8([32]byte{11})
	random := rand.New(source)
	for i := range 600 {
		algorithm := []blockcipher.Algorithm{blockcipher.AES256XTS, blockcipher.AES128XTS}[i%2]
		j := job{Decrypt: uint32(i / 2 % 2), InPlace: uint32(random.IntN(2)), KeyLength: uint32(algorithm.KeySize())}
		j.Length = uint32(tweak.CellSize * []int{i / 4, 512, random.IntN(1600)}[random.IntN(3)])
		j.Offset = random.Uint64N(1<<random.IntN(49))*tweak.BlockSize + uint64(random.IntN(2)*random.IntN(512)*tweak.CellSize)
		text := make([]byte, j.Length)
		_, _ = source.Read(j.Key[:]) // never fails
		_, _ = source.Read(text)
		// Cells of zeros, and cells that are nearly so.
		for range random.IntN(4) * min(1, len(text)) {
			cell := text[random.IntN(len(text))&^15:][:tweak.CellSize]
			clear(cell)
			cell[random.IntN(len(cell))] = byte(random.IntN(2))
		}
		var err error
		jobs, err = binary.Append(jobs, binary.LittleEndian, j)
		testenv.Must(t, err)
		jobs = append(jobs, text...)

		cipher, err := blockcipher.New(algorithm, j.Key[:j.KeyLength])
		testenv.Must(t, err)
		apply := []func(dst, src []byte, block uint64, cell int){cipher.Encrypt, cipher.Decrypt}[j.Decrypt]
		for at := 0; at < len(text); {
			block, cell := tweak.Locate(int64(j.Offset) + int64(at))
			part := text[at:min(len(text), at+tweak.BlockSize-cell*tweak.CellSize)]
			apply(part, part, block, cell)
			at += len(part)
		}
		want = append(want, text...)
	}
	return jobs, want
}

func cipherSources(t testing.TB, arch string) []string {
	engines, err := filepath.Glob("src/*_" + arch + ".c")
	testenv.Must(t, err)
	return append(engines, "src/cipher.c")
}

func TestCipherGivesTheGoCiphersBytes(t *testing.T) {
	t.Parallel()
	jobs, want := cipherCases(t)
	halves := toolchain{name: "halves", cc: "gcc", flags: []string{"-include", "test/halves.h"}}
	for _, c := range []struct {
		name, arch, engine string
		tools              toolchain
		emulator           []string
	}{
		{"this processor", runtime.GOARCH, blockcipher.Implementation(), glibc, nil},
		{"sanitized", runtime.GOARCH, blockcipher.Implementation(), sanitized, nil},
		{"arm64", "arm64", "armv8-ce", arm64, []string{"qemu-aarch64-static", "-cpu", "cortex-a72", "-L", "/usr/aarch64-linux-gnu"}},
		{"VAES in halves", "amd64", "vaes", halves, []string{"qemu-x86_64-static", "-cpu", "Skylake-Client"}},
		{"no AVX", "amd64", "aes-ni", glibc, []string{"qemu-x86_64-static", "-cpu", "Westmere"}},
		{"no AES", "amd64", "none", glibc, []string{"qemu-x86_64-static", "-cpu", "Nehalem"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.tools.cc == "gcc" && c.arch != runtime.GOARCH {
				t.Skip("needs a compiler for " + c.arch)
			}
			command := append(slices.Clone(c.emulator), c.tools.program(t, "xts", cipherSources(t, c.arch)...))
			cmd := exec.Command(testenv.NeedProgram(t, command[0]), command[1:]...)
			cmd.Stdin = bytes.NewReader(jobs)
			engine, got, _ := strings.Cut(testenv.RunCommand(t, cmd), "\n")
			if engine != c.engine {
				t.Fatalf("the engine is %s, want %s", engine, c.engine)
			}
			if engine != "none" && got != string(want) {
				t.Errorf("the %d bytes differ from the Go cipher's %d", len(got), len(want))
			}
		})
	}
}

// BenchmarkCipherAgainstOpenSSL needs OpenSSL's headers. It reports the library's
// speed as a share of OpenSSL's: the median of the rounds, and their quartiles.
func BenchmarkCipherAgainstOpenSSL(b *testing.B) {
	program := glibc.program(b, "speed", append(cipherSources(b, runtime.GOARCH), "-lcrypto")...)
	shares := map[string][]float64{}
	for b.Loop() {
		for line := range strings.Lines(testenv.Run(b, program)) {
			var direction string
			var library, openssl float64
			_, err := fmt.Sscan(line, &direction, &library, &openssl)
			testenv.Must(b, err)
			shares[direction] = append(shares[direction], openssl/library)
		}
	}
	for direction, all := range shares {
		slices.Sort(all)
		for i, name := range []string{"low", "median", "high"} {
			b.ReportMetric(all[len(all)*(i+1)/4], direction+"-"+name)
		}
	}
}

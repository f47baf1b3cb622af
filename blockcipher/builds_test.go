package blockcipher

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// expectedVariable is set for the test binaries that TestOtherBuilds starts.
// It names the implementation that they must have chosen.
const expectedVariable = "TDEFS_TEST_EXPECT_IMPLEMENTATION"

// TestOtherBuilds runs this package's tests on the code that an ordinary run
// leaves out, so that no implementation ships without having been executed.
// The exception is VAES, which runs only on a processor that has it: qemu 7.2
// lacks VPCLMULQDQ and gets 256-bit AES rounds wrong.
func TestOtherBuilds(t *testing.T) {
	if want := os.Getenv(expectedVariable); want != "" {
		if got := Implementation(); got != want || Hardware() != (want != "generic") {
			t.Fatalf("implementation is %s (hardware %v), want %s", got, Hardware(), want)
		}
		return
	}
	if testing.Short() {
		t.Skip("compiles for other architectures")
	}
	for _, build := range []struct {
		name, arch, tags, want string
		emulator               []string
	}{
		{name: "purego", arch: runtime.GOARCH, tags: "purego", want: "generic"},
		{name: "arm64", arch: "arm64", want: "armv8-ce", emulator: []string{"qemu-aarch64-static", "-cpu", "cortex-a72"}},
		{name: "amd64 without AVX", arch: "amd64", want: "aes-ni", emulator: []string{"qemu-x86_64-static", "-cpu", "Westmere"}},
		{name: "amd64 without VAES", arch: "amd64", want: "aes-ni", emulator: []string{"qemu-x86_64-static", "-cpu", "Skylake-Client"}},
		{name: "amd64 without AES", arch: "amd64", want: "generic", emulator: []string{"qemu-x86_64-static", "-cpu", "Nehalem"}},
	} {
		t.Run(build.name, func(t *testing.T) {
			if build.emulator != nil {
				needProgram(t, build.emulator[0])
			}
			binary := filepath.Join(t.TempDir(), "blockcipher.test")
			compile := exec.Command("go", "test", "-c", "-tags="+build.tags, "-o", binary)
			compile.Env = append(os.Environ(), "GOARCH="+build.arch, "GOAMD64=v1", "GOARM64=v8.0", "CGO_ENABLED=0")
			if output, err := compile.CombinedOutput(); err != nil {
				t.Fatalf("%v: %v\n%s", compile, err, output)
			}

			command := append(build.emulator, binary, "-test.v", "-test.timeout=15m")
			run := exec.Command(command[0], command[1:]...)
			// Without preemption signals, the run does not depend on how qemu emulates them.
			run.Env = append(os.Environ(), expectedVariable+"="+build.want, "GODEBUG=asyncpreemptoff=1")
			output, err := run.CombinedOutput()
			if err != nil || !strings.Contains(string(output), "--- PASS: TestEveryLengthAndStartMatchesReference/"+build.want) {
				t.Fatalf("%v: %v\n%s", run, err, output)
			}
		})
	}
}

func needProgram(t *testing.T, name string) {
	t.Helper()
	_, err := exec.LookPath(name)
	if err != nil && os.Getenv("CI") != "" {
		t.Fatal(err)
	} else if err != nil {
		t.Skipf("%v; scripts/setup.sh installs it", err)
	}
}

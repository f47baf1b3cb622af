// The tests of the library in src/. They drive the C programs in test/ against real mounts.
package preload_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var sanitizers = []string{"-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g", "-O1", "-DUNROLLED=", "-Wno-stack-usage"}

// A toolchain builds the library and the agent for one libc.
type toolchain struct {
	name, cc string
	flags    []string
}

var (
	glibc     = toolchain{name: "glibc", cc: "gcc"}
	sanitized = toolchain{name: "sanitized", cc: "gcc", flags: sanitizers}
	musl      = toolchain{name: "musl", cc: "musl-gcc"}
	arm64     = toolchain{name: "arm64", cc: "aarch64-linux-gnu-gcc"}
	newer     = toolchain{name: "newer", cc: "gcc", flags: []string{"-DPROTOCOL=2", "-O0", "-DUNROLLED=", "-Wno-stack-usage"}}
)

var builds sync.Map // of func() error, by the path that each makes

// built returns the path of a file, which build makes the first time.
func (tc toolchain) built(t testing.TB, name string, build func(path string) *exec.Cmd) string {
	t.Helper()
	path := filepath.Join(testenv.BuildDir(t), tc.name+"-"+name)
	once, _ := builds.LoadOrStore(path, sync.OnceValue(func() error {
		if _, err := os.Stat(path); err == nil {
			return nil
		}
		if out, err := build(path).CombinedOutput(); err != nil {
			return fmt.Errorf("build %s: %w\n%s", path, err, out)
		}
		return nil
	}))
	if _, err := os.Stat(path); err != nil {
		testenv.NeedProgram(t, tc.cc)
	}
	testenv.Must(t, once.(func() error)())
	return path
}

func (tc toolchain) library(t testing.TB) string {
	t.Helper()
	if tc.name == glibc.name {
		return testenv.Library(t)
	}
	return tc.built(t, "libtdefs.so", func(path string) *exec.Cmd {
		cmd := exec.Command("./build.sh", append([]string{path}, tc.flags...)...)
		cmd.Env = append(os.Environ(), "CC="+tc.cc)
		return cmd
	})
}

// program compiles test/NAME.c, with more sources or flags.
func (tc toolchain) program(t testing.TB, name string, more ...string) string {
	t.Helper()
	return tc.built(t, name, func(path string) *exec.Cmd {
		args := []string{"-std=gnu11", "-O2", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-pthread", "-o", path, "test/" + name + ".c"}
		return exec.Command(tc.cc, append(append(args, more...), tc.flags...)...)
	})
}

// preload returns the value of LD_PRELOAD. A sanitizer's own library must come first.
func (tc toolchain) preload(t testing.TB) string {
	t.Helper()
	if tc.name != sanitized.name {
		return tc.library(t)
	}
	testenv.NeedProgram(t, tc.cc)
	return strings.TrimSpace(testenv.Run(t, tc.cc, "-print-file-name=libasan.so")) + ":" + tc.library(t)
}

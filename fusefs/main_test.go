package fusefs_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var must = testenv.Must

// pattern returns n bytes that depend only on the seed.
func pattern(seed byte, n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(p)
	return p
}

// open opens a file that is closed, at the latest, before the volume is unmounted.
func open(t *testing.T, path string, flags int) *os.File {
	t.Helper()
	f, err := os.OpenFile(path, flags, 0o644)
	must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func writeAt(t *testing.T, f *os.File, p []byte, offset int64) {
	t.Helper()
	_, err := f.WriteAt(p, offset)
	must(t, err)
}

func wantContent(t *testing.T, path string, want []byte) {
	t.Helper()
	got, err := os.ReadFile(path)
	must(t, err)
	if !bytes.Equal(got, want) {
		at := 0
		for at < min(len(got), len(want)) && got[at] == want[at] {
			at++
		}
		t.Fatalf("%s has %d bytes, want %d; they differ from offset %d", path, len(got), len(want), at)
	}
}

func wantError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func stat(t *testing.T, path string) unix.Stat_t {
	t.Helper()
	var st unix.Stat_t
	must(t, unix.Lstat(path, &st))
	return st
}

// remount empties the kernel's cache, so that what follows comes from the store.
func remount(v *testenv.Volume) {
	v.Unmount()
	v.Mount()
}

// shellAs runs a script in dir as a user who has no account.
func shellAs(t *testing.T, user syscall.Credential, dir, script string) {
	t.Helper()
	testenv.NeedRoot(t)
	cmd := exec.Command("sh", "-ec", `cd "$0"; `+script, dir)
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &user}
	testenv.RunCommand(t, cmd)
}

// mapFile maps a file shared, until unmap or the end of the test.
func mapFile(t *testing.T, fd, size int) (mapped []byte, unmap func()) {
	t.Helper()
	flags := unix.MAP_SHARED
	if fd < 0 {
		flags |= unix.MAP_ANON
	}
	mapped, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, flags)
	must(t, err)
	done := false
	unmap = func() {
		if !done {
			done = true
			must(t, unix.Munmap(mapped))
		}
	}
	t.Cleanup(unmap)
	return mapped, unmap
}

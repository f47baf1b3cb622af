// Package testenv is what the tests share: the tdefs binary, volumes driven
// through it, scratch directories, loop file systems and PostgreSQL clusters.
// All that it makes is removed when the test ends. It works under /tmp, and
// as root in a mount namespace of its own. Only tests may import it.
package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const isolatedVariable = "TDEFS_TEST_ISOLATED"

// BuiltVariable may name a directory that scripts/build.sh has filled, for a
// machine with no compiler. Its tdefs then stands for RaceBinary too.
const BuiltVariable = "TDEFS_TEST_BUILT"

var (
	// packageDir is read before any test can change directory.
	packageDir, packageDirErr = os.Getwd()
	// binaryDir is set by Main.
	binaryDir string

	plainBinary = sync.OnceValues(func() (string, error) { return build("plain", "CGO_ENABLED=0") })
	raceBinary  = sync.OnceValues(func() (string, error) { return build("race", "CGO_ENABLED=1", "-race") })
)

// Main is the body of TestMain. As root, it runs the tests in a mount
// namespace of their own.
func Main(m interface{ Run() int }) {
	err := isolate()
	if err == nil {
		// Other users must be able to enter and run what the tests make.
		syscall.Umask(0o022)
		binaryDir, err = makeTempDir()
	}
	if err == nil {
		// The tests' unlocks stay out of the host's syslog.
		err = os.Setenv("TDEFS_SYSLOG", filepath.Join(binaryDir, "no-syslog"))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "testenv:", err)
		os.Exit(1)
	}
	code := m.Run()
	if err := os.RemoveAll(binaryDir); err != nil {
		fmt.Fprintln(os.Stderr, "testenv:", err)
	}
	os.Exit(code)
}

// isolate runs this program again in a new mount namespace. Packages are
// tested side by side, and a namespace that one of them makes would otherwise
// copy the others' mounts and keep them alive after they are unmounted.
func isolate() error {
	if os.Geteuid() != 0 || os.Getenv(isolatedVariable) != "" {
		return nil
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	runtime.LockOSThread() // the namespace is this thread's until the exec
	if unix.Unshare(unix.CLONE_NEWNS) != nil {
		runtime.UnlockOSThread()
		return nil // a root who may not do this cannot mount either
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make the mounts private: %w", err)
	}
	// For the same reason, drop this namespace's copies of other tests' mounts.
	mounts, err := mountsBeneath(tempRoot)
	if err != nil {
		return err
	}
	for _, m := range mounts {
		scratch := strings.HasPrefix(m.kind, "fuse") || strings.HasPrefix(m.source, "/dev/loop")
		if scratch && m.point != tempRoot && !within(self, m.point) && !within(packageDir, m.point) {
			_ = unix.Unmount(m.point, unix.MNT_DETACH) // its owner may have removed it already
		}
	}
	return syscall.Exec(self, os.Args, append(os.Environ(), isolatedVariable+"=1"))
}

// Binary returns the path of tdefs, built from this checkout. Any user can run it.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := plainBinary()
	Must(t, err)
	return path
}

// RaceBinary is Binary with the race detector. After a race it exits with 66.
func RaceBinary(t testing.TB) string {
	t.Helper()
	if os.Getenv(BuiltVariable) == "" {
		NeedProgram(t, "gcc")
	}
	path, err := raceBinary()
	Must(t, err)
	return path
}

// Source returns the path of a file of the checkout, given from its root.
// Other users may be unable to read it.
func Source(t testing.TB, path string) string {
	t.Helper()
	root, err := sourceRoot()
	Must(t, err)
	return filepath.Join(root, path)
}

func sourceRoot() (string, error) {
	if packageDirErr != nil {
		return "", packageDirErr
	}
	for dir := packageDir; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("no go.mod above %s", packageDir)
}

func build(name, env string, flags ...string) (string, error) {
	if dir := os.Getenv(BuiltVariable); dir != "" {
		return filepath.Join(dir, "tdefs"), nil
	}
	if binaryDir == "" {
		return "", errors.New("TestMain must call testenv.Main")
	}
	root, err := sourceRoot()
	if err != nil {
		return "", err
	}
	path := filepath.Join(binaryDir, name, "tdefs")
	cmd := exec.Command("go", append([]string{"build", "-buildvcs=false", "-o", path}, flags...)...)
	cmd.Dir = root
	cmd.Env = append(os.Environ(), env)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build tdefs: %w\n%s", err, out)
	}
	return path, nil
}

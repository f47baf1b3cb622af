package testenv

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/pgcluster"
)

// Missing ends a test that lacks a prerequisite: it fails in CI, and skips elsewhere.
func Missing(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("missing in CI: %s", reason)
	}
	t.Skipf("%s (run scripts/test.sh as root)", reason)
}

// NeedRoot ends the test unless it runs as root.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Missing(t, "this test needs root")
	}
}

// NeedFUSE ends the test unless it can mount FUSE file systems.
func NeedFUSE(t testing.TB) {
	t.Helper()
	if err := unix.Access("/dev/fuse", unix.R_OK|unix.W_OK); err != nil {
		Missing(t, fmt.Sprintf("/dev/fuse: %v", err))
	}
	NeedProgram(t, "fusermount3")
}

// NeedProgram returns the path of a program, preferring the one that
// scripts/setup.sh installed, or ends the test.
func NeedProgram(t testing.TB, name string) string {
	t.Helper()
	tools := cmp.Or(os.Getenv("TDEFS_TOOLS"), "/var/cache/tdefs-test")
	for _, candidate := range []string{filepath.Join(tools, name, "bin", name), name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(t, name+" is not installed")
	return ""
}

// NeedPostgres returns a major version of PostgreSQL, or ends the test.
func NeedPostgres(t testing.TB, major int) pgcluster.Install {
	t.Helper()
	install, err := pgcluster.Find(major)
	if err != nil {
		Missing(t, err.Error())
	}
	return install
}

// NeedLoop ends the test unless it can make loop file systems of that kind.
func NeedLoop(t testing.TB, kind loopfs.Type) {
	t.Helper()
	NeedRoot(t)
	if err := loopfs.Available(kind); err != nil {
		Missing(t, err.Error())
	}
}

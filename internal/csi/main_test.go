package csi_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tdefs/tdefs/internal/dev/csirig"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const row = "a row that must not be on the node's disk"

func writeRow(t testing.TB, dir string) {
	t.Helper()
	f, err := os.Create(filepath.Join(dir, "row"))
	testenv.Must(t, err)
	_, err = f.WriteString(row)
	testenv.Must(t, err)
	testenv.Must(t, f.Sync())
	testenv.Must(t, f.Close())
	testenv.Run(t, "sync", dir)
}

func checkRow(t testing.TB, dir string) {
	t.Helper()
	if got, err := os.ReadFile(filepath.Join(dir, "row")); err != nil || string(got) != row {
		t.Fatalf("read back %q, %v", got, err)
	}
}

func refused(t *testing.T, err error, code codes.Code, reason string) {
	t.Helper()
	if status.Code(err) != code || !strings.Contains(err.Error(), reason) {
		t.Fatalf("got %v, want %s with %q", err, code, reason)
	}
}

func checkProblems(t *testing.T, c csirig.Claim, want ...string) {
	t.Helper()
	if got := c.Problems(); !slices.Equal(got, want) {
		t.Errorf("the volume's problems are %q, want %q", got, want)
	}
}

func checkAbsent(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Lstat(path); !os.IsNotExist(err) {
		t.Fatalf("%s should not exist: %v", path, err)
	}
}

// checkNothingLeft waits until no volume, mount point or loop device remains.
func checkNothingLeft(t *testing.T, d *csirig.Driver) {
	t.Helper()
	testenv.Eventually(t, "all to be gone", func() bool {
		left := testenv.Run(t, "find", d.Root, d.Dir+"/mounts", d.Dir+"/pods", "-mindepth", "1", "-maxdepth", "1", "!", "-name", ".bin", "-ignore_readdir_race")
		return left == "" && !strings.Contains(testenv.Run(t, "losetup", "--list"), d.Root)
	})
}

func TestSanity(t *testing.T) {
	d := csirig.Running(t)
	out := testenv.Run(t, csirig.Tool(t, "csi-sanity"), "--ginkgo.no-color", "--csi.endpoint", d.Socket,
		"--csi.mountdir", d.Dir+"/pods/sanity", "--csi.stagingdir", d.Dir+"/pods/staging",
		"--csi.testvolumesize", "268435456", "--csi.testvolumeexpandsize", "536870912")
	if t.Log(out[strings.LastIndex(out, "Ran "):]); strings.Contains(out, "Ran 0 ") {
		t.Error("csi-sanity ran nothing")
	}
	checkNothingLeft(t, d)
}

func TestTdefsDoesNotLinkGRPC(t *testing.T) {
	for program, want := range map[string]bool{testenv.Binary(t): false, csirig.Binary(t): true} {
		modules := testenv.Run(t, "go", "version", "-m", program)
		if got := strings.Contains(modules, "google.golang.org/"); got != want {
			t.Errorf("%s links gRPC or protobuf: %v, want %v", program, got, want)
		}
	}
}

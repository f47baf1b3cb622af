package testenv

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) { Main(m) }

// A search that missed a marker would let every test for leaks pass.
func TestFindMarkerAcrossReads(t *testing.T) {
	const marker = "needle"
	dir := TempDir(t)
	Must(t, os.WriteFile(filepath.Join(dir, "near miss"), []byte("needl e"), 0o600))
	for offset := 1<<20 - len(marker); offset <= 1<<20+len(marker); offset++ {
		Must(t, os.WriteFile(filepath.Join(dir, "hit"), append(make([]byte, offset), marker...), 0o600))
		if got := FindMarker(t, dir, marker); !slices.Equal(got, []string{"hit"}) {
			t.Errorf("marker at %d: found in %q", offset, got)
		}
	}
}

func TestTempDirIsRemovedWithItsMounts(t *testing.T) {
	NeedRoot(t)
	NeedProgram(t, "chattr")
	var dir string
	t.Run("untidy", func(t *testing.T) {
		dir = TempDir(t)
		point := filepath.Join(dir, "a mount")
		Must(t, os.Mkdir(point, 0o755))
		Try(t, "chattr", "+i", point) // not every file system has the flag
		Must(t, unix.Mount("none", point, "tmpfs", 0, ""))
		if !Mounted(t, point) {
			t.Error("Mounted does not see the mount")
		}
	})
	if _, err := os.Stat(dir); !os.IsNotExist(err) {
		t.Errorf("%s is still there: %v", dir, err)
	}
}

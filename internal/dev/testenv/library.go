package testenv

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

const libraryName = "libtdefs.so"

var library = sync.OnceValue(func() error {
	root, err := sourceRoot()
	if err != nil {
		return err
	}
	// Beside Binary, where "tdefs preload" looks for it.
	out, err := exec.Command(filepath.Join(root, "scripts/build.sh"), filepath.Join(binaryDir, "plain"), libraryName).CombinedOutput()
	if err != nil {
		return fmt.Errorf("build the library: %w\n%s", err, out)
	}
	return nil
})

// Library returns the path of the preloaded library, built from this checkout. Any user can read it.
func Library(t testing.TB) string {
	t.Helper()
	if dir := os.Getenv(BuiltVariable); dir != "" {
		return filepath.Join(dir, libraryName)
	}
	NeedProgram(t, "gcc")
	Must(t, library())
	return filepath.Join(BuildDir(t), "plain", libraryName)
}

// BuildDir returns a directory for programs that a package's tests build once and share.
func BuildDir(t testing.TB) string {
	t.Helper()
	if binaryDir == "" {
		t.Fatal("TestMain must call testenv.Main")
	}
	return cmp.Or(os.Getenv(BuiltVariable), binaryDir)
}

package lease

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// Library is the file name of the preloaded library.
	Library = "libtdefs.so"
	// packageDir is where the .deb and the .rpm put it.
	packageDir = "/usr/lib/tdefs"

	preloadVariable = "LD_PRELOAD="
	// separators part the names in LD_PRELOAD, which has no way to quote them.
	separators = ": "
)

// FindLibrary returns the library's path: beside this program, in ../lib/tdefs, or where packages put it.
func FindLibrary() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("cannot look for %s: %w", Library, err)
	}
	beside := filepath.Dir(self)
	for _, dir := range []string{beside, filepath.Join(beside, "../lib/tdefs"), packageDir} {
		path := filepath.Join(dir, Library)
		if _, err := os.Stat(path); err != nil {
			continue
		}
		// The loader expands $ORIGIN and its kind.
		if strings.ContainsAny(path, separators+"$") {
			return "", fmt.Errorf("LD_PRELOAD cannot name %q, which has a space, a colon or a dollar sign", path)
		}
		return path, nil
	}
	return "", fmt.Errorf("%s is neither in %s nor in %s (scripts/build.sh builds it)", Library, beside, packageDir)
}

// Preloading returns env with the library after any others in LD_PRELOAD, and no other copy of it.
func Preloading(env []string, library string) []string {
	var names []string
	env = slices.DeleteFunc(slices.Clone(env), func(variable string) bool {
		value, found := strings.CutPrefix(variable, preloadVariable)
		if found {
			names = strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(separators, r) })
		}
		return found
	})
	names = slices.DeleteFunc(names, func(name string) bool { return filepath.Base(name) == Library })
	return append(env, preloadVariable+strings.Join(append(names, library), ":"))
}

package testenv

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

// FindMarker returns the regular files under root whose bytes hold marker, by
// their paths from root. Files that vanish meanwhile are passed over, so the
// tree may be in use.
func FindMarker(t testing.TB, root, marker string) []string {
	t.Helper()
	_, err := os.Stat(root)
	Must(t, err)
	var found []string
	buf := make([]byte, 1<<20+len(marker))
	Must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		holds := false
		if err == nil && entry.Type().IsRegular() {
			holds, err = fileHolds(path, []byte(marker), buf)
		}
		if holds {
			path, err = filepath.Rel(root, path)
			found = append(found, path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}))
	return found
}

func fileHolds(path string, marker, buf []byte) (bool, error) {
	f, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer f.Close() //nolint:errcheck // only read
	// The pieces overlap, so that a marker across two of them is seen.
	for offset := int64(0); ; offset += int64(len(buf) - len(marker)) {
		n, err := f.ReadAt(buf, offset)
		switch {
		case bytes.Contains(buf[:n], marker):
			return true, nil
		case errors.Is(err, io.EOF):
			return false, nil
		case err != nil:
			return false, err
		}
	}
}

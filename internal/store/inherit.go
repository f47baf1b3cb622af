package store

import (
	"os"
	"path/filepath"
)

// Inherit returns a store that another process opened and locked, given
// descriptors of its Dir and its Data, which the Store owns. The lock comes with them.
func Inherit(path string, dir, data int, readOnly bool) *Store {
	return &Store{
		path: path, dir: os.NewFile(uintptr(dir), path), data: os.NewFile(uintptr(data), filepath.Join(path, DataName)),
		locked: true, readOnly: readOnly,
	}
}

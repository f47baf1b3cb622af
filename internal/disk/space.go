// Package disk describes the file system beneath a store: how much room it has
// left, and whether it is safe for one. It only asks the kernel, and changes
// nothing.
package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/progress"
)

// Space is the size of a file system, and what is free as df shows it. A size
// of zero is unknown: btrfs, for one, has no fixed number of inodes.
type Space struct {
	Bytes      int64 `json:"bytes"`
	FreeBytes  int64 `json:"free_bytes"`
	Inodes     int64 `json:"inodes"`
	FreeInodes int64 `json:"free_inodes"`
}

// SpaceOf returns the space of the file system that holds f.
func SpaceOf(f *os.File) (Space, error) {
	var st unix.Statfs_t
	if err := unix.Fstatfs(int(f.Fd()), &st); err != nil {
		return Space{}, &fs.PathError{Op: "statfs", Path: f.Name(), Err: err}
	}
	return spaceIn(st), nil
}

func spaceIn(st unix.Statfs_t) Space {
	return Space{
		Bytes: int64(st.Blocks) * st.Frsize, FreeBytes: int64(st.Bavail) * st.Frsize,
		Inodes: int64(st.Files), FreeInodes: int64(st.Ffree),
	}
}

// A file system is nearly full below a tenth of its size, within these bounds.
// The upper ones leave a database four WAL segments and a few new tables.
const (
	minLowBytes  = 4 << 20
	maxLowBytes  = 64 << 20
	maxLowInodes = 100
)

// Shortage says what is about to run out, or returns nil.
func (s Space) Shortage() error {
	if low := min(max(s.Bytes/10, minLowBytes), maxLowBytes); s.Bytes > 0 && s.FreeBytes < low {
		return fmt.Errorf("only %s is free, and %s is the least that is safe", progress.Bytes(s.FreeBytes), progress.Bytes(low))
	}
	if low := min(s.Inodes/10, maxLowInodes); s.FreeInodes < low {
		return fmt.Errorf("only %d of %d inodes are free, and each new file needs one", s.FreeInodes, s.Inodes)
	}
	return nil
}

// Full reports whether err means that a file system or a quota is full.
func Full(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// Remedy says how to make room after a write at path failed with an error for
// which Full is true. The kernel gives the same error for blocks and inodes.
func Remedy(err error, path string) string {
	if errors.Is(err, unix.EDQUOT) {
		return "raise the disk quota, or delete some files"
	}
	var st unix.Statfs_t
	for unix.Statfs(path, &st) != nil && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	// The failed command may have given a few inodes back. XFS makes inodes
	// from free blocks, so it lacks them only because it lacks those.
	const fewInodes, someBytes = 8, 1 << 20
	if s := spaceIn(st); s.Inodes > 0 && s.FreeInodes < fewInodes && s.FreeBytes > someBytes {
		return "delete some files, since the file system has no inodes left (see 'df -i')"
	}
	return "free some space"
}

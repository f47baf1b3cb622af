package torture

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A ballast is a file beside the store that takes up the disk's free space.
type ballast struct {
	file *os.File
	size int64
}

func (r *rig) newBallast() (*ballast, error) {
	file, err := os.Create(filepath.Join(r.disk.Dir, "ballast"))
	return &ballast{file: file}, err
}

// grow takes whatever space is free, down to the last block.
func (b *ballast) grow() error {
	for step := int64(64 << 20); step >= 4096; {
		switch err := unix.Fallocate(int(b.file.Fd()), 0, b.size, step); {
		case err == nil:
			b.size += step
		case errors.Is(err, unix.ENOSPC):
			step /= 4
		case !errors.Is(err, unix.EINTR):
			return os.NewSyscallError("fallocate", err)
		}
	}
	return nil
}

// drop gives the space back.
func (b *ballast) drop() error {
	// XFS frees an unlinked file in the background, and ext4 reuses blocks
	// only after a commit: truncating and syncing makes the space usable now.
	return errors.Join(b.file.Truncate(0), b.file.Sync(), b.file.Close(), os.Remove(b.file.Name()))
}

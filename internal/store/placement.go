package store

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/disk"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/mount"
)

const keepTogether = "keep the whole store in one directory on one file system; that directory may be a link or a mount point"

// Warnings says what is unsafe about the place where the store lies.
func (s *Store) Warnings() []string {
	var warnings []string
	for _, dir := range []string{s.path, s.data.Name()} {
		if m, err := mount.Containing(dir); err == nil && disk.Network(m.Type) {
			warnings = append(warnings, fmt.Sprintf("store %s is on a network file system (%s), which can lose data: "+
				"its lock may not keep another host out, and open files may be renamed; move it to ext4, XFS or btrfs", s.path, m.Type))
			break
		}
	}
	if err := s.CheckOneMount(); err != nil {
		warnings = append(warnings, fmt.Sprintf("%v; %s", err, keepTogether))
	}
	return warnings
}

// CheckOneMount fails if the data directory is a mount or a btrfs subvolume of
// its own. A re-key and an import prepare each file beside that directory, and
// no rename crosses such a border.
func (s *Store) CheckOneMount() error {
	var top, data unix.Statx_t
	if unix.Statx(int(s.dir.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &top) != nil ||
		unix.Statx(int(s.data.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &data) != nil {
		return nil // whatever uses the store next reports the failing disk
	}
	if top.Mnt_id == data.Mnt_id && top.Dev_major == data.Dev_major && top.Dev_minor == data.Dev_minor {
		return nil
	}
	return failure.New(failure.Failed, "%s is a mount or subvolume of its own, so rekey and import cannot move files into it", s.data.Name()).
		WithHint(keepTogether)
}

// withRemedy adds a hint to an error that means that the disk at path is full.
// Call it before clearing up, which would hide what ran out.
func withRemedy(err error, path string) error {
	if !disk.Full(err) || failure.HintOf(err) != "" {
		return err
	}
	return failure.WithHint(err, "%s, and try again", disk.Remedy(err, path))
}

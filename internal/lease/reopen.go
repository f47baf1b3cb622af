package lease

import (
	"errors"
	"fmt"
	"os"

	"github.com/tdefs/tdefs/internal/tree"
	"golang.org/x/sys/unix"
)

// reopen opens a stored file again for a holder.
func (t *Table) reopen(fd, access int) (int, error) {
	// A daemon that is not root serves only the user who owns the store.
	if access == unix.O_RDONLY && os.Geteuid() == 0 {
		return t.reopenReadOnly(fd)
	}
	return unix.Open(tree.ProcPath(fd), access|unix.O_CLOEXEC|unix.O_NOATIME, 0)
}

// reopenReadOnly goes through a read-only mount. On any other, the file's owner
// could turn the descriptor into a writable one, even in a container that was
// given the volume read-only.
func (t *Table) reopenReadOnly(fd int) (int, error) {
	mount, err := t.readOnlyMount()
	if err != nil {
		return -1, fmt.Errorf("make a read-only mount of the store: %w", errors.Join(unix.EPERM, err))
	}
	handle, _, err := unix.NameToHandleAt(fd, "", unix.AT_EMPTY_PATH)
	if err != nil {
		return -1, err
	}
	copied, err := unix.OpenByHandleAt(int(mount.Fd()), handle, unix.O_RDONLY|unix.O_CLOEXEC)
	if err != nil {
		return -1, err
	}
	// A handle means another file on another file system.
	var want, got unix.Stat_t
	if unix.Fstat(fd, &want) != nil || unix.Fstat(copied, &got) != nil || want.Dev != got.Dev || want.Ino != got.Ino {
		return -1, errors.Join(unix.EPERM, unix.Close(copied))
	}
	return copied, nil
}

// mountReadOnly returns the directory on a mount that is attached nowhere. It needs Linux 5.12.
func mountReadOnly(dir *os.File) (*os.File, error) {
	mount, err := unix.OpenTree(int(dir.Fd()), "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	if err != nil {
		return nil, err
	}
	defer unix.Close(mount) //nolint:errcheck // the directory keeps the mount
	attributes := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NOEXEC}
	if err := unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH, &attributes); err != nil {
		return nil, err
	}
	fd, err := unix.Openat(mount, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), dir.Name()), nil
}

package transfer

import (
	"golang.org/x/sys/unix"
)

const zfsMagic = 0x2fc12fc1

// A disk is the file system beneath a directory.
type disk struct {
	root *dir
	// local is set for the file systems on which syncfs(2) is known to make
	// everything durable. It never reaches a FUSE daemon, for one.
	local bool
}

func diskOf(root *dir) (*disk, error) {
	var st unix.Statfs_t
	if err := unix.Fstatfs(root.fd, &st); err != nil {
		return nil, root.wrap("stat the file system of", ".", err)
	}
	switch st.Type {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.TMPFS_MAGIC, zfsMagic:
		return &disk{root: root, local: true}, nil
	}
	return &disk{root: root}, nil
}

// written must be called for each file or directory that has been changed,
// before the sync that is to cover it. It costs nothing on a local disk.
func (k *disk) written(fd int, path string) error {
	if k.local {
		return nil
	}
	return (&dir{fd: fd, path: path}).sync()
}

// sync makes durable all that was reported to written, and the given directories.
// One syncfs for a batch costs about as much as one fsync for a file.
func (k *disk) sync(changed ...*dir) error {
	for _, d := range changed {
		if err := k.written(d.fd, d.path); err != nil {
			return err
		}
	}
	if k.local {
		if err := retry(func() error { return unix.Syncfs(k.root.fd) }); err != nil {
			return k.root.wrap("sync the file system of", ".", err)
		}
	}
	// On some kernels syncfs reports success on a file system that has shut itself down; fsync does not.
	return k.root.sync()
}

// space is what a file system has left, in bytes.
type space struct {
	free      int64 // for anyone
	forRoot   int64 // including the reserved blocks
	blockSize int64
	known     bool // some network file systems report no size
}

func (k *disk) space() (space, error) {
	var st unix.Statfs_t
	if err := unix.Fstatfs(k.root.fd, &st); err != nil {
		return space{}, k.root.wrap("stat the file system of", ".", err)
	}
	return space{
		free: int64(st.Bavail) * st.Frsize, forRoot: int64(st.Bfree) * st.Frsize,
		blockSize: st.Frsize, known: st.Blocks > 0,
	}, nil
}

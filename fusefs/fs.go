package fusefs

import (
	"errors"
	"log/slog"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/tdefs/tdefs/internal/fusedev"
	"github.com/tdefs/tdefs/internal/lease"
	"github.com/tdefs/tdefs/internal/tree"
)

// fileSystem answers the kernel's requests. What it leaves to the default,
// which answers ENOSYS, the kernel does itself: locks, which would never
// conflict on one shared descriptor, and copy_file_range, which must never
// reach the backing file system, since each file has its own key.
type fileSystem struct {
	fuse.RawFileSystem
	tree  *tree.Tree
	log   *slog.Logger
	conn  *fusedev.Conn
	timer earlySyncTimer // may be nil
	files *handles[openFile]
	dirs  *handles[openDir]
	stale staleCaches
	// leases is nil unless the mount has the direct path; see lease.go.
	leases *lease.Table

	// repeated reports whether an earlier server had read a request; see resume.go.
	repeated  func(request uint64) bool
	records   records
	exchanges exchanges
}

func newFileSystem(t *tree.Tree, log *slog.Logger) *fileSystem {
	fs := &fileSystem{RawFileSystem: fuse.NewDefaultRawFileSystem(), tree: t, log: log}
	fs.records.log, fs.stale.records, fs.exchanges.sources = log, &fs.records, map[uint64]uint64{}
	fs.files, fs.dirs = newHandles(fileHandle, &fs.records, fs.reopenFile), newHandles(dirHandle, &fs.records, fs.reopenDir)
	fs.repeated = func(uint64) bool { return false }
	t.OnChange, t.AroundSwap = fs.attributesChanged, fs.holdListings
	return fs
}

func (fs *fileSystem) String() string { return "tdefs" }

func (fs *fileSystem) attributesChanged(n *tree.Node) {
	fs.conn.InvalidateAttributes(n.ID())
	fs.leases.Recalled(n.ID())
}

// kernelErrnos is the first of the kernel's own errors, which NFS lets out. A
// reply with one is refused, and its caller would wait for ever.
const kernelErrnos = 512

// status turns an error into an answer, and logs those that tell of trouble
// with the store rather than with the request.
func (fs *fileSystem) status(op string, n *tree.Node, err error) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	errno, ok := errors.AsType[syscall.Errno](err)
	// ENOSYS would make the kernel stop asking, and report every later sync as done.
	if !ok || errno == syscall.ENOSYS || errno >= kernelErrnos {
		errno = syscall.EIO
	}
	switch errno {
	case syscall.EIO, syscall.EUCLEAN, syscall.EROFS, syscall.EMFILE, syscall.ENFILE:
		fs.log.Error(op+" failed", "path", fs.tree.Path(n), "error", err)
	case syscall.ENOSPC, syscall.EDQUOT:
		fs.log.Warn(op+" failed", "path", fs.tree.Path(n), "error", err)
	}
	return fuse.Status(errno)
}

// onNode answers a request about the node with the given id.
func (fs *fileSystem) onNode(op string, id uint64, do func(*tree.Node) error) fuse.Status {
	n := fs.tree.Node(id)
	if n == nil {
		return fuse.Status(syscall.ESTALE)
	}
	return fs.status(op, n, do(n))
}

package fusefs

import (
	"errors"
	"log/slog"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/tdefs/tdefs/internal/fusedev"
	"github.com/tdefs/tdefs/internal/tree"
)

// fileSystem answers the kernel's requests. What it leaves to the default,
// which answers ENOSYS, the kernel does itself: locks, which would never
// conflict on one shared descriptor (rule 8), and copy_file_range, which must
// never reach the backing file system (rule 6).
type fileSystem struct {
	fuse.RawFileSystem
	tree  *tree.Tree
	log   *slog.Logger
	conn  *fusedev.Conn
	timer earlySyncTimer // may be nil
	files handles[openFile]
	dirs  handles[openDir]
	stale staleCaches
}

func newFileSystem(t *tree.Tree, log *slog.Logger) *fileSystem {
	fs := &fileSystem{RawFileSystem: fuse.NewDefaultRawFileSystem(), tree: t, log: log}
	t.OnChange = fs.attributesChanged
	return fs
}

func (fs *fileSystem) String() string { return "tdefs" }

func (fs *fileSystem) attributesChanged(n *tree.Node) { fs.conn.InvalidateAttributes(n.ID()) }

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

// handles numbers open things for the kernel.
type handles[T openFile | openDir] struct {
	mu   sync.RWMutex
	open map[uint64]*T
	last uint64
}

func (h *handles[T]) add(handle *T) uint64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.open == nil {
		h.open = map[uint64]*T{}
	}
	h.last++
	h.open[h.last] = handle
	return h.last
}

func (h *handles[T]) get(id uint64) *T {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.open[id]
}

func (h *handles[T]) remove(id uint64) *T {
	h.mu.Lock()
	defer h.mu.Unlock()
	handle := h.open[id]
	delete(h.open, id)
	return handle
}

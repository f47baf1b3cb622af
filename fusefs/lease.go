package fusefs

import (
	"path"
	"strings"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tdefs/tdefs/internal/lease"
	"github.com/tdefs/tdefs/internal/tree"
)

// Leases lets the tdefs daemon report on the direct path. It is nil without
// Options.Preload. Its type is internal, so other programs have no use for it.
func (s *Server) Leases() *lease.Table { return s.fs.leases }

// leaseKernel reaches a connection that is made after the table of leases.
type leaseKernel struct{ fs *fileSystem }

func (k leaseKernel) InvalidateAttributes(node uint64) { k.fs.conn.InvalidateAttributes(node) }

func (k leaseKernel) RaiseSize(node uint64, size int64, last byte) {
	k.fs.conn.RaiseSize(node, size, last)
}

func (fs *fileSystem) opening(handle *openFile, r record) lease.Opening {
	return lease.Opening{Node: r.node, Content: handle.file, Flags: r.flags, Marks: lease.Marks(r.marks), Keep: func(marks lease.Marks) {
		r.marks = uint32(marks)
		fs.records.put(r)
	}}
}

// offerLease lets an earlier server's handle ask for a lease, if the mount grants any.
func (fs *fileSystem) offerLease(handle *openFile, r record) {
	if fs.leases != nil {
		handle.lease = fs.leases.Reopen(fs.opening(handle, r))
	}
}

// openForLease finishes the open of a file on a mount that grants leases. A holder
// writes behind the kernel's back, so the kernel must not cache the content.
func (fs *fileSystem) openForLease(handle *openFile, flags uint32, out *fuse.OpenOut) {
	r := record{recordKey: recordKey{fileHandle, out.Fh}, node: handle.node.ID(), flags: flags}
	out.OpenFlags &^= fuse.FOPEN_KEEP_CACHE
	if isSharedMemory(path.Base(fs.tree.Path(handle.node))) {
		r.marks = uint32(lease.Cached)
		fs.records.put(r)
	} else {
		out.OpenFlags |= fuse.FOPEN_DIRECT_IO
	}
	fs.files.reopenAll() // the file's other handles say whether the kernel knows its size
	handle.lease = fs.leases.Open(fs.opening(handle, r))
}

// isSharedMemory knows the files that SQLite, PostgreSQL and MariaDB map shared.
// Before Linux 6.6, that works only with a handle that uses the kernel's cache.
func isSharedMemory(name string) bool {
	return strings.HasSuffix(name, "-shm") || strings.HasPrefix(name, "mmap.") || name == "tc.log"
}

// attrTime is how long the kernel may trust a node's attributes.
func (fs *fileSystem) attrTime(n *tree.Node) time.Duration {
	if fs.leases.Lent(n.ID()) {
		return 0
	}
	return cacheTime
}

// changedAttrTime is attrTime for the reply to a change. The kernel takes those
// attributes even if it was told meanwhile that the file has been lent.
func (fs *fileSystem) changedAttrTime() time.Duration {
	if fs.leases != nil {
		return 0
	}
	return cacheTime
}

func (fs *fileSystem) Ioctl(_ <-chan struct{}, in *fuse.IoctlIn, payload []byte, _ *fuse.IoctlOut, _ []byte) fuse.Status {
	var offer *lease.Handle
	if handle := fs.files.get(in.Fh); handle != nil && in.Cmd == lease.Ioctl {
		offer = handle.lease
	}
	return fuse.Status(offer.Request(in.Pid, payload))
}

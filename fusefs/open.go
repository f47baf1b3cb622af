package fusefs

import (
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/lease"
	"github.com/tdefs/tdefs/internal/tree"
	"golang.org/x/sys/unix"
)

// openFile is a handle of a regular file.
type openFile struct {
	fs      *fileSystem
	node    *tree.Node
	file    *cryptfile.File
	watcher *cryptfile.Watcher
	pattern commitPattern
	lease   *lease.Handle // nil on an ordinary mount
	// mappable is set if the handle allows a writable mapping.
	mappable bool
}

func (fs *fileSystem) newOpenFile(n *tree.Node, file *cryptfile.File, watcher *cryptfile.Watcher, flags uint32) *openFile {
	handle := &openFile{fs: fs, node: n, file: file, watcher: watcher, mappable: flags&unix.O_ACCMODE == unix.O_RDWR}
	if handle.mappable {
		n.AddMappable(1)
	}
	return handle
}

func (fs *fileSystem) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return fs.open(in.Unique, in.NodeId, in.Flags, out)
}

func (fs *fileSystem) open(request, id uint64, flags uint32, out *fuse.OpenOut) fuse.Status {
	return fs.onNode("open", id, func(n *tree.Node) error {
		file, err := fs.tree.Open(n, flags&unix.O_ACCMODE != unix.O_RDONLY)
		if err != nil {
			return err
		}
		handle := fs.newOpenFile(n, file, file.Watch(), flags)
		out.Fh = fs.files.add(request, id, flags, handle)
		// Nothing is buffered here, so a close has nothing to flush.
		out.OpenFlags = fuse.FOPEN_NOFLUSH
		// The first try of a repeated request may have taken the node off the list.
		if !fs.stale.take(id) && !fs.repeated(request) {
			out.OpenFlags |= fuse.FOPEN_KEEP_CACHE
		}
		if fs.leases != nil {
			fs.openForLease(handle, flags, out)
		}
		return nil
	})
}

// reopenFile opens the file of an earlier server's handle.
func (fs *fileSystem) reopenFile(r record) (handle *openFile) {
	fs.onNode("open", r.node, func(n *tree.Node) error {
		file, err := fs.tree.Open(n, r.flags&unix.O_ACCMODE != unix.O_RDONLY)
		if err == nil {
			handle = fs.newOpenFile(n, file, file.WatchSinceOpen(), r.flags)
			fs.offerLease(handle, r)
		}
		return err
	})
	return handle
}

// openNew opens the node in out, or takes back its lookup.
func (fs *fileSystem) openNew(in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	status := fs.open(in.Unique, out.NodeId, in.Flags, &out.OpenOut)
	if !status.Ok() {
		fs.Forget(out.NodeId, 1)
	}
	return status
}

// Flush comes only from a kernel that lacks FOPEN_NOFLUSH. ENOSYS makes it stop
// asking at every close.
func (fs *fileSystem) Flush(<-chan struct{}, *fuse.FlushIn) fuse.Status { return fuse.ENOSYS }

func (fs *fileSystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	if handle := fs.files.remove(in.Fh); handle != nil {
		if handle.mappable {
			handle.node.AddMappable(-1)
		}
		handle.lease.Close()
		fs.tree.ReleaseLater(handle.node)
	}
}

// staleCaches lists the nodes whose cached pages may differ from the file after
// a refused write or punch. The next open drops them. Asking the kernel to drop
// them at once would wait for pages that other requests hold, and hang a daemon
// that is killed then.
type staleCaches struct {
	records *records

	mu  sync.Mutex
	ids map[uint64]struct{}
}

func (s *staleCaches) add(id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ids == nil {
		s.ids = map[uint64]struct{}{}
	}
	s.ids[id] = struct{}{}
	s.records.put(record{recordKey: recordKey{staleCache, id}})
}

// take reports whether the node was listed, and removes it.
func (s *staleCaches) take(id uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, listed := s.ids[id]
	if listed {
		delete(s.ids, id)
		s.records.remove(staleCache, id)
	}
	return listed
}

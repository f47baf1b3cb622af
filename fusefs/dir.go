package fusefs

import (
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/tdefs/tdefs/internal/tree"
	"golang.org/x/sys/unix"
)

// openDir is a handle of a directory.
type openDir struct {
	node *tree.Node
	mu   sync.Mutex // guards the listing
	listing
}

func (fs *fileSystem) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	dir, status := fs.openDir(in.NodeId)
	if status.Ok() {
		out.Fh = fs.dirs.add(in.Unique, in.NodeId, in.Flags, dir)
	}
	return status
}

func (fs *fileSystem) reopenDir(r record) *openDir {
	dir, _ := fs.openDir(r.node) // trouble with the store is logged
	return dir
}

func (fs *fileSystem) openDir(id uint64) (dir *openDir, _ fuse.Status) {
	status := fs.onNode("opendir", id, func(n *tree.Node) error {
		return fs.tree.With(n, func(located int) error {
			fd, err := unix.Open(tree.ProcPath(located), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
			if err == nil {
				dir = &openDir{node: n, listing: listing{fd: fd}}
			}
			return err
		})
	})
	return dir, status
}

func (fs *fileSystem) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	dir := fs.dirs.get(in.Fh)
	if dir == nil {
		return fuse.EBADF
	}
	dir.mu.Lock()
	defer dir.mu.Unlock()
	buf, err := dir.from(in.Offset, in.Size)
	if err != nil {
		return fs.status("readdir", dir.node, err)
	}
	for len(buf) > 0 {
		var entry fuse.DirEntry
		buf = buf[entry.Parse(buf):]
		entry.Ino = fs.tree.Number(dir.node, entry.Ino)
		if !out.AddDirEntry(entry) {
			break
		}
	}
	return fuse.OK
}

func (fs *fileSystem) FsyncDir(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	dir := fs.dirs.get(in.Fh)
	if dir == nil {
		return fuse.EBADF
	}
	return fs.status("sync", dir.node, unix.Fsync(dir.fd))
}

func (fs *fileSystem) ReleaseDir(in *fuse.ReleaseIn) {
	if dir := fs.dirs.remove(in.Fh); dir != nil {
		dir.mu.Lock()
		defer dir.mu.Unlock()
		dir.entries = nil
		_ = unix.Close(dir.fd) // it was only read
	}
}

package fusefs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/tdefs/tdefs/internal/tree"
	"golang.org/x/sys/unix"
)

// entry answers a request that finds or makes a name in its directory.
func (fs *fileSystem) entry(op string, in *fuse.InHeader, out *fuse.EntryOut, find func(dir *tree.Node, st *unix.Stat_t) (*tree.Node, error)) fuse.Status {
	return fs.onNode(op, in.NodeId, func(dir *tree.Node) error {
		var st unix.Stat_t
		n, err := find(dir, &st)
		if err != nil {
			return err
		}
		fs.tree.Acknowledge(n, in.Unique)
		out.NodeId = n.ID()
		out.SetEntryTimeout(cacheTime)
		out.SetAttrTimeout(fs.attrTime(n))
		fillAttr(&out.Attr, &st)
		return nil
	})
}

// make answers a request to create a name, which create does as the caller.
func (fs *fileSystem) make(op string, in *fuse.InHeader, name string, out *fuse.EntryOut, create func(dirFD int) error) fuse.Status {
	return fs.entry(op, in, out, func(dir *tree.Node, st *unix.Stat_t) (*tree.Node, error) {
		return fs.tree.Make(dir, name, st, func(dirFD int) error {
			err := fs.withRoom(func() error { return asCaller(in.Owner, func() error { return create(dirFD) }) })
			if fs.madeBefore(in, dirFD, name, err) {
				return nil
			}
			return err
		})
	})
}

func (fs *fileSystem) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	status := fs.entry("lookup", in, out, func(dir *tree.Node, st *unix.Stat_t) (*tree.Node, error) {
		return fs.tree.Lookup(dir, name, st)
	})
	if status == fuse.ENOENT {
		// Success with no node lets the kernel remember that the name is absent.
		out.SetEntryTimeout(cacheTime)
		return fuse.OK
	}
	return status
}

func (fs *fileSystem) Forget(id, count uint64) {
	if n := fs.tree.Node(id); n != nil {
		fs.tree.ForgetAcknowledged(n, count)
		if fs.tree.Node(id) == nil {
			fs.stale.take(id)
		}
	}
}

func (fs *fileSystem) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	if kind := in.Mode & unix.S_IFMT; kind == unix.S_IFCHR || kind == unix.S_IFBLK {
		// The mount is nodev, but a device in the store would work.
		return fuse.EPERM
	}
	return fs.make("mknod", &in.InHeader, name, out, func(dirFD int) error {
		return unix.Mknodat(dirFD, name, in.Mode, 0)
	})
}

func (fs *fileSystem) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return fs.make("mkdir", &in.InHeader, name, out, func(dirFD int) error {
		return unix.Mkdirat(dirFD, name, in.Mode)
	})
}

func (fs *fileSystem) Symlink(_ <-chan struct{}, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return fs.make("symlink", in, name, out, func(dirFD int) error {
		return unix.Symlinkat(target, dirFD, name)
	})
}

func (fs *fileSystem) Readlink(_ <-chan struct{}, in *fuse.InHeader) ([]byte, fuse.Status) {
	target := make([]byte, unix.PathMax)
	status := fs.onNode("readlink", in.NodeId, func(n *tree.Node) error {
		return fs.tree.With(n, func(fd int) error {
			length, err := unix.Readlinkat(fd, "", target)
			target = target[:max(0, length)]
			return err
		})
	})
	return target, status
}

func (fs *fileSystem) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	defer out.SetAttrTimeout(fs.changedAttrTime())
	return fs.entry("link", &in.InHeader, out, func(dir *tree.Node, st *unix.Stat_t) (*tree.Node, error) {
		n := fs.tree.Node(in.Oldnodeid)
		if n == nil {
			return nil, unix.ESTALE
		}
		if fs.linkedBefore(&in.InHeader, n, dir, name, st) {
			return n, nil
		}
		return fs.tree.Link(n, dir, name, st)
	})
}

func (fs *fileSystem) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return fs.onNode("unlink", in.NodeId, func(dir *tree.Node) error {
		return fs.unlessGoneBefore(in, fs.tree.Remove(dir, name, 0))
	})
}

func (fs *fileSystem) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return fs.onNode("rmdir", in.NodeId, func(dir *tree.Node) error {
		return fs.unlessGoneBefore(in, fs.tree.Remove(dir, name, unix.AT_REMOVEDIR))
	})
}

func (fs *fileSystem) Rename(_ <-chan struct{}, in *fuse.RenameIn, from, to string) fuse.Status {
	return fs.onNode("rename", in.NodeId, func(fromDir *tree.Node) error {
		toDir := fs.tree.Node(in.Newdir)
		if toDir == nil {
			return unix.ESTALE
		}
		if in.Flags&unix.RENAME_EXCHANGE == 0 {
			return fs.unlessGoneBefore(&in.InHeader, fs.tree.Rename(fromDir, from, toDir, to, uint(in.Flags)))
		}
		if done, err := fs.exchangedBefore(in.Unique, fromDir, from); done || err != nil {
			return err
		}
		return fs.tree.Rename(fromDir, from, toDir, to, uint(in.Flags))
	})
}

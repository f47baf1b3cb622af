package fusefs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/tdefs/tdefs/internal/tree"
	"golang.org/x/sys/unix"
)

func (fs *fileSystem) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	like := tree.Template{Dir: fs.tree.Node(in.NodeId), UID: in.Uid, GID: in.Gid, Mode: in.Mode &^ unix.S_IFMT}
	fromSpare := fs.entry("create", &in.InHeader, &out.EntryOut, func(_ *tree.Node, st *unix.Stat_t) (*tree.Node, error) {
		n, err := fs.tree.MakeFromSpare(like, name, st)
		if err != nil {
			return nil, unix.EAGAIN // any real fault shows again below
		}
		return n, nil
	}).Ok()
	if !fromSpare {
		if status := fs.createEmpty(in, name, out); !status.Ok() {
			return status
		}
	}
	if status := fs.openNew(in, out); !status.Ok() {
		return status
	}
	handle := fs.files.get(out.Fh)
	if fromSpare {
		handle.file.WasSpare()
	}
	fs.tree.Created(like, handle.node, handle.file, unnamedFile(in.Owner, like.Mode))
	return fuse.OK
}

func (fs *fileSystem) createEmpty(in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	status := fs.make("create", &in.InHeader, name, &out.EntryOut, func(dirFD int) error {
		// The kernel found no such name. Whatever has it now was put into the
		// store from outside, and the caller's access to it is unchecked.
		return unix.Mknodat(dirFD, name, unix.S_IFREG|in.Mode&^unix.S_IFMT, 0)
	})
	if status == fuse.Status(unix.EEXIST) && in.Flags&unix.O_EXCL == 0 {
		return fuse.Status(unix.ESTALE) // the kernel looks again
	}
	return status
}

func (fs *fileSystem) Tmpfile(_ <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	status := fs.entry("create", &in.InHeader, &out.EntryOut, func(dir *tree.Node, st *unix.Stat_t) (*tree.Node, error) {
		return fs.tree.MakeUnnamed(dir, st, unnamedFile(in.Owner, in.Mode&^unix.S_IFMT))
	})
	if !status.Ok() {
		return status
	}
	out.Nlink = 1 // the kernel takes one off
	return fs.openNew(in, out)
}

// unnamedFile returns a function that makes a file with O_TMPFILE.
func unnamedFile(owner fuse.Owner, mode uint32) func(dirFD int) (int, error) {
	return func(dirFD int) (fd int, err error) {
		err = asCaller(owner, func() (err error) {
			fd, err = unix.Openat(dirFD, ".", unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, mode)
			return err
		})
		return fd, err
	}
}

package fusefs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/tdefs/tdefs/internal/tree"
	"golang.org/x/sys/unix"
)

func fillAttr(a *fuse.Attr, st *unix.Stat_t) {
	*a = fuse.Attr{
		Ino:    st.Ino,
		Size:   uint64(st.Size),
		Blocks: uint64(st.Blocks),
		Atime:  uint64(st.Atim.Sec), Atimensec: uint32(st.Atim.Nsec),
		Mtime: uint64(st.Mtim.Sec), Mtimensec: uint32(st.Mtim.Nsec),
		Ctime: uint64(st.Ctim.Sec), Ctimensec: uint32(st.Ctim.Nsec),
		Mode:    st.Mode,
		Nlink:   uint32(st.Nlink), //nolint:unconvert,nolintlint // its width depends on the architecture
		Owner:   fuse.Owner{Uid: st.Uid, Gid: st.Gid},
		Rdev:    uint32(st.Rdev),
		Blksize: uint32(st.Blksize),
	}
}

func (fs *fileSystem) getAttr(n *tree.Node, out *fuse.AttrOut) error {
	var st unix.Stat_t
	if err := fs.tree.Stat(n, &st); err != nil {
		return err
	}
	out.SetTimeout(fs.attrTime(n))
	fillAttr(&out.Attr, &st)
	return nil
}

func (fs *fileSystem) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return fs.onNode("stat", in.NodeId, func(n *tree.Node) error { return fs.getAttr(n, out) })
}

func (fs *fileSystem) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	return fs.onNode("setattr", in.NodeId, func(n *tree.Node) error {
		fs.tree.AwaitThaw()
		if in.Valid&fuse.FATTR_KILL_SUIDGID != 0 {
			if err := fs.clearSetID(n); err != nil {
				return err
			}
		}
		if size, ok := in.GetSize(); ok {
			if err := fs.leases.Resize(n.ID(), func() error { return fs.tree.Truncate(n, int64(size)) }); err != nil {
				return err
			}
		}
		if err := fs.tree.With(n, func(fd int) error { return setAttr(fd, in) }); err != nil {
			return err
		}
		defer out.SetTimeout(fs.changedAttrTime())
		return fs.getAttr(n, out)
	})
}

// setAttr changes the owner before the mode, since that clears set-id bits.
func setAttr(fd int, in *fuse.SetAttrIn) error {
	uid, setUID := in.GetUID()
	gid, setGID := in.GetGID()
	if setUID || setGID {
		if err := unix.Fchownat(fd, "", int(uid), int(gid), unix.AT_EMPTY_PATH); err != nil {
			return err
		}
	}
	if mode, ok := in.GetMode(); ok {
		if err := unix.Chmod(tree.ProcPath(fd), mode); err != nil {
			return err
		}
	}
	valid := in.Valid
	if valid&fuse.FATTR_SIZE != 0 && valid&fuse.FATTR_MTIME == 0 {
		// The kernel leaves a truncation's time to us, even if the size stays.
		valid |= fuse.FATTR_MTIME | fuse.FATTR_MTIME_NOW
	}
	if valid&(fuse.FATTR_ATIME|fuse.FATTR_MTIME) == 0 {
		return nil
	}
	return unix.UtimesNano(tree.ProcPath(fd), []unix.Timespec{
		timespec(valid&fuse.FATTR_ATIME != 0, valid&fuse.FATTR_ATIME_NOW != 0, in.Atime, in.Atimensec),
		timespec(valid&fuse.FATTR_MTIME != 0, valid&fuse.FATTR_MTIME_NOW != 0, in.Mtime, in.Mtimensec),
	})
}

func timespec(set, now bool, seconds uint64, nanoseconds uint32) unix.Timespec {
	switch {
	case !set:
		return unix.Timespec{Nsec: unix.UTIME_OMIT}
	case now:
		return unix.Timespec{Nsec: unix.UTIME_NOW}
	}
	return unix.Timespec{Sec: int64(seconds), Nsec: int64(nanoseconds)}
}

// clearSetID does what an unprivileged user's change does to a plain file. The
// backing file system will not, since the daemon is privileged.
func (fs *fileSystem) clearSetID(n *tree.Node) error {
	if !n.MayBeSetID() {
		return nil
	}
	return fs.tree.With(n, func(fd int) error {
		var st unix.Stat_t
		if err := unix.Fstat(fd, &st); err != nil {
			return err
		}
		mode := st.Mode &^ unix.S_ISUID
		if mode&unix.S_IXGRP != 0 {
			mode &^= unix.S_ISGID
		}
		if mode == st.Mode {
			return nil
		}
		defer fs.attributesChanged(n)
		return unix.Chmod(tree.ProcPath(fd), mode&^unix.S_IFMT)
	})
}

func (fs *fileSystem) StatFs(_ <-chan struct{}, in *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	return fs.onNode("statfs", in.NodeId, func(*tree.Node) error {
		var st unix.Statfs_t
		if err := fs.tree.Statfs(&st); err != nil {
			return err
		}
		*out = fuse.StatfsOut{
			Blocks: st.Blocks, Bfree: st.Bfree, Bavail: st.Bavail, Files: st.Files, Ffree: st.Ffree,
			Bsize: uint32(st.Bsize), Frsize: uint32(st.Frsize), NameLen: uint32(st.Namelen),
		}
		return nil
	})
}

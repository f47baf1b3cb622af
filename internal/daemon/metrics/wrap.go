package metrics

import (
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// operation is a kind of FUSE request.
type operation int

const (
	opLookup operation = iota
	opGetAttr
	opSetAttr
	opMknod
	opMkdir
	opUnlink
	opRmdir
	opRename
	opLink
	opSymlink
	opCreate
	opOpen
	opLseek
	opFsync
	opEarlySync
	opFallocate
	opOpenDir
	opReadDir
	opFsyncDir
	opStatFs
	opReadlink
	opRelease
	opRead
	opWrite
	opCopyFileRange
	operationCount
)

var operationNames = [operationCount]string{
	opLookup:        "lookup",
	opGetAttr:       "getattr",
	opSetAttr:       "setattr",
	opMknod:         "mknod",
	opMkdir:         "mkdir",
	opUnlink:        "unlink",
	opRmdir:         "rmdir",
	opRename:        "rename",
	opLink:          "link",
	opSymlink:       "symlink",
	opCreate:        "create",
	opOpen:          "open",
	opLseek:         "lseek",
	opFsync:         "fsync",
	opEarlySync:     "early_sync",
	opFallocate:     "fallocate",
	opOpenDir:       "opendir",
	opReadDir:       "readdir",
	opFsyncDir:      "fsyncdir",
	opStatFs:        "statfs",
	opReadlink:      "readlink",
	opRelease:       "release",
	opRead:          "read",
	opWrite:         "write",
	opCopyFileRange: "copy_file_range",
}

// Wrap returns fs with its requests counted and timed.
func (r *Registry) Wrap(fs fuse.RawFileSystem) fuse.RawFileSystem { return &measured{fs, r} }

// measured relies on Go evaluating arguments from left to right: in each call
// of done, now() runs before the request does.
type measured struct {
	fuse.RawFileSystem
	*Registry
}

func (m *measured) Lookup(cancel <-chan struct{}, h *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	return m.done(opLookup, now(), m.RawFileSystem.Lookup(cancel, h, name, out))
}

func (m *measured) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return m.done(opGetAttr, now(), m.RawFileSystem.GetAttr(cancel, in, out))
}

func (m *measured) Statx(cancel <-chan struct{}, in *fuse.StatxIn, out *fuse.StatxOut) fuse.Status {
	return m.done(opGetAttr, now(), m.RawFileSystem.Statx(cancel, in, out))
}

func (m *measured) SetAttr(cancel <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	return m.done(opSetAttr, now(), m.RawFileSystem.SetAttr(cancel, in, out))
}

func (m *measured) Mknod(cancel <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	return m.done(opMknod, now(), m.RawFileSystem.Mknod(cancel, in, name, out))
}

func (m *measured) Mkdir(cancel <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return m.done(opMkdir, now(), m.RawFileSystem.Mkdir(cancel, in, name, out))
}

func (m *measured) Unlink(cancel <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	return m.done(opUnlink, now(), m.RawFileSystem.Unlink(cancel, h, name))
}

func (m *measured) Rmdir(cancel <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	return m.done(opRmdir, now(), m.RawFileSystem.Rmdir(cancel, h, name))
}

func (m *measured) Rename(cancel <-chan struct{}, in *fuse.RenameIn, from, to string) fuse.Status {
	return m.done(opRename, now(), m.RawFileSystem.Rename(cancel, in, from, to))
}

func (m *measured) Link(cancel <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	return m.done(opLink, now(), m.RawFileSystem.Link(cancel, in, name, out))
}

func (m *measured) Symlink(cancel <-chan struct{}, h *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return m.done(opSymlink, now(), m.RawFileSystem.Symlink(cancel, h, target, name, out))
}

func (m *measured) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	return m.done(opCreate, now(), m.RawFileSystem.Create(cancel, in, name, out))
}

func (m *measured) Tmpfile(cancel <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	return m.done(opCreate, now(), m.RawFileSystem.Tmpfile(cancel, in, out))
}

func (m *measured) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return m.done(opOpen, now(), m.RawFileSystem.Open(cancel, in, out))
}

func (m *measured) Lseek(cancel <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	return m.done(opLseek, now(), m.RawFileSystem.Lseek(cancel, in, out))
}

func (m *measured) Fsync(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return m.done(opFsync, now(), m.RawFileSystem.Fsync(cancel, in))
}

// SyncedEarly records a sync that fusefs began before it was asked for. Its
// failure counts under the request that reports it.
func (m *measured) SyncedEarly(took time.Duration) { m.record(opEarlySync, took, fuse.OK) }

func (m *measured) Fallocate(cancel <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	return m.done(opFallocate, now(), m.RawFileSystem.Fallocate(cancel, in))
}

func (m *measured) OpenDir(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return m.done(opOpenDir, now(), m.RawFileSystem.OpenDir(cancel, in, out))
}

func (m *measured) ReadDir(cancel <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return m.done(opReadDir, now(), m.RawFileSystem.ReadDir(cancel, in, out))
}

func (m *measured) ReadDirPlus(cancel <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return m.done(opReadDir, now(), m.RawFileSystem.ReadDirPlus(cancel, in, out))
}

func (m *measured) FsyncDir(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return m.done(opFsyncDir, now(), m.RawFileSystem.FsyncDir(cancel, in))
}

func (m *measured) StatFs(cancel <-chan struct{}, h *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	return m.done(opStatFs, now(), m.RawFileSystem.StatFs(cancel, h, out))
}

func (m *measured) Readlink(cancel <-chan struct{}, h *fuse.InHeader) ([]byte, fuse.Status) {
	start := now()
	target, status := m.RawFileSystem.Readlink(cancel, h)
	return target, m.done(opReadlink, start, status)
}

func (m *measured) Release(cancel <-chan struct{}, in *fuse.ReleaseIn) {
	start := now()
	m.RawFileSystem.Release(cancel, in)
	m.done(opRelease, start, fuse.OK)
}

func (m *measured) Read(cancel <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	start := now()
	result, status := m.RawFileSystem.Read(cancel, in, buf)
	if status.Ok() && result != nil {
		m.readBytes.Add(uint64(result.Size()))
	}
	return result, m.done(opRead, start, status)
}

func (m *measured) Write(cancel <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	start := now()
	n, status := m.RawFileSystem.Write(cancel, in, data)
	m.writtenBytes.Add(uint64(n))
	return n, m.done(opWrite, start, status)
}

func (m *measured) Writev(cancel <-chan struct{}, in *fuse.WriteIn, data [][]byte) (uint32, fuse.Status) {
	start := now()
	n, status := m.RawFileSystem.Writev(cancel, in, data)
	m.writtenBytes.Add(uint64(n))
	return n, m.done(opWrite, start, status)
}

func (m *measured) CopyFileRange(cancel <-chan struct{}, in *fuse.CopyFileRangeIn) (uint32, fuse.Status) {
	start := now()
	n, status := m.RawFileSystem.CopyFileRange(cancel, in)
	m.writtenBytes.Add(uint64(n))
	return n, m.done(opCopyFileRange, start, status)
}

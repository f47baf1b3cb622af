package fusefs

import (
	"errors"
	"io"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/tdefs/tdefs/internal/cryptfile"
	"golang.org/x/sys/unix"
)

// fsyncDataOnly is FUSE_FSYNC_FDATASYNC.
const fsyncDataOnly = 1

// readResult is fuse.ReadResultData without the allocation.
type readResult struct{ data []byte }

var readResults = sync.Pool{New: func() any { return new(readResult) }}

func (r *readResult) Bytes([]byte) ([]byte, fuse.Status) { return r.data, fuse.OK }
func (r *readResult) Size() int                          { return len(r.data) }
func (r *readResult) Done() {
	r.data = nil
	readResults.Put(r)
}

func (fs *fileSystem) Read(_ <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	handle := fs.files.get(in.Fh)
	if handle == nil {
		return nil, fuse.EBADF
	}
	if in.ReadFlags&fuse.READ_LOCKOWNER == 0 { // no process is the reader
		handle.lease.FillsCache()
	}
	n, err := handle.file.ReadAt(buf, int64(in.Offset))
	// The kernel would take a short read for the end of the file.
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fs.status("read", handle.node, err)
	}
	handle.lease.Carried(n)
	handle.node.KernelRead(buf[:n], int64(in.Offset))
	result := readResults.Get().(*readResult)
	result.data = buf[:n]
	return result, fuse.OK
}

func (fs *fileSystem) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	handle := fs.files.get(in.Fh)
	if handle == nil {
		return 0, fuse.EBADF
	}
	if in.WriteFlags&fuse.WRITE_KILL_SUIDGID != 0 {
		if err := fs.clearSetID(handle.node); err != nil {
			return 0, fs.status("write", handle.node, err)
		}
	}
	n, err := handle.watcher.WriteAt(data, int64(in.Offset), durability(in.Flags))
	if fs.roomAgain(err) {
		n, err = handle.watcher.WriteAt(data, int64(in.Offset), durability(in.Flags))
	}
	handle.lease.Carried(n)
	if err == nil {
		fs.tree.Wrote(handle.node, int64(in.Offset), int64(n), fs.leases == nil)
		return uint32(n), fuse.OK
	}
	fs.stale.add(in.NodeId)
	status := fs.status("write", handle.node, err)
	// The kernel turns a short direct write into EIO, and takes a short
	// write-back of mapped pages for a whole one.
	if n == 0 || in.Flags&unix.O_DIRECT != 0 || in.WriteFlags&fuse.WRITE_CACHE != 0 {
		return 0, status
	}
	return uint32(n), fuse.OK
}

func durability(flags uint32) cryptfile.Durability {
	switch {
	case flags&unix.O_SYNC == unix.O_SYNC:
		return cryptfile.FullSync
	case flags&unix.O_DSYNC != 0:
		return cryptfile.DataSync
	case flags&unix.O_DIRECT != 0:
		return cryptfile.Direct
	}
	return cryptfile.Buffered
}

// onFile answers a request about the open file with the given handle.
func (fs *fileSystem) onFile(op string, id uint64, do func(*openFile) error) fuse.Status {
	handle := fs.files.get(id)
	if handle == nil {
		return fuse.EBADF
	}
	return fs.status(op, handle.node, do(handle))
}

func (fs *fileSystem) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return fs.onFile("sync", in.Fh, func(handle *openFile) error {
		dataOnly := in.FsyncFlags&fsyncDataOnly != 0
		handle.pattern.synced(dataOnly)
		if !dataOnly {
			fs.tree.Syncing()
		}
		err := handle.watcher.Sync(dataOnly)
		if err != nil {
			// The file may now be closed, and forget the failure before an earlier
			// server's other handles have heard of it.
			fs.files.reopenAll()
		}
		return err
	})
}

func (fs *fileSystem) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	status := fs.onFile("fallocate", in.Fh, func(handle *openFile) error {
		fs.tree.AwaitThaw()
		// This request carries no order to clear set-id bits.
		if in.Uid != 0 {
			if err := fs.clearSetID(handle.node); err != nil {
				return err
			}
		}
		offset, length, keepSize := int64(in.Offset), int64(in.Length), in.Mode&unix.FALLOC_FL_KEEP_SIZE != 0
		switch in.Mode &^ unix.FALLOC_FL_KEEP_SIZE {
		case 0:
			return fs.withRoom(func() error { return handle.file.Allocate(offset, length, keepSize) })
		case unix.FALLOC_FL_PUNCH_HOLE:
			return handle.file.Punch(offset, length)
		case unix.FALLOC_FL_ZERO_RANGE:
			return handle.file.Zero(offset, length, keepSize)
		}
		return unix.EOPNOTSUPP
	})
	if !status.Ok() && in.Mode&^unix.FALLOC_FL_KEEP_SIZE != 0 {
		fs.stale.add(in.NodeId) // part of the range may be zeros by now
	}
	return status
}

func (fs *fileSystem) Lseek(_ <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	return fs.onFile("seek", in.Fh, func(handle *openFile) error {
		fs.files.reopenAll() // a handle from an earlier server may be mapped
		seek := handle.node.SeekHole
		if in.Whence == unix.SEEK_DATA {
			seek = handle.node.SeekData
		}
		offset, err := seek(handle.file, int64(in.Offset))
		out.Offset = uint64(offset)
		return err
	})
}

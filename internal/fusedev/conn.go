// Package fusedev carries FUSE requests between the kernel's /dev/fuse and a
// file system.
//
// go-fuse decodes them, but its own loop is not used. A request costs far more
// in waking threads than in work, and this loop is built to wake few: see
// poll.go, ahead.go and sysmon.go. Requests are read into shared memory, so that
// another process can answer them if this one dies: see buffers.go and resume.go.
// The package touches the device and the mount table, and never the store.
package fusedev

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/keeper"
)

// Options describes a mount. It is always nosuid, nodev and default_permissions,
// and root's is open to all users.
type Options struct {
	// Source and Type are what the mount table shows: Source, of type fuse.Type.
	Source, Type string
	ReadOnly     bool
	// Context is the SELinux label of every file. It must hold no quote.
	Context string
	// Protocol is what to agree on with the kernel. Its MaxWrite is ignored.
	Protocol fuse.MountOptions
	// Predictor may be nil.
	Predictor Predictor
	Logger    *slog.Logger
	// Keeper, unless nil, is given what Resume needs.
	Keeper *keeper.Link
}

// Conn is the daemon's end of a mount.
type Conn struct {
	fs        fuse.RawFileSystem
	protocol  *fuse.ProtocolServer
	predictor Predictor
	log       *slog.Logger

	workers workers
	poller  poller
	ahead   syncsAhead
	buffers buffers
	gate    gate

	// unanswered holds, by their numbers, the requests that an earlier server had
	// read. It does not change once Resume has returned.
	unanswered map[uint64]unanswered
	inherited  []*buffer // the buffers of that server

	// fd is closed under closing, once the workers are gone.
	fd      int
	closing sync.RWMutex
}

// Mount mounts fs and answers the kernel's first request. All others wait for Serve.
func Mount(fs fuse.RawFileSystem, mountpoint string, o Options) (*Conn, error) {
	attach, detach := mountAsRoot, func(point string) error { return unix.Unmount(point, 0) }
	if os.Geteuid() != 0 {
		attach, detach = mountAsUser, unmountAsUser
	}
	c, err := newConn(fs, o)
	if err != nil {
		return nil, err
	}
	if c.fd, err = attach(mountpoint, o); err != nil {
		c.close()
		return nil, err
	}
	if err := c.handshake(o.Keeper); err != nil {
		c.close()
		return nil, errors.Join(err, detach(mountpoint))
	}
	return c, nil
}

func newConn(fs fuse.RawFileSystem, o Options) (c *Conn, err error) {
	o.Protocol.MaxWrite = maxTransfer
	o.Protocol.ExtraCapabilities |= fuse.CAP_ABORT_ERROR
	o.Protocol.Logger = slog.NewLogLogger(o.Logger.Handler(), slog.LevelWarn)
	c = &Conn{fd: -1, fs: fs, protocol: fuse.NewProtocolServer(fs, &o.Protocol), predictor: o.Predictor, log: o.Logger}
	c.buffers.file, err = o.Keeper.Memory("requests")
	return c, err
}

func (c *Conn) handshake(link *keeper.Link) error {
	buf, err := c.buffers.get()
	if err != nil {
		return err
	}
	defer c.buffers.put(buf)
	r, err := c.receive(buf)
	if err != nil {
		return fmt.Errorf("read the kernel's first request: %w", err)
	}
	reply := c.answer(r)
	if status := view[fuse.OutHeader](reply).Status; status != 0 {
		return fmt.Errorf("agree on a protocol with the kernel: %w", unix.Errno(-status))
	}
	if _, err = unix.Write(c.fd, reply); err != nil || link == nil {
		return err
	}
	link.Put(initName, agreedInit(r, reply))
	return link.KeepFD(deviceName, c.fd)
}

// InvalidateAttributes makes the kernel ask for a node's attributes again. It
// leaves the node's pages alone, so it cannot wait for a request.
func (c *Conn) InvalidateAttributes(node uint64) {
	var message struct {
		fuse.OutHeader
		fuse.NotifyInvalInodeOut
	}
	message.OutHeader = fuse.OutHeader{Length: uint32(unsafe.Sizeof(message)), Status: -int32(fuse.NOTIFY_INVAL_INODE)}
	message.Ino, message.Off = node, -1
	c.closing.RLock()
	defer c.closing.RUnlock()
	// It fails if the kernel has forgotten the node, or the mount has ended.
	_, _ = unix.Write(c.fd, unsafe.Slice((*byte)(unsafe.Pointer(&message)), unsafe.Sizeof(message)))
}

func (c *Conn) close() {
	c.closing.Lock()
	defer c.closing.Unlock()
	_ = unix.Close(c.fd) // the mount has ended
	c.fd = -1
	c.buffers.close()
}

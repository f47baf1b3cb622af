package fusedev

import (
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// RaiseSize makes the kernel's size of a file at least size. The only way to do
// that is to hand it the file's last byte, which waits for a read of that page.
func (c *Conn) RaiseSize(node uint64, size int64, last byte) {
	var message struct {
		fuse.OutHeader
		fuse.NotifyStoreOut
		last byte
	}
	length := unsafe.Offsetof(message.last) + 1
	message.OutHeader = fuse.OutHeader{Length: uint32(length), Status: -int32(fuse.NOTIFY_STORE_CACHE)}
	message.Nodeid, message.Offset, message.Size, message.last = node, uint64(size-1), 1, last
	c.closing.RLock()
	defer c.closing.RUnlock()
	// It fails if the kernel has forgotten the node, or the mount has ended.
	_, _ = unix.Write(c.fd, unsafe.Slice((*byte)(unsafe.Pointer(&message)), length))
}

package fusedev

import (
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// forgetOne is an entry of a batch, which follows a header and 8 bytes.
type forgetOne struct{ node, count uint64 }

const batchStart = unsafe.Sizeof(fuse.InHeader{}) + 8

// forget clears each count in the request before it acts on it. These requests
// take no reply, so that is all that tells a successor which are done, and one
// done twice would lose a node that the kernel still uses.
func (c *Conn) forget(r request) {
	if r.header().Opcode == opForget {
		c.forgetOnce(r.header().NodeId, &view[fuse.ForgetIn](r.in).Nlookup)
		return
	}
	for rest := r.in[batchStart:]; len(rest) > 0; rest = rest[unsafe.Sizeof(forgetOne{}):] {
		entry := view[forgetOne](rest)
		c.forgetOnce(entry.node, &entry.count)
	}
}

func (c *Conn) forgetOnce(node uint64, count *uint64) {
	if n := *count; n > 0 {
		*count = 0
		c.fs.Forget(node, n)
	}
}

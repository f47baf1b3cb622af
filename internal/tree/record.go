package tree

import (
	"encoding/binary"
	"slices"

	"github.com/tdefs/tdefs/internal/shm"
)

// The layout of a node's record in shared memory. Changing it needs a new keeper.Version.
//
//	id, device, inode, lookups by the kernel, last request   8 bytes each
//	kind, flags                                              4 bytes each
//	if flagReplacing: the new device and inode, and the numbers of the old and the new
//	for each name, newest first: the parent's id, 2 bytes of length, the name
const (
	flagSetID = 1 << iota
	flagOpen
	flagFailed
	flagBroken
	// flagDoubtful: the names were being changed, and any of them may be wrong.
	flagDoubtful
	flagReplacing
	// flagUnsyncedSwap is the root's, and stands for Tree.unsyncedSwap.
	flagUnsyncedSwap

	linkHeaderSize = 10
)

var order = binary.NativeEndian

func flagIf(set bool, flag uint32) uint32 {
	if set {
		return flag
	}
	return 0
}

func appendAll(b []byte, values ...uint64) []byte {
	for _, v := range values {
		b = order.AppendUint64(b, v)
	}
	return b
}

// appendRecord needs Tree.mu.
func (t *Tree) appendRecord(b []byte, n *Node) []byte {
	change := n.kept.change
	b = appendAll(b, n.id, n.backing.dev, n.backing.ino, n.kept.known, n.kept.lastRequest)
	b = order.AppendUint32(b, n.kind)
	b = order.AppendUint32(b, flagIf(n.setID.Load(), flagSetID)|flagIf(n.held, flagOpen)|
		flagIf(n.kept.failed, flagFailed)|flagIf(n.kept.broken, flagBroken)|
		flagIf(change != nil, flagDoubtful)|flagIf(change != nil && change.replacement != nil, flagReplacing)|
		flagIf(n == t.root && t.unsyncedSwap.Load(), flagUnsyncedSwap))
	if change != nil && change.replacement != nil {
		r := change.replacement
		b = appendAll(b, r.backing.dev, r.backing.ino, r.oldNumber, r.newNumber)
	}
	if change != nil && change.name.parent != nil {
		b = appendLink(b, change.name)
	}
	// One name is enough to find a file, so the oldest of very many are left out.
	for _, name := range slices.Backward(n.links) {
		if len(b)+linkHeaderSize+len(name.name) > shm.MaxRecord {
			break
		}
		b = appendLink(b, name)
	}
	return b
}

func appendLink(b []byte, name link) []byte {
	b = order.AppendUint64(b, name.parent.id)
	return append(order.AppendUint16(b, uint16(len(name.name))), name.name...)
}

// A cursor reads a record from its start.
type cursor []byte

func (c *cursor) take(n int) []byte {
	b := (*c)[:n]
	*c = (*c)[n:]
	return b
}

func (c *cursor) uint64() uint64 { return order.Uint64(c.take(8)) }
func (c *cursor) uint32() uint32 { return order.Uint32(c.take(4)) }
func (c *cursor) inode() inode   { return inode{c.uint64(), c.uint64()} }

// node reads what follows the id, up to the names.
func (c *cursor) node(n *Node) (flags uint32) {
	n.backing, n.kept.known, n.kept.lastRequest = c.inode(), c.uint64(), c.uint64()
	n.kind, flags = c.uint32(), c.uint32()
	if flags&flagSetID != 0 {
		n.setID.Store(true)
	}
	n.kept.failed, n.kept.broken = flags&flagFailed != 0, flags&flagBroken != 0
	if flags&flagDoubtful != 0 {
		n.kept.change = new(change)
	}
	if flags&flagReplacing != 0 {
		n.kept.change.replacement = &replacement{c.inode(), c.uint64(), c.uint64()}
	}
	return flags
}

func (c *cursor) link() (parent uint64, name string) {
	return c.uint64(), string(c.take(int(order.Uint16(c.take(2)))))
}

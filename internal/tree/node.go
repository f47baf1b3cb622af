package tree

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"golang.org/x/sys/unix"
)

// Node is a file, directory or link that someone has looked up. It stays the
// same when a re-key replaces its backing inode.
type Node struct {
	id   uint64
	kind uint32 // the S_IFMT bits
	// setID is set once the file has been seen with a set-id bit.
	setID atomic.Bool

	// Guarded by Tree.mu.
	backing  inode
	links    []link // the names it is known by
	lookups  uint64
	children int // links whose parent it is
	// held keeps the node while its file is open.
	held bool
	// pin is an O_PATH descriptor, taken when the last known name went.
	pin *int
	// gone is the last state of a node that was removed without a pin.
	gone *unix.Stat_t
	// deleted is set once the backing inode has no name at all.
	deleted bool

	// mu guards the open file.
	mu       sync.RWMutex
	file     *cryptfile.File
	fd       int // the file's descriptor
	writable bool
	opens    int
}

type link struct {
	parent *Node
	name   string
}

// ID returns the node's number, which is never used for another node.
func (n *Node) ID() uint64 { return n.id }

// MayBeSetID rules out set-id bits without a system call.
func (n *Node) MayBeSetID() bool { return n.setID.Load() }

// Node returns the node with the given id, or nil.
func (t *Tree) Node(id uint64) *Node {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byID[id]
}

// enter counts a lookup of the inode st under a name. It needs Tree.names.
func (t *Tree) enter(name link, st *unix.Stat_t) *Node {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byBacking[inodeOf(st)]
	if n == nil || n.kind != st.Mode&unix.S_IFMT {
		n = t.newNode(st)
	}
	n.lookups++
	t.addLink(n, name)
	return n
}

// newNode needs Tree.mu.
func (t *Tree) newNode(st *unix.Stat_t) *Node {
	t.lastID++
	n := &Node{id: t.lastID, backing: inodeOf(st), kind: st.Mode & unix.S_IFMT}
	t.byID[n.id], t.byBacking[n.backing] = n, n
	return n
}

// Forget undoes count lookups.
func (t *Tree) Forget(n *Node, count uint64) {
	t.mu.Lock()
	n.lookups -= min(count, n.lookups)
	var pin *int
	if n.lookups == 0 {
		pin, n.pin = n.pin, nil
	}
	t.retire(n)
	t.mu.Unlock()
	if pin != nil {
		closeFD(*pin) // this may delete a large file, so no lock is held
	}
}

func (n *Node) unpin() {
	if n.pin != nil {
		closeFD(*n.pin)
		n.pin = nil
	}
}

// retire drops a node that nothing refers to. Like the three functions after
// it, it needs Tree.mu.
func (t *Tree) retire(n *Node) {
	if n == t.root || n.lookups > 0 || n.children > 0 || n.held {
		return
	}
	delete(t.byID, n.id)
	t.dropBacking(n)
	for len(n.links) > 0 {
		t.removeLink(n, n.links[0])
	}
}

func (t *Tree) dropBacking(n *Node) {
	if t.byBacking[n.backing] == n {
		delete(t.byBacking, n.backing)
	}
}

func (t *Tree) addLink(n *Node, name link) {
	if n == t.root || slices.Contains(n.links, name) {
		return
	}
	n.links = append(n.links, name)
	name.parent.children++
}

func (t *Tree) removeLink(n *Node, name link) {
	if i := slices.Index(n.links, name); i >= 0 {
		n.links = slices.Delete(n.links, i, i+1)
		name.parent.children--
		t.retire(name.parent)
	}
}

// Number returns the inode number to show for an entry of the directory dir
// whose backing inode is ino.
func (t *Tree) Number(dir *Node, ino uint64) uint64 {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.number(inode{dir.backing.dev, ino})
}

// number needs Tree.mu. It is the backing inode's own number, so it is the
// same from one mount to the next, unless a re-key has exchanged it.
func (t *Tree) number(backing inode) uint64 {
	if number, ok := t.numbers[backing]; ok {
		return number
	}
	// Subvolumes beneath the directory count their inodes from the same start.
	return backing.ino ^ (backing.dev^t.rootDev)<<40
}

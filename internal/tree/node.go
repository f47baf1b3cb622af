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
	setID    atomic.Bool
	mappings mappings
	marks    writeMarks

	// Guarded by Tree.mu.
	backing  inode
	links    []link // the names it is known by
	lookups  uint64
	children int // links whose parent it is
	// held keeps the node while its file is open.
	held bool
	// pin is the descriptor of a node that has no known name and no open file.
	pin *int
	// scanned is the number of the last scan that need not hear of its moves.
	scanned uint64
	kept    kept

	// mu guards the open file.
	mu       sync.RWMutex
	file     *cryptfile.File
	fd       int // the file's descriptor; it changes only under Tree.mu as well
	writable bool
	opens    int
	// blank is set if the file was Blank when it was last closed.
	blank bool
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
func (t *Tree) enter(name link, st *unix.Stat_t, how arrival) *Node {
	t.mu.Lock()
	n := t.nodeOf(st)
	_, wasUnnamed := t.unnamed[n]
	if n.lookups == 0 {
		n.mappings.track() // the kernel has none of its pages
	}
	n.lookups++
	t.addLink(n, name)
	switch how {
	case created:
		n.scanned = t.scan.number
	case linked:
		t.noteMove(n)
	}
	t.mu.Unlock()
	if wasUnnamed {
		t.endLoan(n)
		t.closeIfIdle(n)
	}
	return n
}

// arrival is how an inode came to have a name.
type arrival uint8

const (
	found arrival = iota
	created
	linked
)

// nodeOf returns the node of an inode, a new one if need be. It needs Tree.mu.
func (t *Tree) nodeOf(st *unix.Stat_t) *Node {
	if n := t.byBacking[inodeOf(st)]; n != nil && n.kind == st.Mode&unix.S_IFMT {
		return n
	}
	return t.newNode(st)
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
	_, unnamed := t.unnamed[n]
	last := unnamed && n.lookups == 0
	t.retire(n)
	t.mu.Unlock()
	if last {
		t.closeIfIdle(n)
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
	n.kept.retired = true
	t.save(n)
	delete(t.byID, n.id)
	delete(t.unnamed, n)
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
	delete(t.unnamed, n)
	name.parent.children++
	t.save(n)
}

func (t *Tree) removeLink(n *Node, name link) {
	if i := slices.Index(n.links, name); i >= 0 {
		n.links = slices.Delete(n.links, i, i+1)
		name.parent.children--
		t.save(n)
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

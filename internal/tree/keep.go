package tree

import (
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/tdefs/tdefs/internal/keeper"
	"github.com/tdefs/tdefs/internal/shm"
)

// The kernel goes on using a node's id after the server that gave it out has
// died. So each change of a node is copied to a record in shared memory, and the
// keeper is lent a descriptor of each node that has no name. restore.go reads
// them back.
//
// A change of names in the store and of the records cannot be one step. The
// nodes are first marked as doubtful, with every name that they may end up with,
// and a successor asks the store which of those they have.

// memory is where a Tree is kept. It is guarded by Tree.mu.
type memory struct {
	keeper         *keeper.Link
	nodes, numbers *shm.Table
	numberRefs     map[inode]shm.Ref
	scratch        []byte
	// open holds the nodes whose files are open.
	open map[*Node]struct{}
}

// kept is the part of a Node that only a successor needs. It is guarded by Tree.mu.
type kept struct {
	// known counts the lookups that the kernel was told of, the last in answer to lastRequest.
	known, lastRequest uint64
	change             *change
	record             shm.Ref
	retired, lent      bool
	// failed is set once a sync has failed, and broken once every call must. They
	// last until the file is closed with nothing left to report.
	failed, broken bool
}

// A change is about to be made in the store, or has just been.
type change struct {
	name        link // one that the node may gain
	replacement *replacement
}

// A replacement is a re-keyed copy that takes a node's name.
type replacement struct {
	backing              inode
	oldNumber, newNumber uint64
}

func (m *memory) close() error {
	if m == nil {
		return nil
	}
	return errors.Join(m.nodes.Close(), m.numbers.Close())
}

// save needs Tree.mu.
func (t *Tree) save(n *Node) {
	m := t.memory
	if m == nil {
		return
	}
	if n.held {
		m.open[n] = struct{}{}
	} else {
		delete(m.open, n)
	}
	if n.kept.retired {
		m.nodes.Delete(&n.kept.record)
		return
	}
	m.scratch = t.appendRecord(m.scratch[:0], n)
	t.checkSaved(m.nodes.Put(&n.kept.record, m.scratch))
}

func (t *Tree) checkSaved(err error) {
	if err != nil {
		t.log.Error("a file would be lost to its users if the server were replaced", "error", err)
	}
}

// update changes a node and its record.
func (t *Tree) update(n *Node, edit func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	edit()
	t.save(n)
}

// setNumber needs Tree.mu.
func (t *Tree) setNumber(backing inode, number uint64) {
	t.numbers[backing] = number
	if m := t.memory; m != nil {
		ref := m.numberRefs[backing]
		t.checkSaved(m.numbers.Put(&ref, appendAll(m.scratch[:0], backing.dev, backing.ino, number)))
		m.numberRefs[backing] = ref
	}
}

// Acknowledge says that the reply to a request will tell the kernel of one of the
// node's lookups. Only such lookups outlast the server.
func (t *Tree) Acknowledge(n *Node, request uint64) {
	t.update(n, func() { n.kept.known, n.kept.lastRequest = n.kept.known+1, request })
}

// ForgetAcknowledged is Forget for lookups that were acknowledged.
func (t *Tree) ForgetAcknowledged(n *Node, count uint64) {
	t.update(n, func() { n.kept.known -= min(count, n.kept.known) })
	t.Forget(n, count)
}

// announce marks the node of an entry that is about to get the name to, or with
// the zero link to lose its own. It needs Tree.names for writing until conclude.
func (t *Tree) announce(e *entry, to link) *Node {
	if t.memory == nil || e.fd < 0 {
		return nil
	}
	t.mu.RLock()
	n := t.byBacking[inodeOf(&e.st)]
	t.mu.RUnlock()
	if n == nil {
		return nil
	}
	t.update(n, func() { n.kept.change = &change{name: to} })
	if to.parent == nil {
		t.lend(n, e.fd)
	}
	return n
}

// conclude follows announce, whether or not the change was made.
func (t *Tree) conclude(n *Node) {
	if n != nil {
		t.update(n, func() { n.kept.change = nil })
		t.endLoan(n)
	}
}

func loanName(n *Node) string { return strconv.FormatUint(n.id, 10) }

// lend needs Tree.names.
func (t *Tree) lend(n *Node, fd int) {
	if t.memory != nil {
		t.update(n, func() { n.kept.lent = true })
		t.memory.keeper.Lend(loanName(n), fd)
	}
}

// endLoan withdraws the keeper's descriptor if the node has a name or is done
// with. The caller's own must be closed after it: the last frees the file's
// space, and the keeper must not wait for a disk.
func (t *Tree) endLoan(n *Node) {
	t.mu.Lock()
	end := n.kept.lent && n.kept.change == nil && (len(n.links) > 0 || !n.held && n.pin == nil)
	n.kept.lent = n.kept.lent && !end
	t.mu.Unlock()
	if end {
		t.memory.keeper.Withdraw(loanName(n))
	}
}

// lendAgain serves a new keeper or a successor.
func (t *Tree) lendAgain() {
	t.names.RLock()
	defer t.names.RUnlock()
	t.mu.RLock()
	defer t.mu.RUnlock()
	for n := range t.unnamed {
		if n.held {
			t.memory.keeper.Lend(loanName(n), n.fd)
		} else if n.pin != nil {
			t.memory.keeper.Lend(loanName(n), *n.pin)
		}
	}
}

// Settle leaves the open files such that a successor can build on them without
// syncing the store. Nothing else may be changing or closing them.
func (t *Tree) Settle() {
	if t.memory == nil {
		return
	}
	t.mu.RLock()
	open := slices.Collect(maps.Keys(t.memory.open))
	t.mu.RUnlock()
	for _, n := range open {
		n.mu.RLock()
		file := n.file
		n.mu.RUnlock()
		if file != nil {
			file.Settle()
		}
	}
}

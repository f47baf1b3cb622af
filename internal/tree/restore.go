package tree

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/keeper"
	"github.com/tdefs/tdefs/internal/shm"
)

const (
	nodesName = "nodes"
	// heapPerRecord is how many times the size of its record a node takes in the heap.
	heapPerRecord = 5
)

// Prepare shortens a later Keep, while the earlier tree is still in use. Most of
// the time to rebuild it would go into page faults, so it takes them now.
func Prepare(link *keeper.Link) error {
	nodes, err := link.File(nodesName)
	if err != nil {
		return err
	}
	info, err := nodes.Stat()
	if err := errors.Join(err, nodes.Close()); err != nil {
		return err
	}
	heap := make([]byte, heapPerRecord*info.Size())
	for at := 0; at < len(heap); at += os.Getpagesize() {
		heap[at] = 1
	}
	runtime.GC()
	return nil
}

// Keep makes a new Tree outlast its process, and takes up what an earlier one
// left. repeated tells the requests that will be carried out again, whose
// lookups the kernel has not heard of.
func (t *Tree) Keep(link *keeper.Link, repeated func(request uint64) bool) error {
	nodes, err := shm.Open(link, nodesName)
	if err != nil {
		return err
	}
	numbers, err := shm.Open(link, "numbers")
	if err != nil {
		return errors.Join(err, nodes.Close())
	}
	t.memory = &memory{keeper: link, nodes: nodes, numbers: numbers, numberRefs: make(map[inode]shm.Ref, numbers.Len()), open: map[*Node]struct{}{}}
	for ref, record := range numbers.All() {
		c := cursor(record)
		backing := c.inode()
		t.numbers[backing], t.memory.numberRefs[backing] = c.uint64(), ref
	}
	lost := link.SyncFailure()
	failed := t.restore(repeated, lost != nil)
	if lost != nil {
		t.log.Error("the store could not be synced after the crash; the next sync of each file that was open will fail", "error", lost)
		link.ClearSyncFailure()
	}
	// Each stays open until its failure has been reported.
	for _, n := range failed {
		if _, err := t.Open(n, false); err == nil {
			t.Release(n)
		}
	}
	return nil
}

// restore returns the nodes that have a failure to report. It needs no Tree.mu,
// since the tree's only other user, lendAgain, waits for Tree.names.
func (t *Tree) restore(repeated func(request uint64) bool, writesLost bool) (failed []*Node) {
	t.names.Lock()
	defer t.names.Unlock()
	lent := t.memory.keeper.TakeLent(t.lendAgain)
	var changed, doubtful, unused []*Node
	for _, r := range t.readNodes() {
		n := r.node
		if n.kept.known > 0 && repeated(n.kept.lastRequest) {
			n.kept.known, n.kept.lastRequest = n.kept.known-1, 0
			changed = append(changed, n)
		}
		if r.flags&flagOpen != 0 && writesLost {
			n.kept.failed = true
			changed = append(changed, n)
		}
		n.lookups += n.kept.known
		t.readLinks(n, r.links)
		if n.kept.change != nil {
			doubtful = append(doubtful, n)
		} else if len(n.links) == 0 && n != t.root {
			t.dropBacking(n)
		}
		if n.kept.failed {
			failed = append(failed, n)
		} else if n.lookups == 0 {
			unused = append(unused, n)
		}
	}
	for _, n := range doubtful {
		t.resolveDoubt(n)
	}
	for _, n := range changed {
		t.save(n)
	}
	for name, fd := range lent {
		t.restoreLoan(name, fd)
	}
	for _, n := range unused {
		t.retire(n)
	}
	return failed
}

// A readNode lacks its names, which may refer to nodes that come after it.
type readNode struct {
	node  *Node
	flags uint32
	links cursor
}

func (t *Tree) readNodes() []readNode {
	count := t.memory.nodes.Len()
	read := make([]readNode, 0, count)
	for ref, record := range t.memory.nodes.All() {
		c, n := cursor(record), t.root
		if id := c.uint64(); id != RootID {
			n, t.lastID = &Node{id: id}, max(t.lastID, id)
		}
		flags := c.node(n)
		if n.kept.record = ref; flags&flagUnsyncedSwap != 0 {
			t.unsyncedSwap.Store(true)
		}
		read = append(read, readNode{n, flags, c})
	}
	var indexing sync.WaitGroup
	indexing.Go(func() {
		t.byBacking = make(map[inode]*Node, count+1)
		t.byBacking[t.root.backing] = t.root
		for _, r := range read {
			if r.flags&flagDoubtful == 0 && len(r.links) > 0 {
				t.byBacking[r.node.backing] = r.node
			}
		}
	})
	t.byID = make(map[uint64]*Node, count+1)
	t.byID[RootID] = t.root
	for _, r := range read {
		t.byID[r.node.id] = r.node
	}
	indexing.Wait()
	return read
}

func (t *Tree) readLinks(n *Node, c cursor) {
	for len(c) > 0 {
		id, name := c.link()
		if parent := t.byID[id]; parent != nil && !slices.Contains(n.links, link{parent, name}) {
			n.links = append(n.links, link{parent, name})
			parent.children++
		}
	}
	slices.Reverse(n.links)
}

// resolveDoubt asks the store how far a change had come. Only one is under way
// at a time, and it cannot move the directories in which it is made.
func (t *Tree) resolveDoubt(n *Node) {
	copied := n.kept.change.replacement
	n.links = slices.DeleteFunc(n.links, func(name link) bool {
		var st unix.Stat_t
		err := t.inDir(name.parent, func(fd int) error { return unix.Fstatat(fd, name.name, &st, unix.AT_SYMLINK_NOFOLLOW) })
		if err == nil && copied != nil && inodeOf(&st) == copied.backing {
			t.setBacking(n, copied)
		}
		wrong := errors.Is(err, unix.ENOENT) || err == nil && inodeOf(&st) != n.backing
		if wrong {
			name.parent.children--
		}
		return wrong
	})
	if n.kept.change = nil; len(n.links) > 0 {
		t.byBacking[n.backing] = n
	}
	t.save(n)
}

// restoreLoan gives a descriptor to its node, if that has no other way to its file.
func (t *Tree) restoreLoan(name string, fd int) {
	id, _ := strconv.ParseUint(name, 10, 64) // no node has the id 0
	n := t.byID[id]
	if n == nil || len(n.links) > 0 || n.lookups == 0 {
		t.memory.keeper.Withdraw(name)
		go closeFD(fd) // this may delete a large file
		return
	}
	n.pin, n.kept.lent, t.unnamed[n] = &fd, true, struct{}{}
	if n.kind != unix.S_IFDIR {
		t.byBacking[n.backing] = n // it may have a name that was never looked up, or be given one
	}
}

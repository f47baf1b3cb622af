package tree

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"golang.org/x/sys/unix"
)

// A walk of a directory misses a file that is moved from ahead of it to behind
// it. So while a scan runs, each node that gets a new name is noted, and the
// scan comes back to it by node, which no further rename can hide. Once is
// enough for a directory too: what moves into or out of it is noted by itself.

// scanState is guarded by Tree.mu.
type scanState struct {
	// number tells one scan from the next.
	number uint64
	// moved holds a lookup of each node that the scan has to come back to. It is
	// nil between scans.
	moved map[*Node]struct{}
}

// A Scanner is told of the files that Scan finds.
type Scanner interface {
	// Walk must visit everything beneath dir, an O_PATH descriptor.
	Walk(dir *os.File, path string) error
	// Visit is called for a regular file that a walk may have missed, because it
	// was moved or has no name.
	Visit(n *Node) error
}

// Scan shows s every regular file that exists from the scan's start to its end,
// some of them twice, and holds up no request. It must run within a job. It
// refuses if a crash could bring back a file that no walk meets.
func (t *Tree) Scan(s Scanner) error {
	if t.unsyncedSwap.Load() {
		return fmt.Errorf("a directory could not be synced during a re-key; check the disk and mount the volume again: %w", unix.EIO)
	}
	t.mu.Lock()
	t.scan = scanState{number: t.scan.number + 1, moved: map[*Node]struct{}{}}
	t.mu.Unlock()
	err := t.show(s, t.root)
	for walked := true; walked; {
		nodes := t.takeMoved()
		// Only a walk can miss a file, so a round with none is the last.
		walked = false
		for _, n := range nodes {
			if err == nil {
				walked = walked || n.kind == unix.S_IFDIR
				err = t.show(s, n)
			}
			t.Forget(n, 1)
		}
	}
	t.mu.Lock()
	late := t.scan.moved
	t.scan.moved = nil
	t.mu.Unlock()
	for n := range late {
		t.Forget(n, 1)
	}
	return err
}

func (t *Tree) show(s Scanner, n *Node) error {
	if n.kind == unix.S_IFREG {
		return s.Visit(n)
	}
	path := t.Path(n)
	t.names.RLock()
	fd, err := t.locate(n, new(unix.Stat_t))
	t.names.RUnlock()
	if err != nil {
		return fmt.Errorf("open %s: %w", path, err)
	}
	dir := os.NewFile(uintptr(fd), t.data.Name()+"/"+path)
	return errors.Join(s.Walk(dir, path), dir.Close())
}

// takeMoved returns the nodes that were noted, and those with no name. The
// caller takes over a lookup of each.
func (t *Tree) takeMoved() []*Node {
	// No rename or link may be between its system call and its note.
	t.names.Lock()
	defer t.names.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	for n := range t.unnamed {
		if n.kind == unix.S_IFREG && n.lookups > 0 && n.scanned != t.scan.number {
			t.noteMove(n)
		}
	}
	nodes := slices.Collect(maps.Keys(t.scan.moved))
	clear(t.scan.moved)
	return nodes
}

// noteMove tells a running scan that n has a new name. It needs Tree.mu.
func (t *Tree) noteMove(n *Node) {
	if t.scan.moved == nil || n.scanned == t.scan.number || n.kind != unix.S_IFREG && n.kind != unix.S_IFDIR {
		return
	}
	n.scanned = t.scan.number
	n.lookups++
	t.scan.moved[n] = struct{}{}
}

// dropNote keeps a scan from holding a deleted file's space. If the file lives
// on, the scan finds it among those with no name. It needs Tree.mu.
func (t *Tree) dropNote(n *Node) {
	if _, noted := t.scan.moved[n]; noted {
		delete(t.scan.moved, n)
		n.scanned = 0
		n.lookups--
	}
}

// HeaderAt returns the header of the regular file name in the directory dirFD,
// and whether it has one. Unlike a plain read, it waits for a header that is
// being written, and opens a file whose mode shuts out a daemon that is not root.
func (t *Tree) HeaderAt(dirFD int, name string) (cryptfile.Header, bool, error) {
	e, err := openEntry(dirFD, link{name: name})
	defer e.close()
	if err != nil || e.st.Mode&unix.S_IFMT != unix.S_IFREG {
		return cryptfile.Header{}, false, err
	}
	t.mu.RLock()
	n := t.byBacking[inodeOf(&e.st)]
	t.mu.RUnlock()
	if file := t.holdIfOpen(n); file != nil {
		defer t.Release(n)
		header, has := file.Header()
		return header, has, nil
	}
	fd, err := reopen(e.fd, &e.st, false)
	if err != nil {
		return cryptfile.Header{}, false, err
	}
	stored := cryptfile.OS(os.NewFile(uintptr(fd), name))
	report, err := cryptfile.Inspect(stored, &t.keys)
	return report.Header, report.HasHeader, errors.Join(err, report.Err, stored.Close())
}

// holdIfOpen is Hold, unless n is nil or its file is closed.
func (t *Tree) holdIfOpen(n *Node) *cryptfile.File {
	if n == nil {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.file != nil {
		n.opens++
	}
	return n.file
}

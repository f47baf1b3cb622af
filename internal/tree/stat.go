package tree

import (
	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
)

// Stat fills st with the node's attributes as its users see them.
func (t *Tree) Stat(n *Node, st *unix.Stat_t) error {
	// An open file needs no path, so it does not wait for a rename.
	if open, err := t.statOpen(n, st); open {
		return err
	}
	t.names.RLock()
	defer t.names.RUnlock()
	fd, err := t.locate(n, st)
	if err != nil {
		return err
	}
	cryptfile.ContentTime(st, fd, "")
	closeFD(fd)
	t.present(n, st)
	return nil
}

func (t *Tree) statOpen(n *Node, st *unix.Stat_t) (open bool, err error) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	if n.file == nil {
		return false, nil
	}
	if err := unix.Fstat(n.fd, st); err != nil {
		return true, err
	}
	cryptfile.ContentTime(st, n.fd, "")
	t.convert(n, st)
	return true, nil
}

// present turns a backing inode's attributes into the node's.
func (t *Tree) present(n *Node, st *unix.Stat_t) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	t.convert(n, st)
}

// convert is present for a holder of Node.mu.
func (t *Tree) convert(n *Node, st *unix.Stat_t) {
	t.mu.RLock()
	st.Ino = t.number(inodeOf(st))
	t.mu.RUnlock()
	if n.kind != unix.S_IFREG {
		return
	}
	if st.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 && !n.setID.Load() {
		t.update(n, func() { n.setID.Store(true) })
	}
	st.Blocks = max(0, st.Blocks-cryptfile.HeaderSize/512)
	if from, to := n.mappings.span(); from < to && st.Size > cryptfile.Overhead {
		st.Blocks = max(st.Blocks, 1) // tar takes a file with no blocks for one hole
	}
	st.Size = cryptfile.PlainSize(st.Size)
	if n.file != nil {
		// The backing file passes through other sizes while it grows.
		st.Size = n.file.Size()
	}
}

package tree

import (
	"errors"
	"os"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"golang.org/x/sys/unix"
)

// Open returns the node's one encrypted file, which all its handles share. Each Open needs a Release.
func (t *Tree) Open(n *Node, write bool) (*cryptfile.File, error) {
	if n.kind != unix.S_IFREG {
		return nil, unix.EINVAL
	}
	t.names.RLock()
	defer t.names.RUnlock()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.file == nil || write && !n.writable {
		if err := t.load(n, write); err != nil {
			return nil, err
		}
	}
	n.opens++
	return n.file, nil
}

func (t *Tree) load(n *Node, write bool) error {
	var st unix.Stat_t
	located, err := t.locate(n, &st)
	if err != nil {
		return err
	}
	defer closeFD(located)
	fd, err := reopen(located, &st, write)
	if err != nil {
		return err
	}
	if n.file != nil {
		// The readers' descriptor becomes a writable one under their feet.
		defer closeFD(fd)
		err = unix.Dup3(fd, n.fd, unix.O_CLOEXEC)
		n.writable = err == nil
		return err
	}
	t.mu.RLock()
	failed, broken := n.kept.failed, n.kept.broken
	t.mu.RUnlock()
	if failed {
		// The cache may show what the disk never got.
		_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED) // the failure is reported either way
	}
	backing := t.backing(os.NewFile(uintptr(fd), ""))
	file, err := cryptfile.Open(backing, &t.keys)
	if err != nil {
		return errors.Join(err, backing.Close())
	}
	if err := file.BadCopy(); err != nil {
		t.log.Warn("one copy of the header is bad; `tdefs check --repair` restores it", "path", t.Path(n), "error", err)
	}
	if failed {
		file.InheritFailure(broken)
	}
	file.OnFailure(func() { t.update(n, func() { n.kept.failed = true }) })
	if n.blank {
		file.WasSpare()
	}
	n.file, n.writable = file, write
	t.mu.Lock()
	defer t.mu.Unlock()
	n.fd, n.held = fd, true
	t.save(n)
	n.unpin() // the file's descriptor does as well
	return nil
}

// reopen opens the regular file at an O_PATH descriptor. A writer reads too,
// for the header and the edge cells.
func reopen(located int, st *unix.Stat_t, write bool) (int, error) {
	flags, needed := unix.O_RDONLY, uint32(unix.S_IRUSR)
	if write {
		flags, needed = unix.O_RDWR, unix.S_IRUSR|unix.S_IWUSR
	}
	path := ProcPath(located)
	// Reading a header is no access, and most real reads never get here, so
	// access times are not kept at all. Only the owner may ask for that.
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC|unix.O_NOATIME, 0)
	if errors.Is(err, unix.EPERM) {
		fd, err = unix.Open(path, flags|unix.O_CLOEXEC, 0)
	}
	mode := st.Mode &^ unix.S_IFMT
	if !errors.Is(err, unix.EACCES) || mode&needed == needed || unix.Chmod(path, mode|needed) != nil {
		return fd, err
	}
	// The caller's access has been checked, but a daemon that is not root needs
	// more than that: the file may be write-only, or created read-only.
	fd, err = unix.Open(path, flags|unix.O_CLOEXEC, 0)
	if restore := unix.Chmod(path, mode); restore != nil && err == nil {
		closeFD(fd)
		return -1, restore
	}
	return fd, err
}

// Truncate sets the size of the node's file. A shrink whose sync failed counts
// as done, or the kernel would keep the old size and pages. As on a plain file,
// the application hears of the failure from its own sync.
func (t *Tree) Truncate(n *Node, size int64) error {
	file, err := t.Open(n, true)
	if err != nil {
		return err
	}
	defer t.Release(n)
	before := file.Size()
	err = file.Truncate(size)
	if err != nil && size < before && file.Size() == size {
		t.log.Error("sync after a truncation failed", "path", t.Path(n), "error", err)
		return nil
	}
	return err
}

// Hold is another Open of a node that the caller has open already.
func (t *Tree) Hold(n *Node) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.opens++
}

// Release undoes an Open or a Hold.
func (t *Tree) Release(n *Node) {
	n.mu.Lock()
	n.opens--
	n.mu.Unlock()
	t.closeIfIdle(n)
}

// closeIfIdle closes the descriptor of a node that no one has open, with two
// exceptions: it is the only way to a node that has no name but is still known,
// or its file remembers a failure that a later user must hear of.
func (t *Tree) closeIfIdle(n *Node) {
	n.mu.Lock()
	if n.opens > 0 {
		n.mu.Unlock()
		return
	}
	// With no user, the file's own locks are free, whatever their order.
	if n.file != nil {
		n.blank = n.file.Blank()
	}
	unsettled := n.file != nil && n.file.Unsettled() && !unlinked(n.fd)
	t.mu.Lock()
	unnamed := len(n.links) == 0 && n != t.root
	var file *cryptfile.File
	var pin *int
	switch {
	case unnamed && n.lookups > 0:
		t.freeing.expect(n, forgetTimeout)
	case !unsettled:
		file, pin, n.file, n.pin, n.held = n.file, n.pin, nil, nil, false
		if file != nil {
			n.kept.failed = false
			t.save(n)
		}
		t.retire(n)
	}
	t.mu.Unlock()
	n.mu.Unlock()
	if file == nil && pin == nil {
		return
	}
	// This may delete a large file, so no lock is held.
	if unnamed {
		t.freeing.expect(n, closeTimeout)
		t.endLoan(n)
	}
	defer t.freeing.finish(n)
	if pin != nil {
		closeFD(*pin)
	} else if err := file.Close(); err != nil {
		t.log.Error("cannot close a file", "path", t.Path(n), "error", err)
	}
}

// unlinked reports whether fd's file has no name, so that keeping it would only
// keep its space.
func unlinked(fd int) bool {
	var st unix.Stat_t
	return unix.Fstat(fd, &st) == nil && st.Nlink == 0
}

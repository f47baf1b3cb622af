package tree

import (
	"crypto/rand"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
)

// ErrLinked means that a file has several names, which no one rename can move.
var ErrLinked = errors.New("the file has several hard links")

// A staged file is the copy of a node, outside the data directory.
type staged struct {
	dirFD int
	name  string
	fd    int
	oldFD int
	// like is the state of the old inode whose attributes the copy has.
	like unix.Stat_t
}

// Rewrite replaces the node's backing file with a copy under the current
// generation, made in the directory staging. Handles, locks and the inode number
// carry on. step is as for cryptfile.Rewrite.Copy. If the file was removed
// meanwhile, the error is ESTALE.
func (t *Tree) Rewrite(n *Node, staging *os.File, step func(int64) error) error {
	dirFD := -1
	defer func() {
		if dirFD >= 0 {
			closeFD(dirFD)
		}
	}()
	err := t.rewrite(n, staging, step,
		func(s *staged) error { return t.replace(n, s, &dirFD) },
		func() error { return t.settle(n, dirFD) })
	if err == nil && t.OnChange != nil {
		t.OnChange(n)
	}
	return err
}

// settle makes a swap durable.
func (t *Tree) settle(n *Node, dirFD int) error {
	err := t.syncDir(dirFD)
	if err != nil {
		t.update(t.root, func() { t.unsyncedSwap.Store(true) })
		t.update(n, func() { n.kept.failed, n.kept.broken = true, true })
		t.log.Error("cannot sync the directory of a re-keyed file", "path", t.Path(n), "error", err)
	}
	return err
}

// RewriteLinked is Rewrite for a file with several names, in a tree that has no
// other user. publish must move the synced copy, which it is told by its name
// in staging, under all of them. The node is of no use afterwards.
func (t *Tree) RewriteLinked(n *Node, staging *os.File, step func(int64) error, publish func(name string) error) error {
	return t.rewrite(n, staging, step, func(s *staged) error { return publish(s.name) }, func() error { return nil })
}

func (t *Tree) rewrite(n *Node, staging *os.File, step func(int64) error, rename func(*staged) error, settle func() error) (err error) {
	file, err := t.Open(n, false)
	if err != nil {
		return err
	}
	defer t.Release(n)
	s := &staged{dirFD: int(staging.Fd()), name: rand.Text()}
	if s.fd, err = unix.Openat(s.dirFD, s.name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = unix.Unlinkat(s.dirFD, s.name, 0) // or the next lock of the store removes it
		}
	}()
	backing := t.backing(os.NewFile(uintptr(s.fd), s.name))
	rewrite, err := file.Rewrite(backing)
	if err != nil {
		return errors.Join(err, backing.Close())
	}
	// Closing frees the old file's blocks, which is slow; no lock is held by then.
	defer func() { err = errors.Join(err, rewrite.Close()) }()

	// Only this function replaces the descriptor, so it stays valid.
	n.mu.RLock()
	s.oldFD = n.fd
	n.mu.RUnlock()
	if err := cryptfile.Reserved(s.oldFD, rewrite.Reserve); err != nil {
		return err
	}
	if err := rewrite.Copy(step); err != nil {
		return err
	}
	return rewrite.Swap(func() error {
		if err := unix.Fstat(s.oldFD, &s.like); err != nil {
			return err
		}
		if err := s.finish(); err != nil {
			return err
		}
		return rename(s)
	}, settle)
}

// finish gives the copy the attributes in s.like, and syncs it.
func (s *staged) finish() error {
	// First, since this needs the write permission that the mode may take away.
	modified := cryptfile.RekeyedTime(s.fd, s.oldFD, &s.like)
	if err := unix.Fchown(s.fd, int(s.like.Uid), int(s.like.Gid)); err != nil {
		return err
	}
	if err := unix.Fchmod(s.fd, s.like.Mode&^unix.S_IFMT); err != nil {
		return err
	}
	if err := unix.UtimesNano(ProcPath(s.fd), []unix.Timespec{s.like.Atim, modified}); err != nil {
		return err
	}
	return unix.Fsync(s.fd)
}

// replace renames the copy over the node's one name and moves the node onto it.
// It leaves a descriptor of the name's directory in dirFD.
func (t *Tree) replace(n *Node, s *staged, dirFD *int) error {
	t.AwaitThaw()
	t.names.Lock()
	defer t.names.Unlock()
	var old unix.Stat_t
	located, err := t.locate(n, &old)
	if err != nil {
		return err
	}
	closeFD(located)
	t.mu.RLock()
	parts, named := t.partsOf(n)
	var parent *Node
	if named {
		parent = n.links[len(n.links)-1].parent
	}
	t.mu.RUnlock()
	switch {
	case old.Nlink > 1:
		return ErrLinked
	case old.Nlink == 0 || !named:
		return unix.ESTALE
	case old.Uid != s.like.Uid || old.Gid != s.like.Gid || old.Mode != s.like.Mode || old.Mtim != s.like.Mtim:
		s.like = old
		if err := s.finish(); err != nil {
			return err
		}
	}
	var fresh unix.Stat_t
	if err := unix.Fstat(s.fd, &fresh); err != nil {
		return err
	}
	last := len(parts) - 1
	if *dirFD, err = t.beneath(parts[:last], unix.O_RDONLY|unix.O_DIRECTORY); err != nil {
		return err
	}
	if t.AroundSwap != nil {
		defer t.AroundSwap(parent)()
	}
	// A stat of the open file must not see the old inode without its name.
	n.mu.Lock()
	defer n.mu.Unlock()
	copied := &replacement{backing: inodeOf(&fresh)}
	t.update(n, func() {
		copied.oldNumber, copied.newNumber = t.number(n.backing), t.number(copied.backing)
		n.kept.change = &change{replacement: copied}
	})
	defer t.conclude(n)
	if err := unix.Renameat(s.dirFD, s.name, *dirFD, parts[last]); err != nil && !holds(*dirFD, parts[last], &fresh) {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	n.fd, n.writable = s.fd, true
	t.setBacking(n, copied)
	n.kept.change = nil
	return nil
}

// setBacking moves the node onto its copy. It needs Tree.mu.
func (t *Tree) setBacking(n *Node, copied *replacement) {
	t.dropBacking(n)
	// Exchanged, the numbers stay distinct when the old inode is used again.
	t.setNumber(n.backing, copied.newNumber)
	t.setNumber(copied.backing, copied.oldNumber)
	n.backing, t.byBacking[copied.backing] = copied.backing, n
}

// holds reports whether a name leads to the inode st, as it may even after a
// rename that reported an I/O error.
func holds(dirFD int, name string, st *unix.Stat_t) bool {
	var found unix.Stat_t
	return unix.Fstatat(dirFD, name, &found, unix.AT_SYMLINK_NOFOLLOW) == nil && inodeOf(&found) == inodeOf(st)
}

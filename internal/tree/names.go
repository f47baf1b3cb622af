package tree

import (
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
)

// checkName refuses what is not one entry's name. The kernel sends nothing
// else, but nothing here should depend on that.
func checkName(name string) error {
	if name == "" || name == "." || name == ".." || strings.Contains(name, "/") {
		return unix.EINVAL
	}
	return nil
}

// Lookup finds a name in a directory, fills st and counts a lookup.
func (t *Tree) Lookup(dir *Node, name string, st *unix.Stat_t) (*Node, error) {
	return t.make(dir, name, st, found, func(int) error { return nil })
}

// Make is Lookup of a name that create first makes, given the directory's descriptor.
func (t *Tree) Make(dir *Node, name string, st *unix.Stat_t, create func(dirFD int) error) (*Node, error) {
	return t.make(dir, name, st, created, create)
}

func (t *Tree) make(dir *Node, name string, st *unix.Stat_t, how arrival, create func(dirFD int) error) (*Node, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	if how != found {
		t.AwaitThaw()
	}
	t.names.RLock()
	defer t.names.RUnlock()
	err := t.inDir(dir, func(fd int) error {
		if err := create(fd); err != nil {
			return err
		}
		if err := unix.Fstatat(fd, name, st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return err
		}
		cryptfile.ContentTime(st, fd, name)
		return nil
	})
	if err != nil {
		return nil, err
	}
	n := t.enter(link{dir, name}, st, how)
	t.present(n, st)
	return n, nil
}

// Link gives n another name, fills st and counts a lookup.
func (t *Tree) Link(n, dir *Node, name string, st *unix.Stat_t) (*Node, error) {
	return t.make(dir, name, st, linked, func(dirFD int) error {
		fd, err := t.locate(n, st)
		if err != nil {
			return err
		}
		defer closeFD(fd)
		return unix.Linkat(unix.AT_FDCWD, ProcPath(fd), dirFD, name, unix.AT_SYMLINK_FOLLOW)
	})
}

// An entry is what a name led to just before it was changed.
type entry struct {
	name link
	fd   int // O_PATH, or -1
	st   unix.Stat_t
}

func openEntry(dirFD int, name link) (*entry, error) {
	e := &entry{name: name, fd: -1}
	fd, err := unix.Openat(dirFD, name.name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return e, err
	}
	e.fd = fd
	return e, unix.Fstat(fd, &e.st)
}

// close may free a large file's blocks, so it must run with no lock held.
func (e *entry) close() {
	if e != nil && e.fd >= 0 {
		closeFD(e.fd)
	}
}

// Remove is unlinkat: it removes a file, or with AT_REMOVEDIR a directory.
func (t *Tree) Remove(dir *Node, name string, flags int) error {
	if err := checkName(name); err != nil {
		return err
	}
	t.AwaitThaw()
	var removed *entry
	defer func() { removed.close() }()
	t.names.Lock()
	defer t.names.Unlock()
	return t.inDir(dir, func(fd int) (err error) {
		if removed, err = openEntry(fd, link{dir, name}); err != nil {
			return err
		}
		defer t.conclude(t.announce(removed, link{}))
		if err := unix.Unlinkat(fd, name, flags); err != nil {
			return err
		}
		t.unname(removed)
		return nil
	})
}

// unname records that an entry's name is gone. A node left without one keeps a
// descriptor until the kernel forgets it: a process may hold it with O_PATH, of
// which no request tells, or be about to open it.
func (t *Tree) unname(e *entry) {
	if e.st.Mode&unix.S_IFMT == unix.S_IFDIR {
		t.lastDir.drop() // it may be this one, whose space is wanted back
	}
	t.mu.Lock()
	n := t.byBacking[inodeOf(&e.st)]
	if n == nil {
		t.mu.Unlock()
		return
	}
	t.removeLink(n, e.name)
	if e.st.Nlink <= 1 || n.kind == unix.S_IFDIR {
		t.dropBacking(n) // the backing file system may use the number again
		t.dropNote(n)
		// Any other name was taken away from outside.
		for len(n.links) > 0 {
			t.removeLink(n, n.links[0])
		}
	}
	if len(n.links) == 0 {
		t.unnamed[n] = struct{}{}
		if !n.held && n.pin == nil && n.lookups > 0 {
			fd := e.fd
			n.pin, e.fd = &fd, -1
		}
	}
	deleted := len(n.links) == 0
	t.mu.Unlock()
	if deleted {
		t.stopLingering(n)
	}
	t.closeIfIdle(n)
}

// Rename is renameat2.
func (t *Tree) Rename(fromDir *Node, from string, toDir *Node, to string, flags uint) error {
	if err := errors.Join(checkName(from), checkName(to)); err != nil || flags&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE) != 0 {
		return unix.EINVAL
	}
	t.AwaitThaw()
	var source, target *entry
	defer func() { source.close(); target.close() }()
	t.names.Lock()
	defer t.names.Unlock()
	return t.inDir(fromDir, func(fromFD int) error {
		return t.inDir(toDir, func(toFD int) (err error) {
			if source, err = openEntry(fromFD, link{fromDir, from}); err != nil {
				return err
			}
			if target, err = openEntry(toFD, link{toDir, to}); err != nil && !errors.Is(err, unix.ENOENT) {
				return err
			}
			var targetsName link
			if flags&unix.RENAME_EXCHANGE != 0 {
				targetsName = source.name
			}
			defer t.conclude(t.announce(target, targetsName))
			defer t.conclude(t.announce(source, target.name))
			if err := unix.Renameat2(fromFD, from, toFD, to, flags); err != nil {
				return err
			}
			switch {
			case target.fd < 0:
				t.move(source, target.name)
			case inodeOf(&source.st) == inodeOf(&target.st): // two names of one file both stay
			case flags&unix.RENAME_EXCHANGE != 0:
				t.move(source, target.name)
				t.move(target, source.name)
			default:
				t.move(source, target.name)
				t.unname(target)
			}
			return nil
		})
	})
}

func (t *Tree) move(e *entry, to link) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.nodeOf(&e.st)
	t.addLink(n, to)
	t.removeLink(n, e.name)
	t.noteMove(n)
	t.retire(n)
}

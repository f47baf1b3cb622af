package transfer

import (
	"errors"
	"io/fs"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// A tree is one side of a transfer.
type tree struct {
	root   *dir
	hidden []string // names in the root that are no part of the data
	format format   // how its files hold their content
}

// An entry is a name in a tree.
type entry struct {
	parent *dir
	name   string
	path   string // from the tree's root
	stat   *unix.Stat_t
}

func (e entry) isDir() bool     { return typeOf(e.stat) == unix.S_IFDIR }
func (e entry) isRegular() bool { return typeOf(e.stat) == unix.S_IFREG }
func (e entry) isSymlink() bool { return typeOf(e.stat) == unix.S_IFLNK }

// String gives the whole path, for messages.
func (e entry) String() string { return e.parent.pathOf(e.name) }

// size is the length of the content that the file holds.
func (t *tree) size(st *unix.Stat_t) int64 {
	if typeOf(st) != unix.S_IFREG {
		return 0
	}
	return t.format.size(st.Size)
}

// walk calls before for every entry beneath the root, and after for every
// directory once its entries have been visited. Either may be nil. If before
// returns fs.SkipDir, the entry is not entered.
func (t *tree) walk(before, after func(entry) error) error {
	return t.walkDir(t.root, ".", before, after)
}

func (t *tree) walkDir(d *dir, dirPath string, before, after func(entry) error) error {
	return d.each(func(name string) error {
		if d == t.root && slices.Contains(t.hidden, name) {
			return nil
		}
		st, err := d.stat(name)
		if err != nil {
			return err
		}
		e := entry{parent: d, name: name, path: path.Join(dirPath, name), stat: st}
		if before != nil {
			if err := before(e); errors.Is(err, fs.SkipDir) {
				return nil
			} else if err != nil {
				return err
			}
		}
		if !e.isDir() {
			return nil
		}
		child, err := d.openDir(name)
		if err != nil {
			return err
		}
		defer child.close()
		if err := t.walkDir(child, e.path, before, after); err != nil || after == nil {
			return err
		}
		return after(e)
	})
}

// anyName returns one name in the root, or "" if the tree is empty.
func (t *tree) anyName() (string, error) {
	var found string
	err := t.root.each(func(name string) error {
		if slices.Contains(t.hidden, name) {
			return nil
		}
		found = name
		return fs.SkipAll
	})
	if found != "" {
		return found, nil
	}
	return "", err
}

// A cursor follows, in one tree, a walk of another. It keeps the last directory open.
type cursor struct {
	root *dir
	path string
	dir  *dir
}

// parentOf returns the directory that holds the given path. It is valid until the next call.
func (c *cursor) parentOf(entryPath string) (*dir, error) {
	if parent := path.Dir(entryPath); c.dir == nil || c.path != parent {
		d, err := c.root.descend(parent)
		if err != nil {
			return nil, err
		}
		c.close()
		c.path, c.dir = parent, d
	}
	return c.dir, nil
}

// find returns the entry at a path. The error is fs.ErrNotExist if there is none.
func (c *cursor) find(entryPath string) (entry, error) {
	parent, err := c.parentOf(entryPath)
	if err != nil {
		return entry{}, err
	}
	name := path.Base(entryPath)
	st, err := parent.stat(name)
	return entry{parent: parent, name: name, path: entryPath, stat: st}, err
}

func (c *cursor) close() {
	c.dir.close()
	c.dir = nil
}

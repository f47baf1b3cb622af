package store

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// walkBatch is how many names of each open directory are held at once.
const walkBatch = 256

// Entry is a file, directory or link met by Walk.
type Entry struct {
	Dir  *os.File // the directory that holds it; open only during the visit
	Name string
	Path string      // from the root of the walk, such as "base/1/1259"
	Stat unix.Stat_t // of the entry itself, never of a link's target
}

// IsDir reports whether e is a directory.
func (e *Entry) IsDir() bool { return e.Stat.Mode&unix.S_IFMT == unix.S_IFDIR }

// IsRegular reports whether e is a regular file.
func (e *Entry) IsRegular() bool { return e.Stat.Mode&unix.S_IFMT == unix.S_IFREG }

// Open opens e during its visit. It follows no link, does not wait for a FIFO
// that has taken e's place, and leaves the access time alone where it may.
func (e *Entry) Open(flag int) (*os.File, error) {
	f, err := OpenAt(e.Dir, e.Name, flag|unix.O_NONBLOCK|unix.O_NOATIME, 0)
	if errors.Is(err, unix.EPERM) {
		return OpenAt(e.Dir, e.Name, flag|unix.O_NONBLOCK, 0)
	}
	return f, err
}

// Visitor is called by Walk for each entry, with a nil error. If an entry
// cannot be examined, or a directory cannot be listed after its visit, it is
// called with that error, and the walk goes on if it returns nil. Returning
// fs.SkipDir leaves out a directory's contents; any other error ends the walk.
type Visitor func(e *Entry, err error) error

// Walk visits everything in the store's data directory; see the function Walk.
func (s *Store) Walk(visit Visitor) error { return Walk(s.data, visit) }

// Walk visits everything beneath root, each directory before its contents and
// otherwise in no order. It follows no link, and its memory grows only with
// the tree's depth. Entries that vanish meanwhile are left out.
func Walk(root *os.File, visit Visitor) error {
	// Opened again, so that concurrent walks do not share a position.
	return walkDir(&Entry{Dir: root, Name: "."}, visit, func(err error) error { return err })
}

func walkDir(parent *Entry, visit Visitor, unreadable func(error) error) error {
	dir, err := parent.Open(unix.O_RDONLY | unix.O_DIRECTORY)
	if err != nil {
		return unreadable(err)
	}
	defer dir.Close() //nolint:errcheck // only read
	for {
		names, err := dir.Readdirnames(walkBatch)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return unreadable(err)
		}
		for _, name := range names {
			e := &Entry{Dir: dir, Name: name, Path: path.Join(parent.Path, name)}
			if err := walkEntry(e, visit); err != nil && !errors.Is(err, fs.SkipDir) {
				return err
			}
		}
	}
}

func walkEntry(e *Entry, visit Visitor) error {
	unreadable := func(err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return visit(e, err)
	}
	if err := unix.Fstatat(int(e.Dir.Fd()), e.Name, &e.Stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return unreadable(&fs.PathError{Op: "stat", Path: path.Join(e.Dir.Name(), e.Name), Err: err})
	}
	if err := visit(e, nil); err != nil || !e.IsDir() {
		return err
	}
	return walkDir(e, visit, unreadable)
}

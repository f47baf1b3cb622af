package transfer

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
)

// leftoverPrefix begins the name of a directory, beside data/, for copies whose source has gone.
const leftoverPrefix = "import.leftover-"

// revisit walks what an earlier run published, and calls visit with each
// entry and its source, which is nil if there is none any more.
func (t *transfer) revisit(visit func(copied entry, source *unix.Stat_t) error) error {
	sources := cursor{root: t.from.root}
	defer sources.close()
	return t.to.walk(func(copied entry) error {
		source, err := sources.find(copied.path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
			return visit(copied, nil)
		} else if err != nil {
			return err
		}
		return visit(copied, source.stat)
	}, nil)
}

// rejoin records a published copy as the one for its source's hard-link
// group. It reports false if the group already has another.
func (t *transfer) rejoin(copied entry, source *unix.Stat_t) (bool, error) {
	if source.Nlink < 2 {
		return true, nil
	}
	group := t.groupOf(source)
	recorded, err := t.work.links.lookUp(group)
	if err != nil {
		return false, err
	}
	if recorded != nil {
		return identityOf(recorded) == identityOf(copied.stat), nil
	}
	return true, copied.parent.link(copied.name, t.work.links, group)
}

// current reports whether a published file still stands for its source, and
// if so records its group. The pipeline compares the content later.
func (t *transfer) current(copied entry, source *unix.Stat_t) (bool, error) {
	if !t.resembles(source, copied.stat) || source.Nlink == 1 && copied.stat.Nlink > 1 {
		return false, nil
	}
	return t.rejoin(copied, source)
}

// resumeMove removes and replaces nothing: a copy may be the only one there
// is. It only makes up for links that a power cut lost.
func (t *transfer) resumeMove() error {
	return t.revisit(func(copied entry, source *unix.Stat_t) error {
		if source == nil || copied.isDir() || !t.resembles(source, copied.stat) {
			return nil
		}
		_, err := t.rejoin(copied, source)
		return err
	})
}

// resumeExport refuses a destination that holds anything but copies of the
// store's present files, because the rest may be someone else's data.
func (t *transfer) resumeExport() error {
	if err := t.work.forgetLinks(); err != nil {
		return err
	}
	return t.revisit(func(copied entry, source *unix.Stat_t) error {
		ok := source != nil && typeOf(source) == typeOf(copied.stat)
		if ok && !copied.isDir() {
			var err error
			if ok, err = t.current(copied, source); err != nil {
				return err
			}
		}
		if !ok {
			return failure.New(failure.Failed, "%s does not match the store: one of them has changed since the export began", copied).
				WithHint("move it away and run the same command again, or export to a new directory")
		}
		return nil
	})
}

// resumeImport brings the copies into line with a source that may have
// changed: after a power cut, the database usually starts again at boot.
// An outdated copy is removed. One whose source is gone is set aside, since a
// user short of space may have deleted a file that seemed to be safely copied.
func (t *transfer) resumeImport() error {
	if err := t.work.forgetLinks(); err != nil {
		return err
	}
	leftovers, count := leftoverPrefix+strings.ToLower(rand.Text()[:8]), 0
	err := t.revisit(func(copied entry, source *unix.Stat_t) error {
		switch {
		case source == nil || typeOf(source) != typeOf(copied.stat):
			count++
			if err := t.setAside(copied, leftovers); err != nil {
				return err
			}
			return fs.SkipDir
		case copied.isDir():
			// The earlier run may have got as far as giving it away.
			d, err := copied.parent.openDir(copied.name)
			if err != nil {
				return err
			}
			defer d.close()
			return seal(d)
		}
		if ok, err := t.current(copied, source); ok || err != nil {
			return err
		}
		if err := copied.parent.unlink(copied.name); err != nil {
			return err
		}
		return t.disk.written(copied.parent.fd, copied.parent.path)
	})
	if count > 0 {
		t.warn("the source has lost %d of the entries that were already copied; their copies are now in %s, which you may delete",
			count, t.work.home.pathOf(leftovers))
	}
	return err
}

// setAside moves an entry to the same path beneath a directory beside the journal.
func (t *transfer) setAside(e entry, top string) error {
	parent, err := t.work.home.ensureDir(top)
	if err != nil {
		return err
	}
	for _, name := range splitPath(path.Dir(e.path)) {
		next, err := parent.ensureDir(name)
		parent.close()
		if err != nil {
			return err
		}
		parent = next
	}
	defer parent.close()
	if err := e.parent.rename(e.name, parent, e.name); err != nil {
		return err
	}
	return t.disk.written(e.parent.fd, e.parent.path)
}

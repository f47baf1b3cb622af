package transfer

import (
	"errors"
	"io/fs"
)

// makeDirs creates the source's directories in the destination. They stay
// private until finishDirs, so that no other user can reach into the work.
func (t *transfer) makeDirs() error {
	destination := cursor{root: t.to.root}
	defer destination.close()
	return t.from.walk(func(e entry) error {
		if !e.isDir() {
			return nil
		}
		parent, err := destination.parentOf(e.path)
		if err != nil {
			return err
		}
		made, err := parent.ensureDir(e.name)
		if err != nil {
			return err
		}
		made.close()
		t.step("directory made")
		return t.disk.written(parent.fd, parent.path)
	}, nil)
}

// finishDirs gives each directory but the root its owner, mode and times.
// Children come first, so each is finished while its parent is still private.
func (t *transfer) finishDirs() error {
	return t.from.walk(nil, func(e entry) error { return t.finishDir(e.path, attrsOf(e.stat)) })
}

func (t *transfer) finishDir(path string, a attrs) error {
	d, err := t.to.root.descend(path)
	if err != nil {
		return err
	}
	defer d.close()
	if err := a.apply(d, "."); err != nil {
		return err
	}
	t.step("directory finished")
	return t.disk.written(d.fd, d.path)
}

// restoreDirs gives the directories, with the root, what the journal of a move
// saved of them. It returns the root's attributes.
func (t *transfer) restoreDirs() (root attrs, err error) {
	_, err = t.work.readJournal(func(path string, a attrs) error {
		root = a
		if err := t.finishDir(path, a); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil // the user removed it before it was copied
	})
	return root, err
}

package transfer

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
)

const (
	stagingSuffix = ".staging"
	linksName     = "links"
)

// A workspace holds a transfer's own files, on the destination's file system:
//
//	NAME                 the journal; it exists as long as the work is unfinished
//	NAME.staging/        copies that are not yet verified
//	NAME.staging/links/  one more name for each verified copy of a hard-linked file
//
// The links are named by the source's inode number. They let a later name
// join its group even after a resume, when the earlier names have left the
// source, and they cost no memory.
type workspace struct {
	home           *dir // not owned
	name           string
	staging, links *dir // nil until open
}

func (w *workspace) stagingName() string { return w.name + stagingSuffix }

// open creates the staging directory, or clears out what an earlier run left in it.
func (w *workspace) open() (err error) {
	if w.staging, err = w.home.ensureDir(w.stagingName()); err != nil {
		return err
	}
	st, err := w.staging.stat(".")
	if err == nil {
		err = checkPrivate(w.staging.path, st)
	}
	if err != nil {
		w.close()
		return err
	}
	if w.links, err = w.staging.ensureDir(linksName); err != nil {
		return err
	}
	return w.discardStaged()
}

// checkPrivate refuses a journal or staging directory that another user could have prepared.
func checkPrivate(path string, st *unix.Stat_t) error {
	if int(st.Uid) != os.Geteuid() {
		return failure.New(failure.Failed, "%s belongs to another user (uid %d)", path, st.Uid).
			WithHint("resume as the user who began the work")
	}
	if st.Mode&0o022 != 0 {
		return failure.New(failure.Failed, "other users can write to %s", path).
			WithHint("if nobody has changed it, take that permission away with chmod go-w")
	}
	return nil
}

// discardStaged is always safe: no source is deleted while its copy is only staged.
func (w *workspace) discardStaged() error {
	return w.staging.each(func(name string) error {
		if name == linksName {
			return nil
		}
		return w.staging.unlink(name)
	})
}

// forgetLinks is safe only while every hard-link group is whole in the source, or has left it.
func (w *workspace) forgetLinks() error { return w.links.each(w.links.unlink) }

// removeStaging leaves only the journal.
func (w *workspace) removeStaging() error {
	if err := errors.Join(w.discardStaged(), w.forgetLinks()); err != nil {
		return err
	}
	if err := w.staging.rmdir(linksName); err != nil {
		return err
	}
	w.close()
	return w.home.rmdir(w.stagingName())
}

// abandon gives back the space of unfinished copies, which matters most when the disk is full.
func (w *workspace) abandon() {
	if w.staging != nil {
		_ = w.discardStaged() // the next run tries again
	}
	w.close()
}

func (w *workspace) close() {
	w.staging.close()
	w.links.close()
	w.staging, w.links = nil, nil
}

// settle removes the staging directory and makes all the work durable.
// Only after that may the journal go.
func (t *transfer) settle() error {
	if err := t.work.removeStaging(); err != nil {
		return err
	}
	t.step("staging removed")
	return t.disk.sync(t.work.home)
}

// declareDone removes the journal.
func (t *transfer) declareDone() error {
	t.step("settled")
	if err := t.work.home.unlink(t.work.name); err != nil {
		return err
	}
	return t.work.home.sync()
}

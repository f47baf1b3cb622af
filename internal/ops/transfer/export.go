package transfer

import (
	"context"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// exportJournal lies in the destination, since the store may be read-only.
// The dot also makes initdb refuse the directory.
const exportJournal = ".tdefs-export"

// Export decrypts a store into destination, which must be absent, empty, or
// an unfinished export of the same volume. The caller holds the store's lock.
func Export(ctx context.Context, store *store.Store, set *keys.Set, destination string, o Options) (Result, error) {
	home, data := storeDirs(store, set)
	root, err := openDestination(destination, home)
	if err != nil {
		return Result{}, err
	}
	defer root.close()
	work := &workspace{home: root, name: exportJournal}
	defer work.abandon()
	t, err := newTransfer(data, plainTree(root, work.name, work.stagingName()), o)
	if err != nil {
		return Result{}, err
	}
	t.work = work

	wanted := journal{Volume: set.Volume().String(), Source: origin{Path: home.path}}
	if err := t.admitExport(wanted); err != nil {
		return Result{}, err
	}
	s, err := t.survey(ctx, func(*survey, entry) error { return nil })
	if err != nil {
		return Result{}, err
	}
	return s.Result, withResumeHint(t.runExport(ctx, s, wanted), root.path)
}

// openDestination creates the directory if need be, but never inside the store.
func openDestination(path string, store *dir) (*dir, error) {
	if parent, err := openRoot(filepath.Dir(filepath.Clean(path)), false); err == nil {
		inside, err := contains(store, parent)
		parent.close()
		if err == nil && inside {
			return nil, failure.New(failure.Failed, "%s lies inside %s", path, store.path).
				WithHint("keep the store and the plain directory apart")
		}
	}
	root, err := openRoot(path, true)
	if err != nil {
		return nil, err
	}
	if err = refuseNesting(root, store); err == nil {
		err = claim(root, unix.LOCK_EX)
	}
	if err != nil {
		root.close()
		return nil, err
	}
	return root, nil
}

func (t *transfer) admitExport(wanted journal) error {
	root := t.to.root
	if _, err := refuseRunning(root); err != nil {
		return err
	}
	var st unix.Statx_t
	if unix.Statx(root.fd, ".", 0, 0, &st) == nil && st.Attributes&unix.STATX_ATTR_IMMUTABLE != 0 {
		return failure.New(failure.Failed, "%s is immutable, as an idle mount point is", root.path).
			WithHint("if it is to hold plaintext from now on, clear the flag with chattr -i")
	}
	earlier, err := t.work.readJournal(nil)
	switch {
	case err != nil:
		return err
	case earlier == nil:
		return t.refuseData("export to a new or empty directory")
	case earlier.Volume != wanted.Volume:
		return failure.New(failure.Failed, "%s holds an unfinished export of another volume, from %s", root.path, earlier.Source.Path).
			WithHint("finish that export, or export to a new directory")
	}
	t.resumed = true
	return nil
}

func (t *transfer) runExport(ctx context.Context, s *survey, wanted journal) error {
	if err := seal(t.to.root); err != nil {
		return failure.WithHint(err, "export to a directory of your own, or run this as root")
	}
	if err := t.work.open(); err != nil {
		return err
	}
	var err error
	if t.resumed {
		err = t.resumeExport()
	} else {
		err = t.writeJournal(wanted)
	}
	if err != nil {
		return err
	}
	if err := t.copyTree(ctx, s); err != nil {
		return err
	}

	// The root is handed over before the journal goes, because no run would
	// do it afterwards. Only its times have to wait: the removal changes them.
	st, err := t.from.root.stat(".")
	if err != nil {
		return err
	}
	if err := t.settle(); err != nil {
		return err
	}
	writable := attrsOf(st)
	writable.Mode |= 0o700
	if err := t.finishDir(".", writable); err != nil {
		return err
	}
	if err := t.to.root.sync(); err != nil {
		return err
	}
	t.step("settled")
	if err := t.to.root.unlink(exportJournal); err != nil {
		return err
	}
	if err := attrsOf(st).apply(t.to.root, "."); err != nil {
		return err
	}
	return t.to.root.sync()
}

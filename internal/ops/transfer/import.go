package transfer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/progress"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// Import copies the tree at source into an empty store, or resumes doing so.
// The caller holds the store's lock for import.
func Import(ctx context.Context, source string, store *store.Store, set *keys.Set, o Options) (Result, error) {
	return bringIn(ctx, source, store, set, o, false)
}

// Move is Import, but deletes each file once its copy is safe, and leaves
// source empty. It can take over from an unfinished Import.
func Move(ctx context.Context, source string, store *store.Store, set *keys.Set, o Options) (Result, error) {
	return bringIn(ctx, source, store, set, o, true)
}

// storeDirs returns the store's top directory and its data. The store keeps them open.
func storeDirs(target *store.Store, set *keys.Set) (*dir, *tree) {
	home := &dir{fd: int(target.Dir().Fd()), path: target.Path()}
	data := &dir{fd: int(target.Data().Fd()), path: home.pathOf(store.DataName)}
	return home, &tree{root: data, format: storedFormat{set}}
}

func bringIn(ctx context.Context, source string, target *store.Store, set *keys.Set, o Options, move bool) (Result, error) {
	if err := target.CheckOneMount(); err != nil {
		return Result{}, err
	}
	root, err := openRoot(source, false)
	if err != nil {
		return Result{}, err
	}
	defer root.close()
	home, data := storeDirs(target, set)
	if err := refuseNesting(root, home); err != nil {
		return Result{}, err
	}
	t, err := newTransfer(plainTree(root, markerName), data, o)
	if err != nil {
		return Result{}, err
	}
	t.move, t.work = move, &workspace{home: home, name: store.ImportName}
	defer t.work.abandon()

	wanted := journal{Volume: set.Volume().String(), Move: move}
	if wanted.Source, err = originOf(root); err != nil {
		return Result{}, err
	}
	earlier, err := t.admitImport(wanted)
	if err != nil {
		return Result{}, err
	}
	s, err := t.surveySource(ctx)
	if err != nil {
		return Result{}, err
	}
	return s.Result, withResumeHint(t.runImport(ctx, s, earlier, wanted), home.path)
}

// admitImport returns the journal of the run that this one resumes, or nil.
func (t *transfer) admitImport(wanted journal) (*journal, error) {
	source, home := t.from.root, t.work.home
	lock := unix.LOCK_SH
	if t.move {
		lock = unix.LOCK_EX
	}
	if err := claim(source, lock); err != nil {
		return nil, err
	}
	earlier, err := t.work.readJournal(nil)
	if err != nil {
		return nil, err
	}
	t.resumed = earlier != nil
	switch {
	case earlier == nil:
		err = t.refuseData("import into a new store, made with 'tdefs init'")
	case !earlier.Source.is(wanted.Source) && earlier.Source.Path == wanted.Source.Path:
		err = failure.New(failure.Failed, "%s is not the directory from which the unfinished import into %s began", source.path, home.path).
			WithHint("if its file system is not mounted, mount it; otherwise see \"If a resume is refused\" in docs/moving.md")
	case !earlier.Source.is(wanted.Source):
		err = failure.New(failure.Failed, "%s holds an unfinished import of %s", home.path, earlier.Source.Path).
			WithHint("finish that import, or import %s into a new store", source.path)
	case earlier.Volume != wanted.Volume:
		err = failure.New(failure.Failed, "the import into %s began with the keyring of volume %s", home.path, earlier.Volume).
			WithHint("resume with that keyring")
	case earlier.Move && !t.move:
		err = failure.New(failure.Failed, "%s holds an unfinished move, so %s is no longer whole", home.path, source.path).
			WithHint("finish it with 'tdefs import --move'")
	}
	if err != nil {
		return nil, err
	}
	if err := refuseHalfMoved(source, earlier); err != nil {
		return nil, err
	}
	return earlier, nil
}

// surveySource refuses a source that is in use, or that the run could not finish.
func (t *transfer) surveySource(ctx context.Context) (*survey, error) {
	// First, because a running server also deletes files under the survey's feet.
	if _, err := refuseRunning(t.from.root); err != nil {
		return nil, err
	}
	s, err := t.survey(ctx, (*survey).checkSource)
	if err != nil {
		return nil, err
	}
	crashed, err := s.refuseServers()
	if err != nil {
		return nil, err
	}
	if !t.resumed {
		if err := s.checkSpace(); err != nil {
			return nil, err
		}
	}
	for _, cluster := range crashed {
		t.warn("%s holds a stale %s: the cluster was not shut down cleanly, and will recover when it starts", cluster, pidFile)
	}
	if slices.Contains(t.from.hidden, lostAndFound) {
		if found, err := t.from.root.openDir(lostAndFound); err == nil {
			defer found.close()
			if name, _ := (&tree{root: found}).anyName(); name != "" {
				t.warn("%s is not empty, and stays where it is, unencrypted", found.path)
			}
		}
	}
	s.warnings.report()
	return s, nil
}

func (s *survey) checkSource(e entry) error {
	switch e.name {
	case exportJournal:
		return failure.New(failure.Failed, "%s is an unfinished export", e.parent.path).WithHint("finish it with 'tdefs export'")
	case markerName:
		return refuseHalfMoved(e.parent, nil)
	}
	if s.move {
		if err := s.checkMovable(e); err != nil {
			return err
		}
	}
	if !e.isRegular() && !e.isDir() {
		return nil
	}
	fd, err := e.parent.openFD(e.name, unix.O_RDONLY)
	if errors.Is(err, fs.ErrPermission) {
		return failure.WithHint(err, "run this as root")
	} else if err != nil {
		return err
	}
	defer unix.Close(fd) //nolint:errcheck // only looked at
	if e.isRegular() && s.sourceDisk.local && e.stat.Dev == s.sourceDev && openForWriting(fd) {
		return failure.New(failure.Busy, "a running process has %s open for writing", e).WithHint("stop the database first")
	}
	s.warnings.noteXattrs(e, fd)
	return nil
}

// checkSpace refuses to begin what is sure to fill the disk.
func (s *survey) checkSpace() error {
	room, err := s.disk.space()
	if err != nil || !room.known {
		return err
	}
	destination, err := s.to.root.stat(".")
	if err != nil {
		return err
	}
	free, need, hint := room.free, s.needed, "free some space, or put the store on a larger file system"
	if os.Geteuid() == 0 {
		free = room.forRoot
	}
	if destination.Dev == s.sourceDev {
		if s.move {
			need = max(s.largest, s.needed-s.occupied)
		} else {
			hint = "free some space, or use --move, which needs room only for the files in flight"
		}
	}
	if need <= free {
		return nil
	}
	return failure.WithHint(fmt.Errorf("%w: the import needs about %s, and the file system of %s has %s free",
		unix.ENOSPC, progress.Bytes(need), s.work.home.path, progress.Bytes(free)), "%s", hint)
}

func (t *transfer) runImport(ctx context.Context, s *survey, earlier *journal, wanted journal) error {
	if err := t.work.open(); err != nil {
		return err
	}
	// The journal keeps the store from being mounted, so it is durable before data/ changes.
	if earlier == nil {
		if err := t.writeJournal(wanted); err != nil {
			return err
		}
	} else if err := t.work.home.sync(); err != nil {
		return err
	}
	if err := seal(t.to.root); err != nil {
		return err
	}
	if earlier != nil {
		if err := t.catchUp(earlier, wanted); err != nil {
			return err
		}
	}
	if t.move {
		return t.moveTree(ctx, s, wanted.Volume)
	}

	if err := t.copyTree(ctx, s); err != nil {
		return err
	}
	root, err := t.from.root.stat(".")
	if err != nil {
		return err
	}
	if err := t.finishDir(".", attrsOf(root)); err != nil {
		return err
	}
	if err := t.settle(); err != nil {
		return err
	}
	return t.declareDone()
}

func (t *transfer) catchUp(earlier *journal, wanted journal) error {
	if earlier.Move {
		return t.resumeMove()
	}
	if err := t.resumeImport(); err != nil || !t.move {
		return err
	}
	// A copy turns into a move. Under a move's rules, an outdated copy that
	// came back after a power cut would be kept for good.
	if err := t.disk.sync(); err != nil {
		return err
	}
	return t.writeJournal(wanted)
}

package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/postgres"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// A storeCopy copies one store into the backup, while its files change.
type storeCopy struct {
	*creation
	source *source
	files  *errgroup.Group
	// firstNames has the entry that holds the content of each file with several names.
	firstNames map[uint64]*entry
	laterNames map[*entry]*entry

	mu   sync.Mutex
	used map[keys.ID]Name // a file under each generation; guarded by mu
}

func (c *creation) copyStore(ctx context.Context, s *source) error {
	files, filesCtx := errgroup.WithContext(ctx)
	files.SetLimit(workers)
	sc := &storeCopy{
		creation: c, source: s, files: files,
		firstNames: map[uint64]*entry{}, laterNames: map[*entry]*entry{}, used: map[keys.ID]Name{},
	}
	first := len(c.entries)
	if err := errors.Join(sc.addTop(s.Dir(), s.dir), sc.addTop(s.Data(), s.data("."))); err != nil {
		return err
	}
	walkErr := walk(filesCtx, s.Data(), s.data("."), func(e *store.Entry) error { return sc.visit(filesCtx, e) })
	if err := cmp.Or(files.Wait(), walkErr); err != nil {
		return err
	}
	if err := sc.copyKeyring(ctx); err != nil {
		return err
	}
	for later, e := range sc.laterNames {
		later.Size, later.SHA256 = e.Size, e.SHA256
		if err := c.out.Link(string(e.Path), string(later.Path)); err != nil {
			return err
		}
	}
	for _, e := range slices.Backward(c.entries[first:]) {
		if e.Type == directory {
			if err := c.out.finishDir(string(e.Path), e); err != nil {
				return err
			}
		}
	}
	return nil
}

func (sc *storeCopy) addTop(dir *os.File, name string) error {
	var st unix.Stat_t
	if err := unix.Fstat(int(dir.Fd()), &st); err != nil {
		return err
	}
	return sc.add(newEntry(name, &st))
}

// add lists an entry, and makes it unless it is a regular file.
func (sc *storeCopy) add(e *entry) error {
	if sc.entries = append(sc.entries, e); len(sc.entries) > maxEntries {
		return fmt.Errorf("a backup holds at most %d names", maxEntries)
	}
	if e.Type == regular {
		return nil
	}
	return sc.out.add(string(e.Path), e)
}

func (sc *storeCopy) visit(ctx context.Context, found *store.Entry) (err error) {
	e := newEntry(found.Path, &found.Stat)
	switch {
	case e.Type == special || sc.source.leftOut(found.Path):
		return fs.SkipDir
	case e.Type == regular:
		return sc.startFile(ctx, found)
	case e.Type == symlink && found.Path == path.Join(sc.source.dataDir, postgres.WALDir):
		// With the link, a restored server would write into the live server's WAL.
		e.Type, e.Mode = directory, 0o700
	case e.Type == symlink:
		if e.Target, err = readLink(found); errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return sc.add(e)
}

// startFile opens a file, and leaves the copying to a worker.
func (sc *storeCopy) startFile(ctx context.Context, found *store.Entry) error {
	f, err := found.Open(unix.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // recovery replays its removal
	} else if err != nil {
		return err
	}
	var st unix.Stat_t // of the file that was opened, which may have replaced the one found
	if err := unix.Fstat(int(f.Fd()), &st); err != nil || typeOf(&st) != regular {
		return errors.Join(err, f.Close())
	}
	e := newEntry(found.Path, &st)
	if err := sc.add(e); err != nil || sc.isLaterName(e, &st) {
		sc.Meter.Add(st.Size, 1)
		return errors.Join(err, f.Close())
	}
	sc.files.Go(func() error {
		defer f.Close() //nolint:errcheck // only read
		if err := sc.copyFile(ctx, e, cryptfile.OS(f), &st); err != nil {
			return fmt.Errorf("cannot copy %s: %w", f.Name(), err)
		}
		sc.Meter.Add(0, 1)
		return nil
	})
	return nil
}

// isLaterName reports whether the backup has the file under another name already.
func (sc *storeCopy) isLaterName(e *entry, st *unix.Stat_t) bool {
	if st.Nlink < 2 {
		return false
	}
	if first := sc.firstNames[st.Ino]; first != nil {
		// The number may have passed to another file since that name was met.
		var now unix.Stat_t
		err := unix.Fstatat(int(sc.source.Dir().Fd()), sc.inStore(first), &now, unix.AT_SYMLINK_NOFOLLOW)
		if err == nil && now.Ino == st.Ino && now.Dev == st.Dev {
			e.SameAs, sc.laterNames[e] = first.Path, first
			return true
		}
	}
	sc.firstNames[st.Ino] = e
	return false
}

// inStore returns an entry's path from the top of its store.
func (sc *storeCopy) inStore(e *entry) string {
	return strings.TrimPrefix(string(e.Path), sc.source.dir+"/")
}

func (sc *storeCopy) copyFile(ctx context.Context, e *entry, f cryptfile.Backing, st *unix.Stat_t) error {
	var content io.ReaderAt = f
	if !sc.repairsPages || !postgres.IsRelation(string(e.Path)) {
		content = steadyReader{f}
	}
	linked, err := sc.linkToEarlier(ctx, e, content, st)
	if err == nil && !linked {
		err = sc.writeFile(ctx, e, content, st.Size)
	}
	if err != nil {
		return err
	}
	report, err := cryptfile.Inspect(f, nil)
	if report.Err != nil {
		sc.Warn(fmt.Sprintf("%s was copied as it is, but cannot be decrypted: %v", filepath.Join(sc.source.Path(), sc.inStore(e)), report.Err))
	} else if report.HasHeader && report.Header.Volume == sc.source.volume.ID {
		sc.mu.Lock()
		defer sc.mu.Unlock()
		sc.used[report.Header.Generation] = e.Path
	}
	return err
}

// writeFile makes the file that e names, and notes its size and hash in e.
func (c *creation) writeFile(ctx context.Context, e *entry, content io.ReaderAt, size int64) error {
	f, err := c.out.create(string(e.Path))
	if err != nil {
		return err
	}
	write := writeTo(f)
	e.Size, e.SHA256, err = stream(ctx, content, size, func(piece []byte, offset int64) error {
		c.Meter.Add(int64(len(piece)), 0)
		return write(piece, offset)
	})
	if err == nil {
		err = c.out.finishFile(f, e)
	}
	return errors.Join(err, f.Close())
}

// copyKeyring runs after the data is copied, since only then does the keyring
// hold every generation that a rotation has added meanwhile.
func (sc *storeCopy) copyKeyring(ctx context.Context) error {
	s := sc.source
	if err := sc.addText(ctx, path.Join(s.dir, store.IDName), s.volume.ID.String()+"\n"); err != nil {
		return err
	}
	keyring, err := s.readKeyring()
	if err != nil {
		return err
	}
	if keyring != nil && keyring.Path() == s.KeyringPath() {
		err = sc.saveKeyring(ctx, keyring)
	} else {
		sc.Warn(fmt.Sprintf("the keyring of %s is kept outside the store, so the backup lacks it; copy it when the backup has ended", s.Path()))
	}
	if err != nil || keyring == nil {
		return err
	}
	for generation, file := range sc.used {
		if !slices.Contains(s.generations, generation) {
			return failure.New(failure.Failed, "%s was copied under generation %s, which the keyring does not hold", file, generation).
				WithHint("if 'tdefs key prune' ran meanwhile, back up again; otherwise run 'tdefs check'")
		}
	}
	return nil
}

// saveKeyring writes the very keyring whose generations were noted.
func (sc *storeCopy) saveKeyring(ctx context.Context, keyring *keys.Keyring) error {
	dir, err := sc.out.Open(sc.source.dir)
	if err != nil {
		return err
	}
	defer dir.Close() //nolint:errcheck // Save syncs it
	saved, at := &store.Entry{Dir: dir, Name: store.KeyringName}, path.Join(descriptorPath(dir), store.KeyringName)
	if err := cmp.Or(keyring.Save(at), unix.Lstat(at, &saved.Stat)); err != nil {
		return err
	}
	e := newEntry(path.Join(sc.source.dir, store.KeyringName), &saved.Stat)
	return errors.Join(hashEntry(ctx, saved, e), sc.add(e))
}

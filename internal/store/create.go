package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/keys"
)

// lostAndFound is what mkfs leaves in a new file system.
const lostAndFound = "lost+found"

// Create makes a store in dir, which must be absent or hold nothing but
// lost+found. The root of the mounted tree belongs to owner, or to the caller
// if owner is nil.
//
// Once the directory is claimed, Create calls writeKeyring with the keyring's
// usual path. It writes a new keyring, there or elsewhere, and returns the
// volume's id. If anything fails, Create removes what it made.
func Create(dir string, owner *Owner, writeKeyring func(path string) (keys.ID, error)) error {
	made, err := makeDirs(filepath.Clean(dir), 0o700)
	if err == nil {
		err = createIn(dir, owner, writeKeyring)
	}
	err = withRemedy(err, dir)
	if err != nil {
		for _, path := range slices.Backward(made) {
			_ = unix.Rmdir(path) // the first error is the one to report
		}
		return fmt.Errorf("cannot create store %s: %w", dir, err)
	}
	return nil
}

// CanCreate returns the reason, if it can be seen beforehand, why Create would
// refuse dir, so that nobody is asked for a secret in vain.
func CanCreate(dir string) error {
	s, err := openDir(dir)
	if err == nil {
		err = errors.Join(s.checkEmpty(), s.dir.Close())
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot create store %s: %w", dir, err)
	}
	return nil
}

// makeDirs is os.MkdirAll that syncs each new entry, and returns the
// directories that it made, outermost first.
func makeDirs(dir string, mode fs.FileMode) (made []string, err error) {
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if made, err = makeDirs(filepath.Dir(dir), 0o755); err != nil {
		return made, err
	}
	if err := os.Mkdir(dir, mode); errors.Is(err, fs.ErrExist) {
		return made, nil
	} else if err != nil {
		return made, err
	}
	made = append(made, dir)
	parent, err := os.Open(filepath.Dir(dir))
	if err != nil {
		return made, err
	}
	return made, errors.Join(parent.Sync(), parent.Close())
}

func createIn(dir string, owner *Owner, writeKeyring func(string) (keys.ID, error)) error {
	s, err := openDir(dir)
	if err != nil {
		return err
	}
	defer s.dir.Close() //nolint:errcheck // synced by fill
	if err := s.checkEmpty(); err != nil {
		return err
	}
	// Look again under the lock: another init may have been quicker.
	if err := s.acquire(); err != nil {
		return err
	}
	defer unix.Flock(int(s.dir.Fd()), unix.LOCK_UN) //nolint:errcheck // closing unlocks too
	if err := s.checkEmpty(); err != nil {
		return err
	}
	if err := withRemedy(s.fill(owner, writeKeyring), dir); err != nil {
		// The directory was empty and is locked, so all of this is ours.
		names, _ := s.firstNames()
		for _, name := range names {
			_ = os.Remove(filepath.Join(s.path, name))
		}
		return err
	}
	return nil
}

func (s *Store) checkEmpty() error {
	if s.has(KeyringName) || s.has(IDName) {
		return failure.New(failure.Failed, "it is a store already").
			WithHint("tdefs never overwrites a store; choose another directory")
	}
	names, err := s.firstNames()
	if err == nil && len(names) > 0 {
		return failure.New(failure.Failed, "the directory is not empty: it holds %q", names[0]).
			WithHint("choose a new or empty directory; 'tdefs import' then brings existing files in")
	}
	return err
}

// firstNames returns a few of the top directory's names, without lost+found.
func (s *Store) firstNames() ([]string, error) {
	if _, err := s.dir.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	names, err := s.dir.Readdirnames(16)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == lostAndFound }), err
}

func (s *Store) fill(owner *Owner, writeKeyring func(string) (keys.ID, error)) error {
	if err := s.dir.Chmod(0o700); err != nil {
		return err
	}
	// Before the keyring, so that a refused owner leaves none behind elsewhere.
	if err := s.makeData(owner); err != nil {
		return err
	}
	id, err := writeKeyring(s.KeyringPath())
	if err != nil {
		return err
	}
	f, err := OpenAt(s.dir, IDName, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(f, id)
	return errors.Join(err, f.Sync(), f.Close(), s.dir.Sync())
}

func (s *Store) makeData(owner *Owner) error {
	if err := unix.Mkdirat(int(s.dir.Fd()), DataName, 0o700); err != nil {
		return err
	}
	data, err := OpenAt(s.dir, DataName, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer data.Close() //nolint:errcheck // synced below
	if owner != nil {
		if err := data.Chown(owner.UID, owner.GID); errors.Is(err, fs.ErrPermission) {
			return failure.WithHint(err, "only root can give a volume to another user")
		} else if err != nil {
			return err
		}
	}
	// Whatever the umask, and without a set-group-id bit from the parent.
	return errors.Join(data.Chmod(0o700), data.Sync())
}

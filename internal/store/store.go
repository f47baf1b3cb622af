// Package store manages a store, the directory that holds a volume's
// ciphertext: it creates, opens, locks and walks one. It touches only that
// directory, and handles no keys.
package store

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/textfile"
	"github.com/tdefs/tdefs/keys"
)

// The names in a store's top directory.
const (
	DataName    = "data"         // the mirror of the mounted tree
	KeyringName = "keyring.json" // absent if the keyring is kept elsewhere
	IDName      = "volume-id"    // public; ties an outside keyring to the store
	ImportName  = "import"       // present while an import is unfinished
)

// ErrNotStore means that a directory exists but is not a store.
var ErrNotStore = errors.New("not a tdefs store")

// Store is an open store. Its methods may be called concurrently, except for
// Close and those that lock.
type Store struct {
	path      string
	dir, data *os.File
	locked    bool
	readOnly  bool
}

// Open opens the store in dir, without locking it.
func Open(dir string) (*Store, error) {
	s, err := openDir(dir)
	if err != nil {
		err = fmt.Errorf("cannot open store %s: %w", dir, err)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil, failure.WithHint(err, "check the path, or create a store with 'tdefs init'")
		case errors.Is(err, fs.ErrPermission):
			return nil, failure.WithHint(err, "run tdefs as the store's owner or as root")
		}
		return nil, err
	}
	if !s.has(IDName) && !s.has(KeyringName) {
		_ = s.dir.Close()
		return nil, failure.New(failure.Failed, "%s is %w: it has neither %s nor %s", dir, ErrNotStore, KeyringName, IDName).
			WithHint("check the path, or create a store with 'tdefs init'")
	}
	if s.data, err = OpenAt(s.dir, DataName, unix.O_RDONLY|unix.O_DIRECTORY, 0); err != nil {
		_ = s.dir.Close()
		if _, notLink := os.Readlink(filepath.Join(s.path, DataName)); notLink == nil {
			return nil, failure.New(failure.Failed, "cannot open store %s: %s is a symbolic link, and tdefs follows none in a store", dir, DataName).
				WithHint(keepTogether)
		}
		return nil, fmt.Errorf("cannot open store %s: %w", dir, err)
	}
	return s, nil
}

func openDir(dir string) (*Store, error) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	path, err := mount.Resolve(dir)
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return &Store{path: path, dir: os.NewFile(uintptr(fd), path)}, nil
}

// OpenAt opens the entry name of dir, and fails if it is a symbolic link.
func OpenAt(dir *os.File, name string, flag int, mode uint32) (*os.File, error) {
	path := filepath.Join(dir.Name(), name)
	fd, err := unix.Openat(int(dir.Fd()), name, flag|unix.O_NOFOLLOW|unix.O_CLOEXEC, mode)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// Path returns the store's absolute path, without symbolic links.
func (s *Store) Path() string { return s.path }

// KeyringPath returns where the keyring is, unless it is kept elsewhere.
func (s *Store) KeyringPath() string { return filepath.Join(s.path, KeyringName) }

// Dir returns the store's top directory, which Close closes.
func (s *Store) Dir() *os.File { return s.dir }

// Data returns the store's data directory, which Close closes.
func (s *Store) Data() *os.File { return s.data }

// Importing reports whether an import into the store is unfinished.
func (s *Store) Importing() bool { return s.has(ImportName) }

func (s *Store) has(name string) bool {
	var st unix.Stat_t
	return unix.Fstatat(int(s.dir.Fd()), name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil
}

// ID returns the volume's id. The error wraps fs.ErrNotExist if the store was
// copied without it.
func (s *Store) ID() (keys.ID, error) {
	// O_NONBLOCK, so that a FIFO in its place cannot hang the caller.
	f, err := OpenAt(s.dir, IDName, unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return keys.ID{}, err
	}
	defer f.Close() //nolint:errcheck // only read
	text, err := io.ReadAll(io.LimitReader(f, 256))
	if err != nil {
		return keys.ID{}, err
	}
	if text, err = textfile.Decode(text); err != nil {
		return keys.ID{}, fmt.Errorf("%s: %w", f.Name(), err)
	}
	id, err := hex.DecodeString(strings.TrimSpace(string(text)))
	if err != nil || len(id) != len(keys.ID{}) {
		return keys.ID{}, failure.New(failure.Damage, "%s is damaged: it should hold 32 hex digits", f.Name()).
			WithHint("restore it from a backup, or delete it: it only guards against using another volume's keyring")
	}
	return keys.ID(id), nil
}

// CheckID refuses a keyring that belongs to another volume. Files written
// with it would be unreadable with the store's own.
func (s *Store) CheckID(keyringVolume keys.ID) error {
	id, err := s.ID()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && id != keyringVolume {
		return failure.New(failure.Failed, "the keyring belongs to volume %s, but %s is volume %s", keyringVolume, s.path, id).
			WithHint("use the keyring that 'tdefs init' wrote for this store")
	}
	return err
}

// Close releases the store. If it was locked for writing, Close first syncs
// its file system, and reports a failure to do so.
func (s *Store) Close() error {
	var err error
	if s.locked {
		if !s.readOnly {
			err = s.Sync()
		}
		// Closing alone would leave the lock with a child that has been
		// forked but has not yet reached exec.
		err = errors.Join(err, unix.Flock(int(s.dir.Fd()), unix.LOCK_UN))
		s.locked = false
	}
	return errors.Join(err, s.data.Close(), s.dir.Close())
}

// Sync makes everything on the store's file system durable.
func (s *Store) Sync() error {
	err := unix.Syncfs(int(s.data.Fd()))
	if err == nil {
		// On older kernels, syncfs succeeds even on a file system that has shut down.
		err = s.data.Sync()
	}
	if err != nil {
		return failure.New(failure.Failed, "cannot sync store %s: %w", s.path, err).
			WithHint("writes that were not synced before may be lost; check the disk and the kernel log")
	}
	return nil
}

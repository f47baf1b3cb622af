package volume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/internal/textfile"
)

const (
	pointName  = "_plaintext"
	claimsName = "claims.json"
	// maxName is the size limit of a volume's name, in bytes: that of a file's name.
	maxName = 255
	// maxNote is how much of a note is read, in bytes.
	maxNote = 4096
)

// ErrNotExist is worded as engines expect: Podman looks for the text.
var ErrNotExist = errors.New("no such volume")

// NamePattern is Docker's rule for local volumes. It allows no slash, and
// leaves the names that start with a dot to this package and its fronts.
var NamePattern = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]*$`)

// A Volume is the paths that belong to a valid name, which may be unused.
// Whoever changes a volume must hold its lock.
type Volume struct {
	Name  string
	Dir   string // ROOT/NAME
	Store string
	Point string // the mount point
	root  *Root
}

// Volume checks a name and returns its paths.
func (r *Root) Volume(name string) (*Volume, error) {
	switch {
	case name == "":
		return nil, errors.New("the request names no volume")
	case len(name) > maxName:
		return nil, fmt.Errorf("the volume's name is longer than the limit of %d bytes", maxName)
	case !NamePattern.MatchString(name):
		return nil, failure.WithHint(fmt.Errorf("invalid volume name %q", name),
			"start with a letter or a digit, and go on with those, '_', '.' and '-'")
	}
	v := &Volume{Name: name, Dir: filepath.Join(r.Dir, name), Point: filepath.Join(r.MountDir, name, pointName), root: r}
	if v.Store = v.Dir; r.Sized {
		v.Store = v.path(storeName)
	}
	return v, nil
}

func (v *Volume) path(name string) string { return filepath.Join(v.Dir, name) }

// KeyringPath returns where the volume's keyring is.
func (v *Volume) KeyringPath() string { return v.path(store.KeyringName) }

// ClaimsPath returns where a front may record the mount's users. That file, and
// the one with ".new" added to its name, go with the mount.
func (v *Volume) ClaimsPath() string { return filepath.Join(filepath.Dir(v.Point), claimsName) }

// Lock waits for the volume's lock, or until ctx ends.
func (v *Volume) Lock(ctx context.Context) (unlock func(), err error) {
	return v.root.names.lock(ctx, v.Name)
}

// TryLock returns nil if the volume's lock is held.
func (v *Volume) TryLock() (unlock func()) {
	unlock, _ = v.root.names.try(v.Name)
	return unlock
}

// CheckExists returns ErrNotExist unless the name is a volume's. A link or
// another directory in the root is no volume, and so is never removed.
func (v *Volume) CheckExists() error {
	signs := []string{store.KeyringName, store.IDName}
	if v.root.Sized {
		signs = []string{sizeName, imageName}
	}
	info, err := os.Lstat(v.Dir)
	if err == nil && info.IsDir() {
		for _, name := range signs {
			if _, err = os.Lstat(v.path(name)); err == nil {
				return nil
			}
		}
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %s", ErrNotExist, v.Name)
	}
	return err
}

// Note returns the text of a small file in the volume's directory, which a
// person may have edited.
func (v *Volume) Note(name string) ([]byte, error) {
	// A restored volume is not trusted: this may be a link or a FIFO.
	f, err := os.OpenFile(v.path(name), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // only read
	text, err := io.ReadAll(io.LimitReader(f, maxNote))
	if err != nil {
		return nil, err
	}
	if text, err = textfile.Decode(text); err != nil {
		return nil, fmt.Errorf("%s: %w", f.Name(), err)
	}
	return text, nil
}

// writeNote replaces a file in dir durably, in one step.
func writeNote(dir, name, line string) error {
	path := filepath.Join(dir, name)
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(f, line)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return rename(f.Name(), path)
}

// rename renames durably within one directory.
func rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return syncDir(filepath.Dir(to))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

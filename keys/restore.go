package keys

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tdefs/tdefs/internal/failure"
)

// replacedInfix stands between the keyring's name and the digest of a kept copy.
const replacedInfix = ".replaced-"

// Restore puts the receiver, a backup, in the place of the keyring at path.
// Under that keyring's lock it first calls approve, with the keyring that would
// be replaced, or nil if that is missing or damaged. An error from approve
// leaves everything as it was.
//
// A keyring that may hold a generation which the backup lacks is first copied
// to a file beside it, whose path is returned. It is not merged into the backup,
// since a revoked slot there would then open the later generations.
func (u *Unlocked) Restore(ctx context.Context, path string, approve func(present *Keyring) error) (kept string, err error) {
	// A link planted in the store must not make root write some other file.
	if target, err := os.Readlink(path); err == nil {
		if _, err := Load(path); err != nil {
			return "", failure.New(failure.Failed, "%s is a link to %s, which is not a readable keyring", path, target).
				WithHint("remove the link, or name the file to replace with --keyring")
		}
	}
	file, err := lockFile(ctx, path)
	if err != nil {
		return "", err
	}
	defer file.unlock()
	present, err := Load(path)
	switch {
	case err == nil && present.Volume() != u.Volume():
		return "", fmt.Errorf("%s belongs to volume %s, and the backup to volume %s", path, present.Volume(), u.Volume())
	case err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, fs.ErrNotExist):
		return "", err
	}
	if err := approve(present); err != nil {
		return "", err
	}
	lacks := func(g generation) bool { return !slices.Contains(u.set.Generations(), g.ID) }
	if present == nil || slices.ContainsFunc(present.doc.Generations, lacks) {
		if kept, err = file.keep(); err != nil {
			return "", err
		}
	}
	return kept, u.commit(file, Change{Before: present, After: u.Keyring, Restored: true})
}

// keep copies the keyring durably, unless it is missing or empty. The copy is
// named after its content, so it overwrites no other.
func (f *lockedFile) keep() (string, error) {
	data, err := readFile(f.path)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return "", err
	case len(data) == 0:
		return "", nil
	case len(data) > maxFileSize:
		return f.keepOversized()
	}
	sum := sha256.Sum256(data)
	path := fmt.Sprintf("%s%s%x", f.path, replacedInfix, sum[:8])
	if err := f.write(path, data); err != nil {
		return "", err
	}
	if err := syncDirectoryOf(path); err != nil {
		return "", writeFailure(f.path, err)
	}
	return path, nil
}

// keepOversized gives a second name to a file that is too large to be copied.
// It may still be a keyring with something appended.
func (f *lockedFile) keepOversized() (string, error) {
	path := f.path + replacedInfix + newID().String()[:16]
	err := os.Link(f.path, path)
	if err == nil {
		err = syncDirectoryOf(path)
	}
	if err != nil {
		return "", failure.WithHint(writeFailure(f.path, err), "it is larger than a keyring's limit of 1 MiB: move it away first")
	}
	return path, nil
}

// Replaced returns the paths of the keyrings that Restore or Rescue has kept
// beside this one, if its directory can be listed. No update reaches them.
func (k *Keyring) Replaced() (paths []string) {
	path, err := filepath.EvalSymlinks(k.path)
	if err != nil {
		return nil
	}
	dir := filepath.Dir(path)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if suffix, ok := strings.CutPrefix(entry.Name(), filepath.Base(path)); ok &&
			(strings.HasPrefix(suffix, replacedInfix) || strings.HasPrefix(suffix, RescuedSuffix)) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

package keys

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/tdefs/tdefs/internal/failure"
)

// Restore puts the receiver, a backup, in the place of the keyring at path.
// Under that keyring's lock it first calls approve, with the keyring that would
// be replaced, or nil if that is missing or damaged. An error from approve
// leaves everything as it was.
func (u *Unlocked) Restore(ctx context.Context, path string, approve func(present *Keyring) error) error {
	// A link planted in the store must not make root write some other file.
	if target, err := os.Readlink(path); err == nil {
		if _, err := Load(path); err != nil {
			return failure.New(failure.Failed, "%s is a link to %s, which is not a readable keyring", path, target).
				WithHint("remove the link, or name the file to replace with --keyring")
		}
	}
	file, err := lockFile(ctx, path)
	if err != nil {
		return err
	}
	defer file.unlock()
	present, err := Load(path)
	switch {
	case err == nil && present.Volume() != u.Volume():
		return fmt.Errorf("%s belongs to volume %s, and the backup to volume %s", path, present.Volume(), u.Volume())
	case err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := approve(present); err != nil {
		return err
	}
	return file.replace(u.data)
}

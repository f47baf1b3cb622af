package volume

import (
	"errors"
	"fmt"
	"os"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// Notes are one-line files that a front keeps in a volume's directory, by name.
type Notes map[string]string

// Create makes a volume that is an ordinary store. Its top directory belongs to
// owner, or to root if owner is nil.
func (v *Volume) Create(keyring *keys.Unlocked, owner *store.Owner, notes Notes) error {
	err := v.build(notes, func(dir string) error {
		return store.Create(dir, owner, func(path string) (keys.ID, error) { return keyring.Volume(), keyring.Save(path) })
	})
	if err == nil {
		v.keyLog().Created(keyring)
	}
	return err
}

// build has fill make the volume's directory under a discarded name, and then
// renames it, so that a crash leaves a whole volume or none.
func (v *Volume) build(notes Notes, fill func(dir string) error) error {
	if _, err := os.Lstat(v.Dir); err == nil {
		return failure.WithHint(fmt.Errorf("%s is in the way, and is not a store's directory", v.Dir),
			"move it, or choose another name")
	}
	staging := v.root.discardPath()
	err := fill(staging)
	for name, line := range notes {
		if err == nil {
			err = writeNote(staging, name, line)
		}
	}
	if err == nil {
		err = rename(staging, v.Dir)
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(staging))
	}
	v.root.Logger.Info("created", "volume", v.Name)
	return nil
}

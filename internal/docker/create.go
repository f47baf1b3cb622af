package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/keysource"
	"github.com/tdefs/tdefs/internal/volume"
	"github.com/tdefs/tdefs/keys"
)

// create makes the volume. Engines repeat the call for one that exists.
func (v *dockerVolume) create(ctx context.Context, given map[string]string) error {
	o, err := parseOptions(given)
	if err != nil {
		return err
	}
	if err = v.CheckExists(); err == nil {
		err = v.checkMatches(o)
	} else if errors.Is(err, volume.ErrNotExist) {
		err = v.makeStore(ctx, o)
	}
	if err != nil {
		return fmt.Errorf("cannot create volume %s: %w", v.Name, err)
	}
	return nil
}

// checkMatches refuses to let the caller think that an existing volume has
// another cipher or key. The owner is the container's to change.
func (v *dockerVolume) checkMatches(o options) error {
	if o.cipher != 0 {
		keyring, err := keys.Load(v.KeyringPath())
		if err != nil {
			return err
		}
		if keyring.Cipher() != o.cipher {
			return fmt.Errorf("it already exists, with the cipher %s", keyring.Cipher())
		}
	}
	if o.preload && !v.preloads() {
		return failure.WithHint(errors.New("it already exists, without preload"),
			"create the file %s to turn that on from its next mount", filepath.Join(v.Dir, preloadFile))
	}
	if o.key == "" {
		return nil
	}
	key, err := v.keyName()
	if err == nil && key != o.key {
		err = errors.New("it already exists, with another key")
	}
	return err
}

func (v *dockerVolume) makeStore(ctx context.Context, o options) error {
	key := func() (keysource.Source, error) { return v.plugin.source(o.key) }
	keyring, err := v.NewKeyring(ctx, key, cmp.Or(o.cipher, blockcipher.AES256XTS))
	if err != nil {
		return err
	}
	defer volume.Wipe(keyring)
	notes := volume.Notes{}
	if o.key != "" {
		notes[keyNameFile] = o.key
	}
	if o.preload {
		notes[preloadFile] = "Mounts of this volume offer the direct path while this file exists."
	}
	return v.Create(keyring, o.owner, notes)
}

package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/keysource"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// create makes the volume. Engines repeat the call for one that exists.
func (v *dockerVolume) create(ctx context.Context, given map[string]string) error {
	o, err := parseOptions(given)
	if err != nil {
		return err
	}
	if err = v.checkExists(); err == nil {
		err = v.checkMatches(o)
	} else if errors.Is(err, errNoSuchVolume) {
		err = v.makeStore(ctx, o)
	}
	if err != nil {
		return fmt.Errorf("cannot create volume %s: %w", v.name, err)
	}
	return nil
}

// checkMatches refuses to let the caller think that an existing volume has
// another cipher or key. The owner is the container's to change.
func (v *dockerVolume) checkMatches(o options) error {
	if o.cipher != 0 {
		keyring, err := keys.Load(v.keyringPath())
		if err != nil {
			return err
		}
		if keyring.Cipher() != o.cipher {
			return fmt.Errorf("it already exists, with the cipher %s", keyring.Cipher())
		}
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

// makeStore builds the store under a discarded name and then renames it, so
// that a crash leaves a whole volume or none.
func (v *dockerVolume) makeStore(ctx context.Context, o options) error {
	if _, err := os.Lstat(v.store); err == nil {
		return failure.WithHint(fmt.Errorf("%s is in the way, and is not a store's directory", v.store),
			"move it, or choose another name")
	}
	var keyring *keys.Unlocked
	err := v.plugin.withSecret(ctx, o.key, func(source keysource.Source) error {
		secret, err := source.NewSecret(ctx, v.keyringPath())
		if err == nil {
			keyring, err = keys.New(ctx, v.keyringPath(), cmp.Or(o.cipher, blockcipher.AES256XTS), secret)
		}
		return err
	})
	if err != nil {
		return err
	}
	staging := v.plugin.discardPath()
	err = store.Create(staging, o.owner, func(path string) (keys.ID, error) { return keyring.Volume(), keyring.Save(path) })
	if err != nil {
		return err
	}
	if o.key != "" {
		err = writeKeyName(staging, o.key)
	}
	if err == nil {
		err = os.Rename(staging, v.store)
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(staging))
	}
	v.plugin.Logger.Info("created", "volume", v.name, "cipher", keyring.Cipher())
	return syncDir(v.plugin.Root)
}

package volume

import (
	"cmp"
	"context"
	"os"
	"path/filepath"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/keylog"
	"github.com/tdefs/tdefs/internal/keysource"
	"github.com/tdefs/tdefs/keys"
)

// maxStretches limits how many passphrases are stretched at once, since each
// takes much memory and an engine starts all its containers together.
const maxStretches = 2

// A Key says where a volume's secret is. It is called only when the secret is needed.
type Key func() (keysource.Source, error)

// keyLog lies beside the keyring, where it can be written before a sized
// volume's store is there.
func (v *Volume) keyLog() keylog.Log {
	return keylog.Log{Command: cmp.Or(v.root.Command, filepath.Base(os.Args[0])), Store: v.Dir, Logger: v.root.Logger}
}

func (v *Volume) withSource(ctx context.Context, key Key, use func(keysource.Source) (*keys.Unlocked, error)) (*keys.Unlocked, error) {
	source, err := key()
	if err != nil {
		return nil, err
	}
	source.Interactive, source.Log = false, v.keyLog()
	source.Warn = func(message string) { v.root.Logger.Warn(message, "volume", v.Name) }
	if source.PassphraseFile != "" || source.Given != nil {
		if err := v.root.stretches.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer v.root.stretches.Release(1)
	}
	return use(source)
}

// Wipe overwrites an unlocked keyring's generations. A front outlives prunes and
// volumes, and its memory may be swapped.
func Wipe(keyring *keys.Unlocked) { keyring.Set().Destroy(keyring.Set().Generations()...) }

// NewKeyring returns a keyring for the volume, in memory, for the caller to Wipe.
func (v *Volume) NewKeyring(ctx context.Context, key Key, cipher blockcipher.Algorithm) (*keys.Unlocked, error) {
	return v.withSource(ctx, key, func(source keysource.Source) (*keys.Unlocked, error) {
		secret, err := source.NewSecret(ctx, v.KeyringPath())
		if err != nil {
			return nil, err
		}
		return keys.New(ctx, v.KeyringPath(), cipher, secret)
	})
}

// Unlock opens the volume's keyring, for the caller to Wipe.
func (v *Volume) Unlock(ctx context.Context, key Key) (*keys.Unlocked, error) {
	keyring, err := keys.Load(v.KeyringPath())
	if err != nil {
		return nil, err
	}
	return v.withSource(ctx, key, func(source keysource.Source) (*keys.Unlocked, error) {
		return source.Unlock(ctx, keyring)
	})
}

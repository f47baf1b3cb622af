package docker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/keysource"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/internal/textfile"
	"github.com/tdefs/tdefs/keys"
)

const (
	// keyNameFile, in a store, names the volume's key in the key directory.
	keyNameFile = "docker-key"
	keySuffix   = ".key"
	// maxStretches limits how many passphrases are stretched at once, since
	// each takes much memory and an engine starts all its containers together.
	maxStretches = 2
)

// withSecret calls use with the source of a named key or, for "", of the default secret.
func (p *Plugin) withSecret(ctx context.Context, key string, use func(keysource.Source) error) error {
	source, err := p.source(key)
	if err != nil {
		return err
	}
	if source.PassphraseFile != "" {
		if err := p.stretches.Acquire(ctx, 1); err != nil {
			return err
		}
		defer p.stretches.Release(1)
	}
	return use(source)
}

func (p *Plugin) source(key string) (keysource.Source, error) {
	switch {
	case key == "" && p.Secret.Named():
		return p.Secret, nil
	case key == "":
		return keysource.Source{}, failure.WithHint(errors.New("no key: the plugin has no default secret"),
			"start it with --key-file or another UNLOCK flag, or create the volume with the option key=NAME")
	case p.KeyDir == "":
		return keysource.Source{}, failure.WithHint(errors.New("no key: the plugin has no directory of named keys"),
			"start it with --key-dir")
	}
	path := filepath.Join(p.KeyDir, key+keySuffix)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return keysource.Source{}, failure.WithHint(fmt.Errorf("no key named %q", key), "the plugin looked for %s", path)
	}
	return keysource.Source{KeyFile: path, Timeout: p.Secret.Timeout}, nil
}

// keyName returns the name of the volume's key, or "" for the default secret.
func (v *dockerVolume) keyName() (string, error) {
	path := filepath.Join(v.store, keyNameFile)
	// A restored store is not trusted: this may be a link, a FIFO, or name a path.
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer f.Close() //nolint:errcheck // only read
	text, err := io.ReadAll(io.LimitReader(f, 2*maxOption))
	if err != nil {
		return "", err
	}
	if text, err = textfile.Decode(text); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	name := strings.TrimSpace(string(text))
	if err := checkKeyName(name); err != nil {
		return "", fmt.Errorf("the line in %s: %w", path, err)
	}
	return name, nil
}

func writeKeyName(store, name string) error {
	f, err := os.OpenFile(filepath.Join(store, keyNameFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(f, name)
	return errors.Join(err, f.Sync(), f.Close(), syncDir(store))
}

// unlock opens the volume's keyring.
func (v *dockerVolume) unlock(ctx context.Context, store *store.Store) (unlocked *keys.Unlocked, err error) {
	keyring, err := keys.Load(store.KeyringPath())
	if err != nil {
		return nil, err
	}
	if err := store.CheckID(keyring.Volume()); err != nil {
		return nil, err
	}
	key, err := v.keyName()
	if err != nil {
		return nil, err
	}
	err = v.plugin.withSecret(ctx, key, func(source keysource.Source) error {
		unlocked, err = source.Unlock(ctx, keyring)
		return err
	})
	return unlocked, err
}

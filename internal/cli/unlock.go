package cli

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/daemon"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/keysource"
	"github.com/tdefs/tdefs/internal/keysource/vault"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// unlockSource returns where the UNLOCK flags say the secret is, without
// reading it. If they name no place (see Source.Named), it prompts; a server
// must clear Interactive.
func unlockSource(c *cli.Context) (keysource.Source, error) { return sourceFromFlags(c, "") }

// keyringPath returns --keyring, or else the usual place in a store's directory.
func keyringPath(c *cli.Context, dir string) (string, error) {
	if !c.IsSet("keyring") {
		return filepath.Join(dir, store.KeyringName), nil
	}
	if c.String("keyring") == "" {
		return "", usageError(c, "--keyring is empty")
	}
	return filepath.Abs(c.String("keyring"))
}

// loadKeyring reads a store's keyring without a secret, and refuses another volume's.
func loadKeyring(c *cli.Context, store *store.Store) (*keys.Keyring, error) {
	path, err := keyringPath(c, store.Path())
	if err != nil {
		return nil, err
	}
	keyring, err := keys.Load(path)
	if err != nil {
		return nil, err
	}
	if err := store.CheckID(keyring.Volume()); err != nil {
		return nil, err
	}
	return keyring, nil
}

// unlock opens a store's keyring as the UNLOCK flags say. It may prompt. The
// result's Set holds the keys; a caller that takes the store's lock afterwards
// should Reload, in case they were rotated in between.
func unlock(c *cli.Context, store *store.Store) (*keys.Unlocked, error) {
	source, err := unlockSource(c)
	if err != nil {
		return nil, err
	}
	keyring, err := loadKeyring(c, store)
	if err != nil {
		return nil, err
	}
	if slices.Contains([]string{"mount", "run", "import"}, c.Command.Name) && !c.Bool("read-only") {
		if err := checkUpToDate(store, keyring); err != nil {
			return nil, err
		}
	}
	source.Log = keyLog(c, store.Path())
	unlocked, err := source.Unlock(c.Context, keyring)
	// systemd must not restart the mount for this. Any other caller gets the code
	// that scripts know.
	if errors.Is(err, vault.ErrRefused) && c.Bool("foreground") && daemon.UnderSystemd() {
		return nil, failure.WithCode(err, failure.Refused)
	}
	return unlocked, err
}

// checkUpToDate refuses to make files with a copy of the store's keyring whose
// current generation is another. The store's own may lack that one, or have
// retired it because a revoked secret knows it.
func checkUpToDate(store *store.Store, keyring *keys.Keyring) error {
	if keyring.Path() == store.KeyringPath() {
		return nil
	}
	// If it is missing or damaged, a copy is the only way in.
	if own, err := keys.Load(store.KeyringPath()); err == nil && own.Volume() == keyring.Volume() && own.Current() != keyring.Current() {
		return failure.New(failure.Usage, "store %s has a keyring of its own, whose current generation is not that of %s", store.Path(), keyring.Path()).
			WithHint("leave out --keyring, mount with --read-only, or put the copy in place with 'tdefs key restore'")
	}
	return nil
}

// newKeyring returns the keyring of a new volume, not yet saved, for a store's
// directory or for --keyring. UNLOCK gives its first slot.
func newKeyring(c *cli.Context, store string, cipher blockcipher.Algorithm) (*keys.Unlocked, error) {
	path, err := keyringPath(c, store)
	if err != nil {
		return nil, err
	}
	secret, err := newSecret(c, "", path)
	if err != nil {
		return nil, err
	}
	return keys.New(c.Context, path, cipher, secret)
}

// newSecret fetches the secret for a new slot, from the flags with a prefix.
func newSecret(c *cli.Context, prefix, keyring string) (*keys.Secret, error) {
	source, err := sourceFromFlags(c, prefix)
	if err != nil {
		return nil, err
	}
	secret, err := source.NewSecret(c.Context, keyring)
	if errors.Is(err, keysource.ErrNoSecret) {
		return nil, failure.WithHint(err, "give the new secret with --%[1]spassphrase-file, --%[1]skey-file, "+
			"--%[1]skey-command, --%[1]swrap-command or --%[1]svault-key", prefix)
	}
	return secret, err
}

// sourceFromFlags reads UNLOCK or, with newPrefix, NEW.
func sourceFromFlags(c *cli.Context, prefix string) (keysource.Source, error) {
	source := keysource.Source{Timeout: c.Duration("key-timeout"), Interactive: true}
	source.Warn = func(message string) { warn(c, "%s", message) }
	if source.Timeout <= 0 {
		return source, usageError(c, "--key-timeout must be longer than zero")
	}
	var places []string
	ownLogin := slices.ContainsFunc(loginMethods, func(name string) bool { return c.IsSet(prefix + name) })
	for _, option := range sourceOptions {
		name := prefix + option.name
		if !c.IsSet(name) {
			// A new Vault slot is most often on the server that unlocks.
			if option.needs == "vault-key" && (!ownLogin || !slices.Contains(loginOptions, option.name)) {
				*option.field(&source) = c.String(option.name)
			}
			continue
		}
		// An empty value is usually an unset shell variable, and would mean a prompt.
		if *option.field(&source) = c.String(name); c.String(name) == "" {
			return source, usageError(c, "--%s is empty", name)
		}
		if option.needs == "" {
			places = append(places, name)
		} else if !slices.ContainsFunc([]string{prefix, newPrefix}, func(p string) bool { return c.IsSet(p + option.needs) }) {
			return source, usageError(c, "--%s needs --%s", name, prefix+option.needs)
		}
	}
	if len(places) > 1 {
		return source, usageError(c, "--%s and --%s cannot be used together", places[0], places[1])
	}
	return source, nil
}

// Package keysource fetches a secret from where the user keeps it: a file, a
// command, a key service or the terminal. It reads those places, and runs the
// commands that the user gives.
package keysource

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/keylog"
	"github.com/tdefs/tdefs/internal/keysource/vault"
	"github.com/tdefs/tdefs/keys"
)

// DefaultTimeout bounds a command, or a call to a key service with its retries.
const DefaultTimeout = time.Minute

// Source says where a secret is; at most one place may be named. It reads
// nothing until asked, so a server can keep it, and a file
// may come and go in the meantime.
type Source struct {
	PassphraseFile string
	KeyFile        string
	KeyCommand     string
	WrapCommand    string // needed only for a new slot
	UnwrapCommand  string
	Vault          vault.Config // used if its Key is set
	Given          *keys.Secret // one that came with a request, such as a Kubernetes Secret
	Timeout        time.Duration

	// Log records each unlock, and each change that is made after one.
	Log keylog.Log

	// Interactive allows the use of the terminal: for a prompt when no place
	// is named, and by a command through %R. A server leaves it false.
	Interactive bool
	// Warn, if set, is told of a new secret that will cause trouble, and of a
	// wait for a key service.
	Warn func(message string)
}

// ErrNoSecret means that no place was named and there is no terminal to ask on.
var ErrNoSecret = errors.New("no secret was given, and there is no terminal to ask on")

// Named reports whether a place is named, so that no prompt is needed.
func (s Source) Named() bool {
	return s.Given != nil || s.PassphraseFile != "" || s.KeyFile != "" || s.KeyCommand != "" || s.UnwrapCommand != "" || s.Vault.Key != ""
}

// Unlock fetches the secret and opens a keyring with it.
func (s Source) Unlock(ctx context.Context, keyring *keys.Keyring) (*keys.Unlocked, error) {
	return s.UnlockCopy(ctx, keyring, keyring.Path())
}

// UnlockCopy opens a copy of the keyring at a path. A prompt and a key command's
// %d show that path, as on any other day.
func (s Source) UnlockCopy(ctx context.Context, keyring *keys.Keyring, path string) (*keys.Unlocked, error) {
	unlocked, err := s.open(ctx, keyring, path)
	if err != nil {
		s.Log.Failed(keyring, err)
		return nil, err
	}
	s.Log.Unlocked(unlocked)
	return unlocked, nil
}

func (s Source) open(ctx context.Context, keyring *keys.Keyring, path string) (*keys.Unlocked, error) {
	secret, err := s.fetch(ctx, request{keyring: path})
	if errors.Is(err, ErrNoSecret) {
		return nil, failure.WithHint(err, "use --passphrase-file, --key-file, --key-command, --unwrap-command or --vault-key")
	} else if err != nil {
		return nil, err
	}
	unlocked, err := keyring.Unlock(ctx, secret.Secret)
	if hint := secret.form.hint(keyring); hint != "" && errors.Is(err, keys.ErrWrongSecret) {
		return nil, failure.WithHint(err, "%s; %s", failure.HintOf(err), hint)
	}
	return unlocked, err
}

// NewSecret fetches the secret for a new slot of the keyring at a path, which
// need not exist yet. A prompt asks twice.
func (s Source) NewSecret(ctx context.Context, keyring string) (*keys.Secret, error) {
	if s.UnwrapCommand != "" && s.WrapCommand == "" {
		return nil, failure.New(failure.Usage, "a new slot needs a wrap command as well as an unwrap command")
	}
	secret, err := s.fetch(ctx, request{keyring: keyring, fresh: true})
	if warning := secret.form.warning(); warning != "" && err == nil && s.Warn != nil {
		s.Warn(warning)
	}
	return secret.Secret, err
}

// fetched is a secret, and the form that it was found in.
type fetched struct {
	*keys.Secret
	form form
}

// request is what a secret is wanted for.
type request struct {
	keyring string
	fresh   bool // for a new slot
}

func (r request) prompt() string {
	if r.fresh {
		return fmt.Sprintf("New passphrase for %s: ", r.keyring)
	}
	return fmt.Sprintf("Passphrase for %s: ", r.keyring)
}

func (s Source) fetch(ctx context.Context, r request) (fetched, error) {
	if s.Timeout <= 0 {
		s.Timeout = DefaultTimeout
	}
	shell := shell{request: r, timeout: s.Timeout, interactive: s.Interactive}
	switch {
	case s.Given != nil:
		return fetched{Secret: s.Given}, nil
	case s.PassphraseFile != "":
		return readSecretFile("passphrase file", s.PassphraseFile, passphraseIn)
	case s.KeyFile != "":
		return readSecretFile("key file", s.KeyFile, keyIn)
	case s.KeyCommand != "":
		secret, err := shell.key(ctx, s.KeyCommand)
		return fetched{Secret: secret}, err
	case s.UnwrapCommand != "":
		return fetched{Secret: keys.Wrapped(commandPair{shell, s.WrapCommand, s.UnwrapCommand})}, nil
	case s.Vault.Key != "":
		transit, err := vault.New(s.Vault, s.Timeout)
		if err != nil {
			return fetched{}, err
		}
		transit.Waiting = s.Warn
		return fetched{Secret: keys.Vault(transit)}, nil
	}
	if s.Interactive {
		if tty := openTerminal(); tty != nil {
			defer tty.close()
			return tty.passphrase(ctx, r)
		}
	}
	return fetched{}, failure.WithCode(ErrNoSecret, failure.Usage)
}

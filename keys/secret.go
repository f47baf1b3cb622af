package keys

import (
	"bytes"
	"context"
	"crypto/subtle"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"

	"golang.org/x/text/unicode/norm"

	"github.com/tdefs/tdefs/internal/failure"
)

// Secret opens a slot, or makes a new one. Printing it shows nothing secret.
type Secret struct {
	slotType string
	value    func() []byte // a function, which fmt cannot look into
	wrapper  Wrapper
}

// Wrapper encrypts a 32-byte key under one that it keeps to itself, as a key
// service or a hardware token does.
type Wrapper interface {
	// Wrap returns at most 8 KiB, which the keyring stores.
	Wrap(ctx context.Context, volume ID, key []byte) ([]byte, error)
	// Unwrap reverses Wrap. Its input comes from the keyring, before that is
	// authenticated. Where it can tell that the input is not its own, its
	// error wraps ErrWrongSecret.
	Unwrap(ctx context.Context, volume ID, wrapped []byte) ([]byte, error)
}

func newSecret(slotType string, value []byte) *Secret {
	value = bytes.Clone(value)
	return &Secret{slotType: slotType, value: func() []byte { return value }}
}

// Passphrase returns the secret for a passphrase, which must not be blank. If
// the text is a recovery key, the secret opens recovery slots too.
func Passphrase(text []byte) (*Secret, error) {
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, errors.New("the passphrase is empty")
	}
	// Keyboards and systems differ in how they encode an accented letter.
	return newSecret(typePassphrase, norm.NFC.Bytes(text)), nil
}

// FileKey returns the secret for a 32-byte key that was read from a file.
func FileKey(key [32]byte) *Secret { return newSecret(typeKeyFile, key[:]) }

// CommandKey returns the secret for a 32-byte key that a command printed. It
// opens the same slots as FileKey; only a new slot's listed type differs.
func CommandKey(key [32]byte) *Secret { return newSecret(typeKeyCommand, key[:]) }

// Wrapped returns the secret for a pair of wrap and unwrap commands.
func Wrapped(w Wrapper) *Secret { return &Secret{slotType: typeWrapped, wrapper: w} }

// Vault returns the secret for a transit key of Vault or OpenBao.
func Vault(w Wrapper) *Secret { return &Secret{slotType: typeVault, wrapper: w} }

// fits reports whether the secret is of a kind that may open a type of slot.
func (s *Secret) fits(slotType string) bool {
	switch s.slotType {
	case typeKeyFile, typeKeyCommand:
		return slotType == typeKeyFile || slotType == typeKeyCommand
	case typePassphrase:
		if slotType == typeRecovery {
			_, err := decodeRecoveryKey(string(s.value()))
			return !errors.Is(err, ErrNotRecoveryKey)
		}
	}
	return slotType == s.slotType
}

// material returns the input to the key of a slot that the secret fits.
func (s *Secret) material(ctx context.Context, volume ID, slotType string, p slotParams) ([]byte, error) {
	switch {
	case s.wrapper != nil:
		return s.wrapper.Unwrap(ctx, volume, p.Wrapped)
	case slotType == typePassphrase:
		return p.Argon2id.stretch(s.value(), p.Salt), nil
	case s.slotType == typePassphrase:
		return decodeRecoveryKey(string(s.value()))
	}
	return bytes.Clone(s.value()), nil
}

// enrol fills in a new slot's parameters and returns the input to its key.
func (s *Secret) enrol(ctx context.Context, volume ID, p *slotParams) ([]byte, error) {
	if s.slotType == typePassphrase {
		p.Argon2id = new(defaultCost)
	}
	if s.wrapper == nil {
		return s.material(ctx, volume, s.slotType, *p)
	}
	key := randomKey()
	wrapped, err := s.wrapper.Wrap(ctx, volume, key)
	switch {
	case err != nil:
		return nil, err
	case len(wrapped) == 0 || len(wrapped) > maxWrappedSize:
		return nil, fmt.Errorf("the wrapped key has %d bytes, and the limits are 1 and %d", len(wrapped), maxWrappedSize)
	case reveals(wrapped, key):
		return nil, failure.WithHint(errors.New("the wrapped key holds the key in the clear"),
			"wrapping must encrypt: its result is stored in the keyring")
	}
	// A slot that can be written but not read would lock its owner out.
	back, err := s.wrapper.Unwrap(ctx, volume, wrapped)
	if err != nil {
		return nil, failure.New(failure.Failed, "the new slot would not open: %w", err)
	}
	defer clear(back)
	if subtle.ConstantTimeCompare(back, key) != 1 {
		return nil, errors.New("the new slot would not open: unwrapping did not give back the key that was wrapped")
	}
	p.Wrapped = wrapped
	return key, nil
}

// reveals catches a wrapper that only copies or encodes its input.
func reveals(wrapped, key []byte) bool {
	text := bytes.Join(bytes.Fields(wrapped), nil)
	return bytes.Contains(wrapped, key) ||
		bytes.Contains(bytes.ToLower(text), hex.AppendEncode(nil, key)) ||
		bytes.Contains(text, base64.RawStdEncoding.AppendEncode(nil, key))
}

package keys

import (
	"bytes"
	"context"
	"crypto/hpke"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// The types of slot that this release can open.
const (
	typePassphrase = "passphrase"
	typeKeyFile    = "key-file"
	typeKeyCommand = "key-command"
	typeRecovery   = "recovery"
	typeWrapped    = "wrap-command"
	typeVault      = "vault"
)

const (
	maxSlotName    = 64
	maxWrappedSize = 8 << 10
)

// slot has the same members for every type, which is what lets a release seal
// a new root key to a slot that it could not open.
type slot struct {
	Name          string          `json:"name"`
	Type          string          `json:"type"`
	Created       time.Time       `json:"created"`
	Params        json.RawMessage `json:"params"`
	PublicKey     []byte          `json:"public_key"`
	SealedSecrets []byte          `json:"sealed_secrets"`
	SealedRoot    []byte          `json:"sealed_root"`
}

// slotParams is what the known types keep in Params.
type slotParams struct {
	Salt     []byte      `json:"salt"`
	Argon2id *argon2Cost `json:"argon2id,omitempty"`
	Wrapped  []byte      `json:"wrapped,omitempty"`
}

// credentials is what a slot's secret unseals.
type credentials struct {
	private hpke.PrivateKey
	authKey []byte
}

func plainText(s string) bool {
	return s != "" && len(s) <= maxSlotName && utf8.ValidString(s) && strings.TrimSpace(s) == s &&
		!strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) })
}

func checkSlotName(name string) error {
	if !plainText(name) {
		return fmt.Errorf("the slot name %.70q is not 1 to %d bytes of printable text with no space at either end", name, maxSlotName)
	}
	return nil
}

func (s slot) known() bool {
	return slices.Contains([]string{typePassphrase, typeKeyFile, typeKeyCommand, typeRecovery, typeWrapped, typeVault}, s.Type)
}

// parameters returns the checked parameters, or none for an unknown type.
func (s *slot) parameters() (p slotParams, err error) {
	if !plainText(s.Type) {
		return p, errors.New("it has no valid type")
	}
	if !s.known() {
		return p, nil
	}
	if err := json.Unmarshal(s.Params, &p); err != nil {
		return p, fmt.Errorf("its parameters: %w", describeJSON(err))
	}
	switch {
	case len(p.Salt) != keySize:
		return p, fmt.Errorf("its salt has %d bytes, not %d", len(p.Salt), keySize)
	case len(p.Wrapped) > maxWrappedSize:
		return p, fmt.Errorf("its wrapped key has %d bytes, and the limit is %d", len(p.Wrapped), maxWrappedSize)
	case s.Type == typePassphrase:
		return p, p.Argon2id.validate()
	}
	return p, nil
}

func (s *slot) context(volume ID) []byte { return slices.Concat(volume[:], s.PublicKey) }

// newSlot makes a slot with a key pair of its own, still without the root key.
func newSlot(ctx context.Context, name string, secret *Secret, volume ID, authKey []byte) (slot, credentials, error) {
	params := slotParams{Salt: randomKey()}
	material, err := secret.enrol(ctx, volume, &params)
	if err != nil {
		return slot{}, credentials{}, err
	}
	defer clear(material)
	private, err := kem.GenerateKey()
	if err != nil {
		return slot{}, credentials{}, err
	}
	seed, err := private.Bytes()
	if err != nil {
		return slot{}, credentials{}, err
	}
	s := slot{Name: name, Type: secret.slotType, Created: now(), PublicKey: private.PublicKey().Bytes()}
	key, secrets := derive(material, params.Salt, labelSlot), slices.Concat(authKey, seed)
	defer clear(key)
	defer clear(secrets)
	s.SealedSecrets = seal(key, secrets, s.context(volume))
	s.Params, err = json.Marshal(params)
	return s, credentials{private, authKey}, err
}

// open unseals a slot. It returns ErrWrongSecret if the secret is not the slot's.
func (s *slot) open(ctx context.Context, secret *Secret, volume ID) (credentials, error) {
	params, err := s.parameters()
	if err != nil {
		return credentials{}, err
	}
	material, err := secret.material(ctx, volume, s.Type, params)
	if err != nil {
		return credentials{}, err
	}
	defer clear(material)
	key := derive(material, params.Salt, labelSlot)
	defer clear(key)
	secrets, err := unseal(key, s.SealedSecrets, s.context(volume))
	if err != nil || len(secrets) < keySize {
		return credentials{}, ErrWrongSecret
	}
	defer clear(secrets)
	private, err := kem.NewPrivateKey(bytes.Clone(secrets[keySize:]))
	return credentials{private, bytes.Clone(secrets[:keySize])}, err
}

package keys

import (
	"bytes"
	"context"
	"crypto/hmac"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/failure"
)

// Unlocked is an authentic keyring and the means to open it again, so that an
// update needs no second prompt and no key service. It is not safe for
// concurrent use. Printing it shows no key.
type Unlocked struct {
	*Keyring
	slot        string
	set         *Set
	credentials func() credentials // a function, which fmt cannot look into
	observer    func(Change)
}

// New returns the keyring of a new volume, with one generation and one slot,
// named "default". It writes nothing: call Save(path) for that.
func New(ctx context.Context, path string, cipher blockcipher.Algorithm, secret *Secret) (*Unlocked, error) {
	doc := &document{
		envelope: envelope{Format: formatName, Version: formatVersion, Requires: []string{}},
		Volume:   newID(),
		Cipher:   cipher,
	}
	first, creds, err := newSlot(ctx, "default", secret, doc.Volume, randomKey())
	if err != nil {
		return nil, err
	}
	doc.Slots = []slot{first}
	edit := &Edit{doc: doc, keys: make(map[ID][]byte), credentials: creds}
	id, err := edit.Rotate()
	if err != nil {
		return nil, err
	}
	defer clear(edit.keys[id]) // the result has its own copy
	return edit.finish(path)
}

// Unlock opens the keyring with the first slot that accepts the secret.
func (k *Keyring) Unlock(ctx context.Context, secret *Secret) (*Unlocked, error) {
	var cause error
	for _, s := range k.doc.Slots {
		if !secret.fits(s.Type) {
			continue
		}
		creds, err := s.open(ctx, secret, k.doc.Volume)
		if err == nil {
			return k.open(creds)
		}
		// Keep what says most: a service that is down matters more than a slot
		// that is someone else's.
		if cause == nil || errors.Is(cause, ErrWrongSecret) && errors.Unwrap(err) != nil || !errors.Is(err, ErrWrongSecret) {
			cause = err
		}
		// The next slot would only wait as long again.
		if ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded) {
			break
		}
	}
	if cause == nil {
		cause = fmt.Errorf("%w: there is no %s slot", ErrWrongSecret, secret.slotType)
	}
	err := fmt.Errorf("cannot unlock %s: %w", k.path, cause)
	if !errors.Is(err, ErrWrongSecret) {
		return nil, err
	}
	if secret.slotType == typePassphrase && len(bytes.TrimSpace(secret.value())) != len(secret.value()) {
		err = failure.WithHint(err, "the passphrase begins or ends with white space, which counts")
	} else if failure.HintOf(err) == "" {
		err = failure.WithHint(err, "its slots are %s", k.doc.describeSlots())
	}
	return nil, failure.WithCode(err, failure.WrongSecret)
}

func (d *document) describeSlots() string {
	var slots []string
	for _, s := range d.Slots {
		slots = append(slots, fmt.Sprintf("%q (%s)", s.Name, s.Type))
	}
	return strings.Join(slots, ", ")
}

// open authenticates the keyring and unseals its generations.
func (k *Keyring) open(creds credentials) (*Unlocked, error) {
	public := creds.private.PublicKey().Bytes()
	i := slices.IndexFunc(k.doc.Slots, func(s slot) bool { return bytes.Equal(s.PublicKey, public) })
	if i < 0 {
		return nil, failure.New(failure.WrongSecret, "%w: its slot in %s has just been changed or removed", ErrWrongSecret, k.path)
	}
	s := k.doc.Slots[i]
	root, err := s.openRoot(creds.private, k.doc.Volume)
	defer clear(root)
	if err != nil || !hmac.Equal(k.doc.MAC, mac(macKey(creds.authKey, root, k.doc.Volume), k.body)) {
		return nil, damaged(k.path, errors.New("the secret is right but the MAC is not, so the file was altered"))
	}
	set, err := k.doc.openGenerations(root)
	if err != nil {
		return nil, damaged(k.path, err)
	}
	return &Unlocked{Keyring: k, slot: s.Name, set: set, credentials: func() credentials { return creds }}, nil
}

// Set returns the generations' keys.
func (u *Unlocked) Set() *Set { return u.set }

// Slot returns the name of the slot that unlocked the keyring.
func (u *Unlocked) Slot() string { return u.slot }

// Reload reads the keyring again, to take in other processes' updates.
func (u *Unlocked) Reload() error {
	k, err := Load(u.path)
	if err != nil {
		return err
	}
	fresh, err := k.open(u.credentials())
	if err != nil {
		return err
	}
	u.become(fresh)
	return nil
}

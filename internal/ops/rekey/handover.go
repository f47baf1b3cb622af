package rekey

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"fmt"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/keys"
)

const handoverLabel = "tdefs v1 handover key"

// keysRequest hands a daemon keys, sealed under a generation that it has
// already. The owner of a store can listen on its socket without any secret.
type keysRequest struct {
	Under  keys.ID   `json:"under"`
	Set    []byte    `json:"set"`
	Pruned []keys.ID `json:"pruned"`
}

func handoverCipher(set *keys.Set, under keys.ID) (cipher.AEAD, error) {
	secret, ok := set.Key(under)
	if !ok {
		return nil, failure.New(failure.Failed, "the volume was mounted with another keyring: only one of the two has generation %s", under).
			WithHint("give the one that it was mounted with, with --keyring")
	}
	defer clear(secret)
	key, err := hkdf.Key(sha256.New, secret, nil, handoverLabel, 32)
	if err != nil {
		return nil, err
	}
	defer clear(key)
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func sealKeys(set *keys.Set, under keys.ID) ([]byte, error) {
	gcm, err := handoverCipher(set, under)
	if err != nil {
		return nil, err
	}
	encoded, err := set.MarshalBinary()
	if err != nil {
		return nil, err
	}
	defer clear(encoded)
	return gcm.Seal(nil, nil, encoded, nil), nil
}

// open returns the keys that were sent, given those that the daemon holds.
func (r keysRequest) open(held *keys.Set) (*keys.Set, error) {
	gcm, err := handoverCipher(held, r.Under)
	if err != nil {
		return nil, err
	}
	encoded, err := gcm.Open(nil, nil, r.Set, nil)
	if err != nil {
		return nil, fmt.Errorf("cannot open the keys that were handed over: %w", err)
	}
	defer clear(encoded)
	set := new(keys.Set)
	return set, set.UnmarshalBinary(encoded)
}

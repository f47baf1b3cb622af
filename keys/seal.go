package keys

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/hpke"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
)

// Each use of a key has a label of its own.
const (
	labelSlot       = "tdefs keyring 1 slot"
	labelRoot       = "tdefs keyring 1 root"
	labelGeneration = "tdefs keyring 1 generation"
	labelMAC        = "tdefs keyring 1 mac"
)

// kem is hybrid so that a stolen keyring is no weaker than a symmetric one,
// even before a quantum computer.
var kem = hpke.MLKEM1024P384()

func randomKey() []byte {
	key := make([]byte, keySize)
	rand.Read(key)
	return key
}

func derive(secret, salt []byte, label string) []byte {
	key, err := hkdf.Key(sha256.New, secret, salt, label, keySize)
	if err != nil {
		panic(err) // only for an output length that keySize is not
	}
	return key
}

func newGCM(key []byte) cipher.AEAD {
	block, err := aes.NewCipher(key)
	if err != nil {
		panic(err) // every key comes from derive
	}
	gcm, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		panic(err) // only for a block cipher other than AES
	}
	return gcm
}

func seal(key, plaintext, context []byte) []byte {
	return newGCM(key).Seal(nil, nil, plaintext, context)
}

func unseal(key, sealed, context []byte) ([]byte, error) {
	return newGCM(key).Open(nil, nil, sealed, context)
}

func mac(key, message []byte) []byte {
	h := hmac.New(sha256.New, key)
	h.Write(message)
	return h.Sum(nil)
}

// macKey needs both keys: anyone can seal a root key of their own to the
// slots, and a revoked slot's holder still knows the authentication key.
func macKey(authKey, root []byte, volume ID) []byte {
	both := slices.Concat(authKey, root)
	defer clear(both)
	return derive(both, volume[:], labelMAC)
}

func rootInfo(volume ID) []byte { return slices.Concat([]byte(labelRoot), volume[:]) }

// seal returns the file for a document and its generations' keys. Every write
// draws a new root key, so no caller can forget that a revocation needs one.
func (d *document) seal(authKey []byte, keys map[ID][]byte) ([]byte, error) {
	if err := d.validate(); err != nil {
		return nil, fmt.Errorf("the new keyring would be invalid: %w", err)
	}
	root := randomKey()
	defer clear(root)
	for i, s := range d.Slots {
		public, err := kem.NewPublicKey(s.PublicKey)
		if err == nil {
			d.Slots[i].SealedRoot, err = hpke.Seal(public, hpke.HKDFSHA256(), hpke.AES256GCM(), rootInfo(d.Volume), root)
		}
		if err != nil {
			return nil, fmt.Errorf("slot %q: %w", s.Name, err)
		}
	}
	generationKey := derive(root, d.Volume[:], labelGeneration)
	defer clear(generationKey)
	for i, g := range d.Generations {
		d.Generations[i].SealedKey = seal(generationKey, keys[g.ID], g.ID[:])
	}
	return d.encode(macKey(authKey, root, d.Volume))
}

// openRoot returns the root key that is sealed to a slot.
func (s *slot) openRoot(private hpke.PrivateKey, volume ID) ([]byte, error) {
	return hpke.Open(private, hpke.HKDFSHA256(), hpke.AES256GCM(), rootInfo(volume), s.SealedRoot)
}

// openGenerations returns the keys that a root key seals.
func (d *document) openGenerations(root []byte) (*Set, error) {
	generationKey := derive(root, d.Volume[:], labelGeneration)
	defer clear(generationKey)
	keys := make(map[ID][]byte)
	for _, g := range d.Generations {
		key, err := unseal(generationKey, g.SealedKey, g.ID[:])
		if err != nil {
			return nil, fmt.Errorf("generation %s does not open", g.ID)
		}
		defer clear(key)
		keys[g.ID] = key
	}
	return NewSet(d.Volume, d.Cipher, d.Current, keys)
}

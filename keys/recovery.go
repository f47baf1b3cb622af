package keys

import (
	"bytes"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"slices"
	"strings"
	"unicode"

	"github.com/tdefs/tdefs/internal/failure"
)

const (
	recoveryChecksumSize = 3
	recoveryLength       = (keySize + recoveryChecksumSize) * 8 / 5
	recoveryGroup        = 4
	// Crockford's alphabet leaves out the letters that handwriting confuses.
	recoveryAlphabet = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
)

var recoveryEncoding = base32.NewEncoding(recoveryAlphabet).WithPadding(base32.NoPadding)

// ErrNotRecoveryKey means that a text is too unlike a recovery key to be a
// mistyped one.
var ErrNotRecoveryKey = errors.New("not a recovery key")

// NewRecoveryKey returns a random secret, and its text for writing down.
func NewRecoveryKey() (secret *Secret, text string) {
	key := randomKey()
	defer clear(key)
	digits := recoveryEncoding.AppendEncode(nil, slices.Concat(key, recoveryChecksum(key)))
	groups := slices.Collect(slices.Chunk(digits, recoveryGroup))
	return newSecret(typeRecovery, key), string(bytes.Join(groups, []byte("-")))
}

// ParseRecoveryKey reads the text of NewRecoveryKey in either case, with any
// spaces and dashes. A copying mistake gives ErrWrongSecret.
func ParseRecoveryKey(text string) (*Secret, error) {
	key, err := decodeRecoveryKey(text)
	if err != nil {
		return nil, err
	}
	defer clear(key)
	return newSecret(typeRecovery, key), nil
}

func recoveryChecksum(key []byte) []byte {
	sum := sha256.Sum256(slices.Concat([]byte("tdefs recovery key"), key))
	return sum[:recoveryChecksumSize]
}

func recoveryDigit(r rune) rune {
	switch r = unicode.ToUpper(r); {
	case unicode.IsSpace(r) || unicode.Is(unicode.Dash, r):
		return -1
	case r == 'O':
		return '0'
	case r == 'I' || r == 'L':
		return '1'
	case r == 'U':
		return 'V'
	}
	return r
}

func decodeRecoveryKey(text string) ([]byte, error) {
	digits := strings.Map(recoveryDigit, text)
	// Up to one group too few or too many is still an attempt at one.
	if strings.Trim(digits, recoveryAlphabet) != "" ||
		len(digits) < recoveryLength-recoveryGroup || len(digits) > recoveryLength+recoveryGroup {
		return nil, ErrNotRecoveryKey
	}
	const hint = "a recovery key is 14 groups of 4 characters"
	if len(digits) != recoveryLength {
		return nil, failure.New(failure.WrongSecret, "%w: as a recovery key, it has %d characters, not %d",
			ErrWrongSecret, len(digits), recoveryLength).WithHint(hint)
	}
	raw, err := recoveryEncoding.DecodeString(digits)
	if err != nil || !bytes.Equal(raw[keySize:], recoveryChecksum(raw[:keySize])) {
		return nil, failure.New(failure.WrongSecret, "%w: as a recovery key, it is mistyped: the checksum does not match",
			ErrWrongSecret).WithHint(hint)
	}
	return raw[:keySize], nil
}

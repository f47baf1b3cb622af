package keys

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
)

// ID names a volume or a generation. Ids are random, because counters would
// collide after a restore or a clone.
type ID [16]byte

func newID() (id ID) {
	rand.Read(id[:])
	return id
}

// String returns the id as 32 hex digits.
func (id ID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText returns the id as 32 hex digits.
func (id ID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

// UnmarshalText reads 32 hex digits.
func (id *ID) UnmarshalText(text []byte) error {
	raw, err := hex.AppendDecode(nil, text)
	if err != nil || len(raw) != len(id) {
		return errors.New("an id must be 32 hex digits")
	}
	*id = ID(raw)
	return nil
}

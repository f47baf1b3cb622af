package attest

import (
	"bytes"
	"crypto/sha256"
	"testing"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/keys"
)

// The expected MAC was computed from docs/format.md with Python's hmac module.
// Backups outlive releases, so it must never change.
func TestSeal(t *testing.T) {
	const want = "8de3681ab3709979032fd2dbf7d0b205b15d7a88f987ecf1a5c227c77eb9093c"
	older, inKeyring, newer, unknown := keys.ID{1}, keys.ID{2}, keys.ID{3}, keys.ID{4}
	generations := map[keys.ID][]byte{}
	for _, id := range []keys.ID{older, inKeyring, newer} {
		generations[id] = bytes.Repeat(id[:1], 32)
	}
	set, err := keys.NewSet(keys.ID{9}, blockcipher.Algorithms()[0], newer, generations)
	if err != nil {
		t.Fatal(err)
	}
	digest := sha256.Sum256([]byte("manifest"))

	seal, err := Make(set, digest, older, inKeyring, unknown)
	if err != nil || seal != (Seal{inKeyring, want}) || seal.Check(set, digest) != nil {
		t.Fatalf("got %+v, %v", seal, err)
	}
	if seal.Check(set, sha256.Sum256([]byte("another"))) == nil {
		t.Error("the seal fits another manifest")
	}
	for _, forged := range []Seal{{}, {inKeyring, ""}, {inKeyring, want[:62]}, {older, want}, {unknown, want}, {unknown, ""}} {
		if forged.Check(set, digest) == nil {
			t.Errorf("%+v passes", forged)
		}
	}
}

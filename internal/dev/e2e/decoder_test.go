package e2e

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/crypto/xts"

	"github.com/tdefs/tdefs/keys"
)

// The decoder here follows docs/format.md. It takes the generations' keys from
// package keys, whose own tests decode the keyring, and nothing else from tdefs.
func TestFormat1DecodesAsDocumented(t *testing.T) {
	t.Parallel()
	s := unpackSample(t)
	secret, err := hex.DecodeString(sampleKey)
	must(t, err)
	for i, name := range ciphers {
		t.Run(name, func(t *testing.T) {
			keyring, err := keys.Load(filepath.Join(s.dir, name, "keyring.json"))
			must(t, err)
			unlocked, err := keyring.Unlock(t.Context(), keys.FileKey([32]byte(secret)))
			must(t, err)
			for file, want := range sampleFiles() {
				stored := readFile(t, filepath.Join(s.dir, name, "data", file))
				if got := decode(t, stored, byte(i+1), unlocked.Set()); !bytes.Equal(got, want) {
					t.Errorf("%s decodes wrongly", file)
				}
			}
		})
	}
}

func decode(t *testing.T, stored []byte, cipherID byte, set *keys.Set) []byte {
	if len(stored) == 0 {
		return nil
	}
	key := decodeHeader(t, stored[:8192], cipherID, set)
	size := max(0, len(stored)-8208)
	cells := stored[8192:][:(size+15)/16*16]
	plain := make([]byte, len(cells))

	if cipherID <= 2 {
		c, err := xts.NewCipher(aes.NewCipher, key)
		must(t, err)
		for at := 0; at < len(cells); at += 8192 {
			c.Decrypt(plain[at:], cells[at:min(at+8192, len(cells))], uint64(at/8192))
		}
	} else {
		c, err := aes.NewCipher(key)
		must(t, err)
		cipher.NewCTR(c, make([]byte, 16)).XORKeyStream(plain, cells)
	}
	for at := 0; at < len(cells); at += 16 {
		if [16]byte(cells[at:]) == [16]byte{} {
			clear(plain[at : at+16])
		}
	}
	return plain[:size]
}

// decodeHeader returns the file key, having built the whole header anew from
// its ids and found it equal.
func decodeHeader(t *testing.T, header []byte, cipherID byte, set *keys.Set) []byte {
	volume, generation, file := set.Volume(), header[48:64], header[64:80]
	secret, ok := set.Key(keys.ID(generation))
	if !ok {
		t.Fatalf("the keyring lacks generation %x", generation)
	}
	derive := func(label string, length int) []byte {
		key, err := hkdf.Key(sha256.New, secret, nil, label+string(slices.Concat([]byte{0, cipherID}, volume[:], file)), length)
		must(t, err)
		return key
	}

	want := append([]byte("\x89TDEFS\r\n"), 1, 0, cipherID, 0)
	for _, field := range []uint32{8192, 8192, 0, 0, 0} {
		want = binary.LittleEndian.AppendUint32(want, field)
	}
	want = slices.Concat(want, volume[:], generation, file, make([]byte, 396))
	mac := hmac.New(sha256.New, derive("tdefs v1 header key", 32))
	mac.Write(want)
	want = mac.Sum(want)
	want = binary.LittleEndian.AppendUint32(want, crc32.Checksum(want, crc32.MakeTable(crc32.Castagnoli)))
	want = append(want, make([]byte, 4096-512)...)
	if !bytes.Equal(header, slices.Concat(want, want)) {
		t.Fatalf("the header is not as documented:\ngot  %x\nwant %x", header[:512], want[:512])
	}
	return derive("tdefs v1 file key", []int{64, 32, 32, 16}[cipherID-1])
}

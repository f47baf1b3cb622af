// Package tweak says which key and which position encrypt each byte of a tdefs
// file. It does no I/O.
//
// # Position
//
// The plaintext byte at offset o lies in block o/8192, and in cell (o%8192)/16
// of that block. Package blockcipher makes the XTS tweak or the CTR counter
// from the two.
//
// # Keys
//
// Both of a file's keys come from HKDF-SHA-256 (RFC 5869, extract and expand).
// The secret is the generation's key, the salt is empty, and the info is
//
//	label | 0x00 | algorithm (1 byte) | volume id (16 bytes) | file id (16 bytes)
//
// with these ASCII labels and output lengths:
//
//	key         label                   bytes
//	file key    "tdefs v1 file key"     the algorithm's key size: 64, 32, 32 or 16
//	header key  "tdefs v1 header key"   32
//
// The algorithm byte is 1 for aes-256-xts, 2 for aes-128-xts, 3 for
// aes-256-ctr and 4 for aes-128-ctr. No path or inode number goes in, so a
// stored file can be renamed, linked and copied.
package tweak

import (
	"crypto/hkdf"
	"crypto/sha256"
	"fmt"

	"github.com/tdefs/tdefs/blockcipher"
)

const (
	// BlockSize is the length in bytes of a block, which is one XTS data unit.
	BlockSize = 8192
	// CellSize is the length in bytes of a cell, which is one AES block.
	CellSize = 16
)

const (
	fileKeyLabel   = "tdefs v1 file key"
	headerKeyLabel = "tdefs v1 header key"

	headerKeySize        = 32
	minGenerationKeySize = 32
)

// Locate returns the block, and the cell within it, that hold the plaintext
// byte at offset. It panics if offset is negative.
func Locate(offset int64) (block uint64, cell int) {
	if offset < 0 {
		panic("tweak: negative offset")
	}
	return uint64(offset / BlockSize), int(offset % BlockSize / CellSize)
}

// FileKey derives the key that encrypts a file's content, for
// [blockcipher.New]. The generation's key has at least 32 bytes.
func FileKey(generationKey []byte, a blockcipher.Algorithm, volume, file [16]byte) ([]byte, error) {
	return derive(generationKey, fileKeyLabel, a, volume, file, a.KeySize())
}

// HeaderKey derives the 32-byte key that authenticates a file's header.
func HeaderKey(generationKey []byte, a blockcipher.Algorithm, volume, file [16]byte) ([]byte, error) {
	return derive(generationKey, headerKeyLabel, a, volume, file, headerKeySize)
}

func derive(secret []byte, label string, a blockcipher.Algorithm, volume, file [16]byte, size int) ([]byte, error) {
	if a.KeySize() == 0 {
		return nil, fmt.Errorf("unknown %v", a)
	}
	if len(secret) < minGenerationKeySize {
		return nil, fmt.Errorf("a generation key needs at least %d bytes, not %d", minGenerationKeySize, len(secret))
	}
	info := label + string([]byte{0, byte(a)}) + string(volume[:]) + string(file[:])
	return hkdf.Key(sha256.New, secret, nil, info, size)
}

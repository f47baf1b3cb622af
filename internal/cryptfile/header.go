package cryptfile

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/keys"
	"github.com/tdefs/tdefs/tweak"
)

// The sizes of a stored file's parts.
const (
	HeaderSize  = 8192
	TrailerSize = tweak.CellSize
	// Overhead is how much longer a stored file is than its content.
	Overhead = HeaderSize + TrailerSize
)

// The layout of one copy of the header; docs/format.md describes it.
const (
	magic         = "\x89TDEFS\r\n"
	formatVersion = 1

	atVersion    = 8
	atCipher     = 10
	atDataOffset = 12
	atBlockSize  = 16
	atRequired   = 20
	atReadOnly   = 24
	atVolume     = 32
	atGeneration = 48
	atFile       = 64
	atMAC        = 476
	atChecksum   = 508
	copySize     = 512
	secondCopy   = 4096
)

// Why a file cannot be opened.
var (
	ErrDamaged           = errors.New("damaged header")
	ErrNotEncrypted      = errors.New("no tdefs header: the file is not encrypted, or its start was overwritten")
	ErrOtherVolume       = errors.New("the file belongs to another volume")
	ErrMissingGeneration = errors.New("the keyring lacks the file's generation")
	ErrNewerFormat       = errors.New("the file needs a newer tdefs")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Header says which key a file is encrypted under.
type Header struct {
	Cipher     blockcipher.Algorithm
	Volume     keys.ID
	Generation keys.ID
	File       keys.ID
	// ReadOnly holds features that a release must know before it may write.
	// None is defined.
	ReadOnly uint32
}

// marshal returns one copy of the header.
func (h Header) marshal(generationKey []byte) ([]byte, error) {
	b := make([]byte, copySize)
	copy(b, magic)
	binary.LittleEndian.PutUint16(b[atVersion:], formatVersion)
	b[atCipher] = byte(h.Cipher)
	binary.LittleEndian.PutUint32(b[atDataOffset:], HeaderSize)
	binary.LittleEndian.PutUint32(b[atBlockSize:], tweak.BlockSize)
	binary.LittleEndian.PutUint32(b[atReadOnly:], h.ReadOnly)
	copy(b[atVolume:], h.Volume[:])
	copy(b[atGeneration:], h.Generation[:])
	copy(b[atFile:], h.File[:])
	mac, err := h.mac(b, generationKey)
	if err != nil {
		return nil, err
	}
	copy(b[atMAC:], mac)
	binary.LittleEndian.PutUint32(b[atChecksum:], crc32.Checksum(b[:atChecksum], castagnoli))
	return b, nil
}

func (h Header) mac(b, generationKey []byte) ([]byte, error) {
	key, err := tweak.HeaderKey(generationKey, h.Cipher, h.Volume, h.File)
	if err != nil {
		return nil, err
	}
	defer clear(key)
	mac := hmac.New(sha256.New, key)
	mac.Write(b[:atMAC])
	return mac.Sum(nil), nil
}

// parseHeader reads one copy, which may be cut short. It needs no key.
func parseHeader(b []byte) (Header, error) {
	switch {
	case !bytes.HasPrefix(b, []byte(magic)):
		return Header{}, ErrNotEncrypted
	case len(b) < copySize:
		return Header{}, fmt.Errorf("%w: cut short", ErrDamaged)
	case binary.LittleEndian.Uint32(b[atChecksum:]) != crc32.Checksum(b[:atChecksum], castagnoli):
		return Header{}, fmt.Errorf("%w: wrong checksum", ErrDamaged)
	}
	if v := binary.LittleEndian.Uint16(b[atVersion:]); v != formatVersion {
		return Header{}, fmt.Errorf("%w: format %d", ErrNewerFormat, v)
	}
	if features := binary.LittleEndian.Uint32(b[atRequired:]); features != 0 {
		return Header{}, fmt.Errorf("%w: features %#x", ErrNewerFormat, features)
	}
	if binary.LittleEndian.Uint32(b[atDataOffset:]) != HeaderSize ||
		binary.LittleEndian.Uint32(b[atBlockSize:]) != tweak.BlockSize {
		return Header{}, fmt.Errorf("%w: another data offset or block size", ErrNewerFormat)
	}
	return Header{
		Cipher:     blockcipher.Algorithm(b[atCipher]),
		Volume:     keys.ID(b[atVolume:]),
		Generation: keys.ID(b[atGeneration:]),
		File:       keys.ID(b[atFile:]),
		ReadOnly:   binary.LittleEndian.Uint32(b[atReadOnly:]),
	}, nil
}

// verify checks the copy b, which parsed as h, against the volume's keys.
func (h Header) verify(b []byte, k Keys) error {
	if h.Volume != k.Volume() {
		return fmt.Errorf("%w, %s", ErrOtherVolume, h.Volume)
	}
	key, ok := k.Key(h.Generation)
	if !ok {
		return fmt.Errorf("%w, %s", ErrMissingGeneration, h.Generation)
	}
	defer clear(key)
	if h.Cipher != k.Cipher() {
		return fmt.Errorf("%w: not the volume's cipher", ErrDamaged)
	}
	mac, err := h.mac(b, key)
	if err != nil {
		return err
	}
	if !hmac.Equal(mac, b[atMAC:atChecksum]) {
		return fmt.Errorf("%w: wrong MAC", ErrDamaged)
	}
	return nil
}

// fileKey derives the file's key, which the caller must wipe.
func (h Header) fileKey(k Keys) ([]byte, error) {
	generationKey, ok := k.Key(h.Generation)
	if !ok {
		return nil, fmt.Errorf("%w, %s", ErrMissingGeneration, h.Generation)
	}
	defer clear(generationKey)
	return tweak.FileKey(generationKey, h.Cipher, h.Volume, h.File)
}

func (h Header) cipher(k Keys) (*blockcipher.Cipher, error) {
	key, err := h.fileKey(k)
	if err != nil {
		return nil, err
	}
	defer clear(key)
	return blockcipher.New(h.Cipher, key)
}

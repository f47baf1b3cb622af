package keyguard

import (
	"encoding/binary"
	"os"

	"github.com/tdefs/tdefs/keys"
)

// The memory holds a header and two halves. A copy goes into the half that is
// not in use, and then the header is switched, so a kill leaves a whole copy.
const (
	halfSize   = 1 << 20 // the limit of a keyring
	headerSize = 8       // the copy's offset and its size, 32 bits each
)

func readHeader(memory *os.File) (offset, size int64) {
	var header [headerSize]byte
	if _, err := memory.ReadAt(header[:], 0); err != nil {
		return 0, 0
	}
	return int64(binary.LittleEndian.Uint32(header[:])), int64(binary.LittleEndian.Uint32(header[4:]))
}

func remember(memory *os.File, keyring *keys.Keyring) error {
	if memory == nil {
		return nil
	}
	data, offset := keyring.Bytes(), int64(headerSize)
	if used, _ := readHeader(memory); used == offset {
		offset += halfSize
	}
	if _, err := memory.WriteAt(data, offset); err != nil {
		return err
	}
	_, err := memory.WriteAt(binary.LittleEndian.AppendUint64(nil, uint64(len(data))<<32|uint64(offset)), 0)
	return err
}

// recall returns nil if the memory holds no keyring.
func recall(memory *os.File, path string) *keys.Keyring {
	if memory == nil {
		return nil
	}
	offset, size := readHeader(memory)
	data := make([]byte, min(size, halfSize))
	if _, err := memory.ReadAt(data, offset); err != nil {
		return nil
	}
	keyring, _ := keys.Parse(path, data) // nil if it is none
	return keyring
}

package keyguard

import (
	"encoding/binary"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/keys"
)

// The memory holds a header and two halves. A copy goes into the half that is
// not in use, and then the header is switched, so a kill leaves a whole copy.
const (
	halfSize   = 1 << 20 // the limit of a keyring
	headerSize = 16
)

type header struct {
	Offset, Size uint32
	Device       uint64 // on which the keyring was
}

// readHeader returns zeros for an empty memory.
func readHeader(memory *os.File) (h header) {
	_ = binary.Read(io.NewSectionReader(memory, 0, headerSize), binary.NativeEndian, &h) // it fills all or nothing
	return h
}

func remember(memory *os.File, keyring *keys.Keyring, device uint64) error {
	if memory == nil {
		return nil
	}
	data := keyring.Bytes()
	next, spare := uint32(headerSize), uint32(headerSize+halfSize)
	if readHeader(memory).Offset == next {
		next, spare = spare, next
	}
	if _, err := memory.WriteAt(data, int64(next)); err != nil {
		return err
	}
	err := binary.Write(io.NewOffsetWriter(memory, 0), binary.NativeEndian, header{next, uint32(len(data)), device})
	if err != nil {
		return err
	}
	// The copy before may have a slot that was revoked or a key that was pruned.
	return unix.Fallocate(int(memory.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(spare), halfSize)
}

// recall returns nil if the memory holds no keyring.
func recall(memory *os.File, path string) (keyring *keys.Keyring, device uint64) {
	if memory == nil {
		return nil, 0
	}
	h := readHeader(memory)
	data := make([]byte, min(h.Size, halfSize))
	if _, err := memory.ReadAt(data, int64(h.Offset)); err != nil {
		return nil, 0
	}
	keyring, _ = keys.Parse(path, data) // nil if it is none
	return keyring, h.Device
}

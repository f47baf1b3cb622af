package keys

import (
	"errors"
	"fmt"
	"runtime/debug"

	"golang.org/x/crypto/argon2"
)

const (
	maxArgon2Memory  = 1 << 20 // KiB
	maxArgon2Passes  = 16
	maxArgon2Lanes   = 16
	maxArgon2Work    = 16 << 20 // KiB times passes, over all slots
	minArgon2LaneKiB = 8
)

type argon2Cost struct {
	MemoryKiB uint64 `json:"memory_kib"`
	Passes    uint64 `json:"passes"`
	Lanes     uint64 `json:"lanes"`
}

// defaultCost is the second recommendation of RFC 9106, section 4.
var defaultCost = argon2Cost{MemoryKiB: 64 << 10, Passes: 3, Lanes: 4}

func (c *argon2Cost) validate() error {
	switch {
	case c == nil:
		return errors.New("it has no Argon2 parameters")
	case c.Passes < 1 || c.Passes > maxArgon2Passes:
		return fmt.Errorf("it asks for %d Argon2 passes, and the limits are 1 and %d", c.Passes, maxArgon2Passes)
	case c.Lanes < 1 || c.Lanes > maxArgon2Lanes:
		return fmt.Errorf("it asks for %d Argon2 lanes, and the limits are 1 and %d", c.Lanes, maxArgon2Lanes)
	case c.MemoryKiB < minArgon2LaneKiB*c.Lanes || c.MemoryKiB > maxArgon2Memory:
		return fmt.Errorf("it asks for %d KiB of Argon2 memory, and the limits are %d and %d",
			c.MemoryKiB, minArgon2LaneKiB*c.Lanes, maxArgon2Memory)
	}
	return nil
}

func (c *argon2Cost) work() uint64 { return c.MemoryKiB * c.Passes }

func (c *argon2Cost) stretch(passphrase, salt []byte) []byte {
	// The caller may go on to serve a mount for months, in far less memory.
	defer debug.FreeOSMemory()
	return argon2.IDKey(passphrase, salt, uint32(c.Passes), uint32(c.MemoryKiB), uint8(c.Lanes), keySize)
}

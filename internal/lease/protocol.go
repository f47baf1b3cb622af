package lease

import (
	"encoding/binary"
	"fmt"

	"golang.org/x/sys/unix"
)

// The other half of this file is preload/src/protocol.h.
const (
	protocol = 1
	// Ioctl is the number of a request.
	Ioctl         = 0x4030e5d7
	addressPrefix = "tdefs-lease/"
	pageSize      = 4096
	counterShards = 64
)

type operation uint32

const (
	opProbe operation = iota
	opPledge
	opLease
	opPledgeAndLease
	opWithdraw
	opMap
)

type request struct {
	Protocol  uint32
	Operation operation
	// Network is the inode of the caller's network namespace, or 0 if it cannot tell.
	Network uint64
	Address [16]byte
	Token   [16]byte
}

type grant struct {
	Token     [16]byte
	KeyLength uint32
	Key       [64]byte
}

func parseRequest(payload []byte) (r request, err error) {
	if n, err := binary.Decode(payload, binary.NativeEndian, &r); err != nil || n != len(payload) {
		return r, fmt.Errorf("a lease request of %d bytes: %w", len(payload), unix.EINVAL)
	}
	switch {
	case r.Protocol != protocol:
		return r, fmt.Errorf("the library is of another release: %w", unix.EPROTO)
	case r.Operation > opMap:
		return r, fmt.Errorf("unknown lease request %d: %w", r.Operation, unix.EINVAL)
	}
	return r, nil
}

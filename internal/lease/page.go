package lease

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"golang.org/x/sys/unix"
)

// serverState is what holders know of the daemon.
type serverState struct {
	thread  atomic.Uint32
	recalls atomic.Uint32
}

// counters is what holders have done. Each adds to one shard.
type counters [counterShards]struct {
	reads, writes, syncs, bytesRead, bytesWritten atomic.Int64
	_                                             [24]byte
}

// A page is shared memory that holds a T.
type page[T cryptfile.Shared | serverState | counters] struct {
	state *T
	fd    int
	// writable says whether holders can map it for writing.
	writable bool
	memory   []byte
}

// newPage seals the page, since a holder could open its descriptor again with
// more access, or cut it short under the daemon's feet.
func newPage[T cryptfile.Shared | serverState | counters](writable bool) (*page[T], error) {
	fd, err := unix.MemfdCreate("tdefs-lease", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("make shared memory: %w", err)
	}
	p := &page[T]{fd: fd, writable: writable}
	seals := unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL
	if !writable {
		seals |= unix.F_SEAL_FUTURE_WRITE
	}
	if err = unix.Ftruncate(fd, pageSize); err == nil {
		p.memory, err = unix.Mmap(fd, 0, pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
	}
	if err != nil {
		p.close()
		return nil, fmt.Errorf("make shared memory: %w", err)
	}
	p.state = (*T)(unsafe.Pointer(&p.memory[0]))
	return p, nil
}

func (p *page[T]) close() {
	_ = unix.Munmap(p.memory) // it may not be mapped
	_ = unix.Close(p.fd)
}

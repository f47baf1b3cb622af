package tree

import (
	"bytes"
	"errors"
	"math"
	"os"
	"sync"
	"sync/atomic"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"golang.org/x/sys/unix"
)

// A store through a shared mapping stays in the kernel's cache, and no request
// tells of it, so the stored file still has a hole there. A copy that skipped
// the hole would lose the store. But the kernel must have read the page first,
// and a mapping needs a handle that is open for reading and writing. While there
// is one, the holes that the kernel has read count as data.

// smallestHole is the least block size of a backing file system.
const smallestHole = 1024

var (
	zeros    [smallestHole]byte
	pageSize = int64(os.Getpagesize())
)

// mappings says where a node may have data that only the kernel holds.
type mappings struct {
	// handles counts those that allow a writable mapping.
	handles atomic.Int32

	mu sync.Mutex
	// tracked is set if this process has seen all of the kernel's reads.
	tracked bool
	// The pages with zeros that the kernel has read lie between from and to.
	from, to int64
}

func (m *mappings) track() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tracked, m.from, m.to = true, 0, 0
}

// span returns an empty range if the stored file has all the data.
func (m *mappings) span() (from, to int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.handles.Load() == 0:
		return 0, 0
	case !m.tracked:
		return 0, math.MaxInt64
	}
	return m.from, m.to
}

// AddMappable counts handles, opened or closed, that allow a writable mapping.
func (n *Node) AddMappable(delta int32) { n.mappings.handles.Add(delta) }

// KernelRead must be told of the content that the kernel is given.
func (n *Node) KernelRead(content []byte, offset int64) {
	first, last := -1, -1
	for at := 0; at < len(content); at += smallestHole {
		if part := content[at:min(len(content), at+smallestHole)]; bytes.Equal(part, zeros[:len(part)]) {
			if last = at; first < 0 {
				first = at
			}
		}
	}
	// The rest of a large last page may become a hole when the file grows.
	if end := offset + int64(len(content)); pageSize > 4096 && end%pageSize != 0 && len(content) > 0 {
		if last = len(content) - 1; first < 0 {
			first = last
		}
	}
	if first < 0 {
		return
	}
	from, to := (offset+int64(first))&^(pageSize-1), (offset+int64(last))&^(pageSize-1)+pageSize
	m := &n.mappings
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.from == m.to {
		m.from = from
	}
	m.from, m.to = min(m.from, from), max(m.to, to)
}

// SeekData is file.SeekData, for the node's file as its users see it.
func (n *Node) SeekData(file *cryptfile.File, offset int64) (int64, error) {
	from, to := n.mappings.span()
	at, err := file.SeekData(offset)
	if mapped := max(from, offset); offset >= 0 && mapped < min(to, file.Size()) && (errors.Is(err, unix.ENXIO) || err == nil && mapped < at) {
		return mapped, nil
	}
	return at, err
}

// SeekHole is file.SeekHole, for the node's file as its users see it.
func (n *Node) SeekHole(file *cryptfile.File, offset int64) (int64, error) {
	from, to := n.mappings.span()
	at, err := file.SeekHole(offset)
	if err != nil || at < from || at >= to {
		return at, err
	}
	if size := file.Size(); to >= size {
		return size, nil
	}
	return file.SeekHole(to)
}

package lease

import (
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maxLent bounds the files that are lent at once. Each takes a descriptor and a mapping.
const maxLent = 16384

// Kernel is how the kernel is told what holders did behind its back.
type Kernel interface {
	InvalidateAttributes(node uint64)
	// RaiseSize makes the kernel's size of a file at least size. last is the byte before that.
	RaiseSize(node uint64, size int64, last byte)
}

// Table is the leases of one mount. A nil Table grants none.
type Table struct {
	kernel   Kernel
	log      *slog.Logger
	server   *page[serverState]
	counters *page[counters]
	stop     func()
	// network is the inode of the daemon's network namespace.
	network       uint64
	readOnlyMount func() (*os.File, error)
	limit         int64

	started      atomic.Bool
	lent, leases atomic.Int64
	mountBytes   atomic.Int64
	warned       sync.Map // of the reasons for a refusal that have been logged

	// mu guards files, and each file's count of users.
	mu    sync.RWMutex
	files map[uint64]*file
}

// NewTable returns the table for a store's data directory, which must stay open until Close.
func NewTable(data *os.File, kernel Kernel, log *slog.Logger) (*Table, error) {
	var network unix.Stat_t
	if err := unix.Stat(ownNetwork, &network); err != nil {
		return nil, &os.PathError{Op: "stat", Path: ownNetwork, Err: err}
	}
	var descriptors unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &descriptors); err != nil {
		return nil, err
	}
	t := &Table{
		kernel: kernel, log: log, network: network.Ino, files: map[uint64]*file{},
		limit:         int64(min(maxLent, descriptors.Cur/4)),
		readOnlyMount: sync.OnceValues(func() (*os.File, error) { return mountReadOnly(data) }),
	}
	var err error
	if t.server, err = newPage[serverState](false); err != nil {
		return nil, err
	}
	if t.counters, err = newPage[counters](true); err == nil {
		if t.stop, err = showAlive(&t.server.state.thread); err == nil {
			return t, nil
		}
		t.counters.close()
	}
	t.server.close()
	return nil, err
}

// Start begins to grant leases. Every handle that an earlier server left must be open by then.
func (t *Table) Start() {
	if t != nil {
		t.started.Store(true)
	}
}

// Suspend ends all leases as the daemon's death would, so that another server can
// take over. If none does, resume lets this one go on.
func (t *Table) Suspend() (resume func()) {
	if t == nil {
		return func() {}
	}
	thread := t.server.state.thread.Swap(0)
	return func() { t.server.state.thread.Store(thread) }
}

// Close ends all leases for good, and waits for no holder. Stats still works.
func (t *Table) Close() {
	if t != nil {
		t.stop()
	}
}

// Recalled is told that a re-key may have ended a node's loan. Holders then close
// the replaced file at their next call on any file, which frees its space.
func (t *Table) Recalled(node uint64) {
	if f := t.file(node); f != nil {
		f.change(func() {})
		t.server.state.recalls.Add(1)
	}
}

func (t *Table) file(node uint64) *file {
	if t == nil {
		return nil
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.files[node]
}

// Lent reports whether a node's size and times may change without the kernel's knowledge.
func (t *Table) Lent(node uint64) bool {
	f := t.file(node)
	return f != nil && f.lent.Load()
}

// Resize runs truncate, so that the kernel is never told an older size after it.
func (t *Table) Resize(node uint64, truncate func() error) error {
	if f := t.file(node); f != nil {
		f.telling.Lock()
		defer f.telling.Unlock()
	}
	return truncate()
}

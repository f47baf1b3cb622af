package fusefs

import (
	"maps"
	"slices"
	"sync"
)

// handles holds the open things that the kernel has numbers for.
type handles[T openFile | openDir] struct {
	kind    recordKind
	records *records
	// reopen returns nil if it fails.
	reopen func(record) *T

	// reopening guards inherited, and is taken before mu.
	reopening sync.Mutex
	// inherited lists an earlier server's handles until they are opened again,
	// which no request waits for but their own.
	inherited map[uint64]record

	mu   sync.RWMutex
	open map[uint64]*T
}

func newHandles[T openFile | openDir](kind recordKind, rs *records, reopen func(record) *T) *handles[T] {
	return &handles[T]{kind: kind, records: rs, reopen: reopen, inherited: map[uint64]record{}, open: map[uint64]*T{}}
}

// add numbers a handle after the request that opened it. The kernel uses no such
// number twice, whichever server answers.
func (h *handles[T]) add(request, node uint64, flags uint32, handle *T) uint64 {
	h.records.put(record{recordKey: recordKey{h.kind, request}, node: node, flags: flags})
	h.set(request, handle)
	return request
}

func (h *handles[T]) set(id uint64, handle *T) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.open[id] = handle
}

func (h *handles[T]) find(id uint64) *T {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.open[id]
}

// get returns nil if there is no such handle, or it cannot be opened again.
func (h *handles[T]) get(id uint64) *T {
	if handle := h.find(id); handle != nil {
		return handle
	}
	h.reopening.Lock()
	defer h.reopening.Unlock()
	if r, inherited := h.inherited[id]; inherited {
		if handle := h.reopen(r); handle != nil {
			delete(h.inherited, id)
			h.set(id, handle)
		}
	}
	return h.find(id)
}

// remove returns nil for a handle that was never opened again.
func (h *handles[T]) remove(id uint64) *T {
	h.records.remove(h.kind, id)
	h.reopening.Lock()
	delete(h.inherited, id)
	h.reopening.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	handle := h.open[id]
	delete(h.open, id)
	return handle
}

// reopenAll does not wait for a handle to be used: the kernel may forget a
// failed write-back of a file that nobody has open.
func (h *handles[T]) reopenAll() {
	h.reopening.Lock()
	ids := slices.Collect(maps.Keys(h.inherited))
	h.reopening.Unlock()
	for _, id := range ids {
		h.get(id)
	}
}

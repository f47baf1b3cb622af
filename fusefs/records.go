package fusefs

import (
	"encoding/binary"
	"log/slog"
	"sync"

	"github.com/tdefs/tdefs/internal/shm"
)

// A record is something that the next server must know, besides the tree.
// Changing its layout needs a new keeper.Version.
type record struct {
	recordKey
	node uint64
	// flags are those that a handle was opened with, and marks whatever else is true of it.
	flags, marks uint32
}

type recordKey struct {
	kind recordKind
	id   uint64
}

type recordKind uint64

const (
	// A handle's id is the number of the request that opened it.
	fileHandle recordKind = iota + 1
	dirHandle
	// staleCache has a node's id; see staleCaches.
	staleCache
	// exchange has the number of a request that exchanges two names, and the node
	// that had the first of them before.
	exchange
)

// records is safe for concurrent use. Without a table, it keeps nothing.
type records struct {
	log   *slog.Logger
	table *shm.Table

	mu   sync.Mutex // guards the table's content and refs
	refs map[recordKey]shm.Ref
}

var order = binary.NativeEndian

// load starts to use a table, and returns what is in it.
func (rs *records) load(table *shm.Table) (found []record) {
	rs.table, rs.refs = table, make(map[recordKey]shm.Ref, table.Len())
	for ref, b := range table.All() {
		r := record{
			recordKey{recordKind(order.Uint64(b)), order.Uint64(b[8:])},
			order.Uint64(b[16:]), order.Uint32(b[24:]), order.Uint32(b[28:]),
		}
		rs.refs[r.recordKey], found = ref, append(found, r)
	}
	return found
}

func (rs *records) put(r record) {
	if rs.table == nil {
		return
	}
	b := make([]byte, 0, 32)
	for _, field := range []uint64{uint64(r.kind), r.id, r.node} {
		b = order.AppendUint64(b, field)
	}
	b = order.AppendUint32(order.AppendUint32(b, r.flags), r.marks)
	rs.mu.Lock()
	defer rs.mu.Unlock()
	ref := rs.refs[r.recordKey]
	if err := rs.table.Put(&ref, b); err != nil {
		rs.log.Error("a handle would be lost if the server were replaced", "error", err)
	}
	rs.refs[r.recordKey] = ref
}

func (rs *records) remove(kind recordKind, id uint64) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if ref, found := rs.refs[recordKey{kind, id}]; found {
		rs.table.Delete(&ref)
		delete(rs.refs, recordKey{kind, id})
	}
}

func (rs *records) close() error {
	if rs.table == nil {
		return nil
	}
	return rs.table.Close()
}

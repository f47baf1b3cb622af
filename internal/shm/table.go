// Package shm keeps records in shared memory, so that they outlive the process
// that wrote them. A process may be killed at any instruction, and each record
// is then whole, in either its old or its new state. It touches no disk.
package shm

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/keeper"
)

const (
	// The memory grows by chunks, which are cut into cells of whole units.
	chunkSize     = 1 << 20
	unit          = 32
	unitsPerChunk = chunkSize / unit
	maxUnits      = 256
	headerSize    = int(unsafe.Sizeof(header{}))

	// MaxRecord is the size of the largest record.
	MaxRecord = maxUnits*unit - headerSize
)

// A header starts each cell. A cell keeps its size for ever.
type header struct {
	units  uint16 // 0 past a chunk's last cell
	length uint16
	live   atomic.Uint32
}

// A Ref is where a record is, counted in units. The zero Ref is no record.
type Ref uint32

// Table is a set of records. It is not safe for concurrent use, and only one
// process may use its memory at a time.
type Table struct {
	file   *os.File
	chunks [][]byte
	// end is where the next cell is cut.
	end  Ref
	free [maxUnits + 1][]Ref
	live int
}

// Open returns the table that a mount's servers share under a name. It is empty at first.
func Open(link *keeper.Link, name string) (*Table, error) {
	file, err := link.Memory(name)
	if err != nil {
		return nil, err
	}
	return open(file)
}

// open returns the table in a file, which it owns.
func open(file *os.File) (*Table, error) {
	t := &Table{file: file}
	info, err := file.Stat()
	for err == nil && (len(t.chunks) == 0 || int64(len(t.chunks))*chunkSize < info.Size()) {
		err = t.grow(info.Size())
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("map shared memory: %w", err), t.Close())
	}
	t.finishSwap()
	for ref, h := range t.cells() {
		if t.end = max(t.end, ref+Ref(h.units)); h.live.Load() == 0 {
			t.free[h.units] = append(t.free[h.units], ref)
		} else {
			t.live++
		}
	}
	return t, nil
}

// grow maps one more chunk of a file that has at least the given size.
func (t *Table) grow(size int64) error {
	offset := int64(len(t.chunks)) * chunkSize
	if size <= offset {
		if err := t.file.Truncate(offset + chunkSize); err != nil {
			return err
		}
	}
	chunk, err := unix.Mmap(int(t.file.Fd()), offset, chunkSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	t.end = firstCell(len(t.chunks))
	t.chunks = append(t.chunks, chunk)
	return nil
}

// firstCell leaves the first unit of the memory to swap.
func firstCell(chunk int) Ref { return Ref(max(1, chunk*unitsPerChunk)) }

func (t *Table) at(ref Ref) []byte { return t.chunks[ref/unitsPerChunk][ref%unitsPerChunk*unit:] }

func (t *Table) header(ref Ref) *header { return (*header)(unsafe.Pointer(&t.at(ref)[0])) }

// swap holds the old and the new Ref while a record is replaced. Storing it is
// the one step that makes the change.
func (t *Table) swap() *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&t.chunks[0][0])) }

func (t *Table) finishSwap() {
	refs := t.swap().Load()
	if refs == 0 {
		return
	}
	t.header(Ref(refs)).live.Store(1)
	if old := Ref(refs >> 32); old != 0 {
		t.header(old).live.Store(0)
	}
	t.swap().Store(0)
}

func (t *Table) cells() iter.Seq2[Ref, *header] {
	return func(yield func(Ref, *header) bool) {
		for chunk := range t.chunks {
			for ref := firstCell(chunk); ref < firstCell(chunk+1) && t.header(ref).units > 0; ref += Ref(t.header(ref).units) {
				if !yield(ref, t.header(ref)) {
					return
				}
			}
		}
	}
}

// Len returns the number of records.
func (t *Table) Len() int { return t.live }

// All yields the records, which are valid until they are replaced or deleted.
func (t *Table) All() iter.Seq2[Ref, []byte] {
	return func(yield func(Ref, []byte) bool) {
		for ref, h := range t.cells() {
			if h.live.Load() != 0 && !yield(ref, t.at(ref)[headerSize:][:h.length]) {
				return
			}
		}
	}
}

// Put replaces the record at *ref, if there is one, and sets *ref to the new
// one. If it fails, there is neither.
func (t *Table) Put(ref *Ref, record []byte) error {
	fresh, err := t.allocate((headerSize + len(record) + unit - 1) / unit)
	if err != nil {
		t.Delete(ref)
		return fmt.Errorf("keep a record in shared memory: %w", err)
	}
	t.header(fresh).length = uint16(copy(t.at(fresh)[headerSize:], record))
	t.swap().Store(uint64(*ref)<<32 | uint64(fresh))
	t.finishSwap()
	t.live++
	t.Delete(ref)
	*ref = fresh
	return nil
}

func (t *Table) allocate(units int) (ref Ref, err error) {
	if units > maxUnits {
		return 0, unix.E2BIG
	}
	if free := t.free[units]; len(free) > 0 {
		ref, t.free[units] = free[len(free)-1], free[:len(free)-1]
		return ref, nil
	}
	if t.end+Ref(units) > firstCell(len(t.chunks)) {
		if err := t.grow(0); err != nil {
			return 0, err
		}
	}
	ref, t.end = t.end, t.end+Ref(units)
	t.header(ref).units = uint16(units)
	return ref, nil
}

// Delete removes the record at *ref, if there is one, and clears *ref.
func (t *Table) Delete(ref *Ref) {
	if *ref == 0 {
		return
	}
	h := t.header(*ref)
	h.live.Store(0)
	t.free[h.units] = append(t.free[h.units], *ref)
	t.live--
	*ref = 0
}

// Close leaves the records as they are.
func (t *Table) Close() error {
	errs := []error{t.file.Close()}
	for _, chunk := range t.chunks {
		errs = append(errs, unix.Munmap(chunk))
	}
	t.chunks = nil
	return errors.Join(errs...)
}

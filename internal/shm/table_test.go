package shm

import (
	"bytes"
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// successor opens the memory of a table that is never used again.
func successor(t *testing.T, old *Table) *Table {
	fd, err := unix.Dup(int(old.file.Fd()))
	must(t, errors.Join(err, old.Close()))
	table, err := open(os.NewFile(uintptr(fd), "memory"))
	must(t, err)
	return table
}

func TestRecordsOutlastTheirTable(t *testing.T) {
	table, err := Open(nil, "test")
	must(t, err)
	random, refs, want := rand.New(rand.NewPCG(1, 2)), make([]Ref, 2000), map[Ref][]byte{}
	for step := range 20_000 {
		ref := &refs[random.IntN(len(refs))]
		delete(want, *ref)
		if random.IntN(4) == 0 {
			table.Delete(ref)
		} else {
			record := bytes.Repeat([]byte{byte(step)}, random.IntN(MaxRecord+1))
			must(t, table.Put(ref, record))
			want[*ref] = record
		}
		if step%1000 == 999 {
			table = successor(t, table)
			if got := maps.Collect(table.All()); !maps.EqualFunc(got, want, bytes.Equal) || table.Len() != len(want) {
				t.Fatalf("after %d steps there are %d records, want %d, or they differ", step, len(got), len(want))
			}
		}
	}
	if len(table.chunks) < 2 || len(table.chunks) > 16 {
		t.Errorf("%d chunks for about 6 MiB of records", len(table.chunks))
	}
	if err := table.Put(new(Ref), make([]byte, MaxRecord+1)); !errors.Is(err, unix.E2BIG) {
		t.Errorf("a record that is too large: %v", err)
	}
	must(t, table.Close())
}

func TestAReplacementCutShortLeavesOneRecord(t *testing.T) {
	for stores, want := range []string{"old", "new", "new", "new"} {
		table, err := Open(nil, "test")
		must(t, err)
		var old Ref
		must(t, table.Put(&old, []byte("old")))
		fresh, err := table.allocate(1)
		must(t, err)
		table.header(fresh).length = uint16(copy(table.at(fresh)[headerSize:], "new"))
		for _, store := range []func(){
			func() { table.swap().Store(uint64(old)<<32 | uint64(fresh)) },
			func() { table.header(fresh).live.Store(1) },
			func() { table.header(old).live.Store(0) },
		}[:stores] {
			store()
		}
		table = successor(t, table)
		var got []byte
		for _, record := range table.All() {
			got = append(got, record...)
		}
		if string(got) != want {
			t.Errorf("after %d stores: %q, want %q", stores, got, want)
		}
		must(t, table.Close())
	}
}

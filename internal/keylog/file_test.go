package keylog

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// newStore returns a store, and the path of its log.
func newStore(t *testing.T) (*store.Store, string) {
	dir := t.TempDir()
	testenv.Must(t, store.Create(dir, nil, func(string) (keys.ID, error) { return keys.ID{1}, nil }))
	s, err := store.Open(dir)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, s.Close()) })
	return s, filepath.Join(dir, Name)
}

func line(t *testing.T, slot string) []byte {
	text, err := Record{Event: Unlock, Slot: slot}.encode()
	testenv.Must(t, err)
	return text
}

func wantRecords(t *testing.T, s *store.Store, count, damaged int) {
	t.Helper()
	if records, bad, err := Read(s.Path()); err != nil || len(records) != count || bad != damaged {
		t.Errorf("read %d records and %d damaged lines, want %d and %d: %v", len(records), bad, count, damaged, err)
	}
}

func TestTornLineSpoilsNoOther(t *testing.T) {
	s, path := newStore(t)
	wantRecords(t, s, 0, 0)
	whole := line(t, "a")
	for _, torn := range [][]byte{whole[:1], whole[:len(whole)-2], make([]byte, 100_000)} {
		testenv.Must(t, os.WriteFile(path, append(line(t, "first"), torn...), 0o600))
		wantRecords(t, s, 1, 1)
		testenv.Must(t, appendTo(s.Path(), whole))
		wantRecords(t, s, 2, 1)
	}
}

func TestWritersRotateOnceAndLoseNothing(t *testing.T) {
	s, path := newStore(t)
	one := line(t, "old")
	old := maxFileSize/len(one) - 4
	testenv.Must(t, os.WriteFile(path, bytes.Repeat(one, old), 0o600))
	var writers sync.WaitGroup
	for i := range 12 {
		text := line(t, strconv.Itoa(i))
		writers.Go(func() {
			if err := appendTo(s.Path(), text); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	wantRecords(t, s, old+12, 0)
	if info, err := os.Stat(path + ".1"); err != nil || info.Size() > maxFileSize {
		t.Errorf("the older file: %v, %v", info, err)
	}
	testenv.Must(t, os.Truncate(path+".1", 1<<40))
	if records, _, err := Read(s.Path()); err != nil || len(records) == 0 {
		t.Errorf("beside an oversized file, read %d records: %v", len(records), err)
	}
}

func TestNothingIsWrittenThroughALink(t *testing.T) {
	for name, plant := range map[string]func(target, path string) error{
		"symbolic link": os.Symlink,
		"dangling link": func(target, path string) error { return os.Symlink(target+".new", path) },
		"hard link":     os.Link,
		"FIFO":          func(_, path string) error { return unix.Mkfifo(path, 0o600) },
	} {
		s, path := newStore(t)
		target := filepath.Join(t.TempDir(), "precious")
		testenv.Must(t, os.WriteFile(target, nil, 0o600))
		testenv.Must(t, plant(target, path))
		// A hard link is what 'cp -al' leaves, so the log goes on in a new file.
		if err := appendTo(s.Path(), line(t, "a")); (err == nil) != (name == "hard link") {
			t.Errorf("%s: %v", name, err)
		}
		entries, _ := os.ReadDir(filepath.Dir(target))
		if content, err := os.ReadFile(target); err != nil || len(content) > 0 || len(entries) != 1 {
			t.Errorf("%s: wrote outside the store: %q, %v, %v", name, content, entries, err)
		}
	}
}

func TestRootLeavesTheLogToTheOwner(t *testing.T) {
	testenv.NeedRoot(t)
	s, path := newStore(t)
	testenv.Must(t, s.Dir().Chown(65534, 65534))
	testenv.Must(t, appendTo(s.Path(), line(t, "a")))
	var st unix.Stat_t
	if testenv.Must(t, unix.Stat(path, &st)); st.Uid != 65534 || st.Mode&0o777 != 0o600 {
		t.Errorf("owner %d, mode %o", st.Uid, st.Mode)
	}
}

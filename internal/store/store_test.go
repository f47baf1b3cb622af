package store_test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

var volumeID = keys.ID{0xab, 15: 0xcd}

func keyringElsewhere(string) (keys.ID, error) { return volumeID, nil }

func open(t *testing.T, dir string) *store.Store {
	t.Helper()
	s, err := store.Open(dir)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = s.Close() }) // the test may have closed it
	return s
}

func create(t *testing.T) *store.Store {
	t.Helper()
	dir := t.TempDir()
	testenv.Must(t, store.Create(dir, nil, keyringElsewhere))
	return open(t, dir)
}

func TestFailedCreateLeavesNothing(t *testing.T) {
	root := t.TempDir()
	testenv.Must(t, os.Mkdir(root+"/lost+found", 0o700))
	refused := errors.New("refused")
	for _, dir := range []string{root, root + "/new/store"} {
		err := store.Create(dir, nil, func(path string) (keys.ID, error) {
			return keys.ID{}, errors.Join(os.WriteFile(path, nil, 0o600), refused)
		})
		if left, _ := os.ReadDir(root); !errors.Is(err, refused) || len(left) != 1 || left[0].Name() != "lost+found" {
			t.Errorf("%s: error %v, left %v", dir, err, left)
		}
	}
}

func TestOneOfConcurrentCreatesWins(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "store")
	var group sync.WaitGroup
	var winners atomic.Int32
	for range 8 {
		group.Go(func() {
			if store.Create(dir, nil, keyringElsewhere) == nil {
				winners.Add(1)
			}
		})
	}
	group.Wait()
	if id, err := open(t, dir).ID(); winners.Load() != 1 || id != volumeID {
		t.Errorf("%d winners; id %s, error %v", winners.Load(), id, err)
	}
}

func TestLockExcludesOthersUntilClose(t *testing.T) {
	first := create(t)
	second := open(t, first.Path())
	testenv.Must(t, first.LockReadOnly())
	// Asking must not cost the holder its lock.
	if inUse, err := first.InUse(); !inUse {
		t.Errorf("a locked store is not in use: %v", err)
	}
	if err := second.Lock(); failure.CodeOf(err) != failure.Busy {
		t.Errorf("second lock: %v, want a busy error", err)
	}
	testenv.Must(t, first.Close())
	testenv.Must(t, second.WaitUnlocked(t.Context()))
	testenv.Must(t, second.LockReadOnly())
}

func TestIDFile(t *testing.T) {
	s := create(t)
	path := filepath.Join(s.Path(), store.IDName)
	testenv.Must(t, os.WriteFile(path, []byte("\ufeff"+strings.ToUpper(volumeID.String())+"\r\n"), 0o600))
	testenv.Must(t, s.CheckID(volumeID))
	if s.CheckID(keys.ID{1}) == nil {
		t.Error("another volume's keyring was accepted")
	}
	testenv.Must(t, os.WriteFile(path, []byte("abcd"), 0o600))
	if err := s.CheckID(volumeID); failure.CodeOf(err) != failure.Damage {
		t.Errorf("a short id gives %v, want damage", err)
	}
}

func TestDataMayNotBeALink(t *testing.T) {
	s := create(t)
	testenv.Must(t, os.Remove(s.Data().Name()))
	testenv.Must(t, os.Symlink(t.TempDir(), s.Data().Name()))
	if _, err := store.Open(s.Path()); err == nil {
		t.Error("a store whose data is a link was opened")
	}
}

func TestWalk(t *testing.T) {
	s := create(t)
	data := s.Data().Name()
	want := map[string]int{"a": 1, "a/b": 1, "skipped": 1, "link": 1, "gone": 1}
	for _, dir := range []string{"a/b", "skipped/inside", "gone"} {
		testenv.Must(t, os.MkdirAll(filepath.Join(data, dir), 0o700))
	}
	testenv.Must(t, os.Symlink("a", data+"/link"))
	for i := range 600 { // more than one batch
		name := fmt.Sprint("a/b/", i)
		testenv.Must(t, os.WriteFile(filepath.Join(data, name), nil, 0o600))
		want[name] = 1
	}
	got := map[string]int{}
	testenv.Must(t, s.Walk(func(e *store.Entry, err error) error {
		if parent := filepath.Dir(e.Path); parent != "." && got[parent] == 0 {
			t.Errorf("%s came before its directory", e.Path)
		}
		got[e.Path]++
		switch e.Path {
		case "skipped":
			return fs.SkipDir
		case "gone":
			return os.Remove(data + "/gone")
		}
		return err
	}))
	if !maps.Equal(got, want) {
		t.Errorf("visited %v", got)
	}
}

func TestParseOwner(t *testing.T) {
	for text, want := range map[string]store.Owner{
		"root": {}, "0": {}, "root:7": {GID: 7}, "424242": {UID: 424242, GID: 424242}, "424242:root": {UID: 424242},
	} {
		if got, err := store.ParseOwner(text); err != nil || *got != want {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", ":0", "-1", "4294967295", "root:no such group", "0:0:0"} {
		if _, err := store.ParseOwner(text); failure.CodeOf(err) != failure.Usage {
			t.Errorf("%q: got %v, want a usage error", text, err)
		}
	}
}

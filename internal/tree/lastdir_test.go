package tree

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"golang.org/x/sys/unix"
)

func (f *fixture) mkdir(parent *Node, name string) (*Node, error) {
	return f.Make(parent, name, new(unix.Stat_t), func(dirFD int) error { return unix.Mkdirat(dirFD, name, 0o700) })
}

// usedDir makes a directory in the root, and makes it the last one used.
func (f *fixture) usedDir(name string) *Node {
	f.t.Helper()
	dir, err := f.mkdir(f.root, name)
	must(f.t, err)
	_, err = f.Lookup(dir, "absent", new(unix.Stat_t))
	wantErr(f.t, "a lookup", err, unix.ENOENT)
	return dir
}

func TestTheLastDirectoryIsNotTakenForItsSuccessor(t *testing.T) {
	f := newFixture(t)
	old := f.usedDir("d")
	must(t, f.Rename(f.root, "d", f.root, "moved", 0))
	fresh, err := f.mkdir(f.root, "d")
	must(t, err)
	for i, dir := range []*Node{old, fresh, old} {
		_, err := f.mkdir(dir, strconv.Itoa(i))
		must(t, err)
	}
	for _, path := range []string{"moved/0", "d/1", "moved/2"} {
		_, err := os.Stat(filepath.Join(f.data.Name(), path))
		must(t, err)
	}
}

func TestARemovedDirectoryIsNotKeptOpen(t *testing.T) {
	f := newFixture(t)
	dir := f.usedDir("d")
	must(t, f.Remove(f.root, "d", unix.AT_REMOVEDIR))
	if f.lastDir.use(dir, func(int) {}) {
		t.Error("it is still open")
	}
}

func TestAMoveFromOutsideIsNoticedThoughTheDirectoryIsInUse(t *testing.T) {
	f := newFixture(t)
	dir := f.usedDir("d")
	must(t, os.Rename(filepath.Join(f.data.Name(), "d"), filepath.Join(f.staging.Name(), "d")))
	testenv.Eventually(t, "ESTALE", func() bool {
		_, err := f.Lookup(dir, "absent", new(unix.Stat_t))
		return errors.Is(err, unix.ESTALE)
	})
}

// Each request closes the descriptor that another is using.
func TestDirectoriesInUseAtOnce(t *testing.T) {
	f := newFixture(t)
	const names = 300
	var working sync.WaitGroup
	for _, name := range []string{"a", "b", "c"} {
		from, to := f.usedDir(name), f.usedDir(name+".to")
		working.Go(func() {
			for i := range names {
				entry := name + strconv.Itoa(i)
				_, err := f.mkdir(from, entry)
				if err := errors.Join(err, f.Rename(from, entry, to, entry, 0)); err != nil {
					t.Error(err)
					return
				}
			}
			if moved, err := filepath.Glob(filepath.Join(f.data.Name(), name+".to", name+"*")); err != nil || len(moved) != names {
				t.Errorf("%s has %d of its %d names: %v", name, len(moved), names, err)
			}
		})
	}
	working.Wait()
}

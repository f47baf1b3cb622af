package tree

import (
	"os"
	"strconv"
	"testing"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"golang.org/x/sys/unix"
)

func (f *fixture) isOpen(n *Node) bool {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.file != nil
}

func (f *fixture) lingerer(name string) *Node {
	f.t.Helper()
	n, err := f.Make(f.root, name, new(unix.Stat_t), func(dirFD int) error { return unix.Mknodat(dirFD, name, unix.S_IFREG|0o600, 0) })
	must(f.t, err)
	f.open(n)
	f.ReleaseLater(n)
	return n
}

func TestALingeringFileIsSharedAndThenClosed(t *testing.T) {
	f := newFixture(t)
	n, file := f.create()
	f.ReleaseLater(n)
	for range 3 {
		if f.open(n) != file {
			t.Error("the file was opened anew")
		}
		f.ReleaseLater(n)
	}
	testenv.Eventually(t, "the close", func() bool { return !f.isOpen(n) })
}

func TestADeletedFileDoesNotLinger(t *testing.T) {
	for name, steps := range map[string]func(f *fixture, n *Node){
		"closed first":  func(f *fixture, n *Node) { f.ReleaseLater(n); must(t, f.Remove(f.root, "a", 0)) },
		"deleted first": func(f *fixture, n *Node) { must(t, f.Remove(f.root, "a", 0)); f.ReleaseLater(n) },
	} {
		f := newFixture(t)
		n, _ := f.create()
		steps(f, n)
		if f.Forget(n, 1); f.isOpen(n) {
			t.Errorf("%s: the file is still open", name)
		}
	}
}

func TestAFileWhoseSyncFailedDoesNotLinger(t *testing.T) {
	f := newFixture(t)
	n, file := f.create()
	f.ReleaseLater(n)
	f.open(n)
	f.opened[0].nextSync = unix.EIO
	must(t, write(file, "more"))
	wantErr(t, "the sync", file.Sync(), unix.EIO)
	if f.ReleaseLater(n); f.isOpen(n) {
		t.Error("the file is still open")
	}
}

// A slowFile's Close waits until it is allowed.
type slowFile struct {
	cryptfile.Backing
	closing chan<- struct{}
	allowed <-chan struct{}
}

func (s slowFile) Close() error {
	s.closing <- struct{}{}
	<-s.allowed
	return s.Backing.Close()
}

func TestASlowCloseHoldsUpNoDeletionAndNoPause(t *testing.T) {
	f := newFixture(t)
	closing, allowed := make(chan struct{}, 2), make(chan struct{})
	defer close(allowed)
	f.backing = func(file *os.File) cryptfile.Backing { return slowFile{cryptfile.OS(file), closing, allowed} }
	nodes := map[string]*Node{"a": f.lingerer("a"), "b": f.lingerer("b")}
	go f.CloseLingering()
	<-closing
	if resume := f.PauseLingering(); resume != nil {
		resume()
		t.Error("a pause began during a close")
	}
	for name, n := range nodes {
		if !f.isOpen(n) {
			continue
		}
		must(t, f.Remove(f.root, name, 0))
		go f.Forget(n, 1)
		testenv.Eventually(t, "the deleted file's close", func() bool { return !f.isOpen(n) })
	}
}

func TestOnlySoManyFilesLinger(t *testing.T) {
	f := newFixture(t)
	var nodes []*Node
	for i := range lingerLimit() + 10 {
		nodes = append(nodes, f.lingerer(strconv.Itoa(i)))
	}
	open := 0
	for _, n := range nodes {
		if f.isOpen(n) {
			open++
		}
	}
	if open > lingerLimit() {
		t.Errorf("%d files linger, and the limit is %d", open, lingerLimit())
	}
}

package tree

import (
	"errors"
	"os"
	"sync/atomic"
	"testing"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// A watchedFile tells of each write-back that is started.
type watchedFile struct {
	cryptfile.Backing
	starting func()
}

func (w watchedFile) StartWriteOut(offset, length int64) {
	w.starting()
	w.Backing.StartWriteOut(offset, length)
}

func TestARunOfSyncsStartsTheWriteBackOfClosedFiles(t *testing.T) {
	f := newFixture(t)
	var starts atomic.Int32
	f.backing = func(file *os.File) cryptfile.Backing {
		return watchedFile{cryptfile.OS(file), func() { starts.Add(1) }}
	}
	defer f.PauseLingering()()
	busy, file := f.create()
	change := func(n *Node) {
		must(t, write(f.open(n), "more"))
		f.ReleaseLater(n)
	}
	createAndSync := func(syncs int, want int32) {
		t.Helper()
		f.Created(Template{Dir: f.root}, busy, file, nil)
		for range syncs {
			f.Syncing()
		}
		f.burst.wait()
		if got := starts.Swap(0); got != want {
			t.Errorf("%d syncs started %d write-backs, want %d", syncs, got, want)
		}
	}
	b, c := f.lingerer("b"), f.lingerer("c")
	change(b)
	change(c)
	change(busy) // one of its two users has closed it

	createAndSync(burstSyncs-1, 0)
	createAndSync(burstSyncs-1, 0)
	createAndSync(3*burstSyncs, 2) // not the file that is in use
	change(b)
	createAndSync(burstSyncs, 1) // nor one that has not changed since
}

func TestASlowWriteBackHoldsUpNoUseOfTheFile(t *testing.T) {
	f := newFixture(t)
	starting, allowed := make(chan struct{}, 1), make(chan struct{})
	defer close(allowed)
	f.backing = func(file *os.File) cryptfile.Backing {
		return watchedFile{cryptfile.OS(file), func() { starting <- struct{}{}; <-allowed }}
	}
	defer f.PauseLingering()()
	n := f.lingerer("a")
	for range burstSyncs {
		f.Syncing()
	}
	<-starting

	var done atomic.Bool
	go func() {
		defer done.Store(true)
		file, err := f.Open(n, true)
		if err == nil {
			err = errors.Join(write(file, "appended"), file.Sync(), f.Remove(f.root, "a", 0))
			f.Release(n)
		}
		if f.Forget(n, 1); err != nil || f.isOpen(n) {
			t.Errorf("error %v; still open: %t", err, f.isOpen(n))
		}
	}()
	testenv.Eventually(t, "a write, a sync and a deletion", done.Load)
}

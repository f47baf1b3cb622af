package tree

import (
	"os"
	"sync/atomic"
	"testing"

	"github.com/tdefs/tdefs/internal/cryptfile"
)

// A watchedFile counts the write-backs that are started.
type watchedFile struct {
	cryptfile.Backing
	starts *atomic.Int32
}

func (w watchedFile) StartWriteOut(offset, length int64) {
	w.starts.Add(1)
	w.Backing.StartWriteOut(offset, length)
}

func TestARunOfSyncsStartsTheWriteBackOfClosedFiles(t *testing.T) {
	f := newFixture(t)
	var starts atomic.Int32
	f.backing = func(file *os.File) cryptfile.Backing { return watchedFile{cryptfile.OS(file), &starts} }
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
		f.burst.working.Wait()
		if got := starts.Swap(0); got != want {
			t.Errorf("%d syncs started %d write-backs, want %d", syncs, got, want)
		}
	}
	b, c := f.lingerer("b"), f.lingerer("c")
	change(b)
	change(c)

	createAndSync(burstSyncs-1, 0)
	createAndSync(burstSyncs-1, 0)
	createAndSync(3*burstSyncs, 2) // not the file that is in use
	change(b)
	createAndSync(burstSyncs, 1) // nor one that has not changed since
}

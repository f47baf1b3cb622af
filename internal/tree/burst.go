package tree

import (
	"sync"
	"sync/atomic"
)

// initdb and pg_basebackup write many files, start their write-back with
// sync_file_range, and then sync each. That call never reaches the daemon, so
// each sync would wait for its own file's data. Instead, a run of syncs after a
// create starts the write-back of every file that only lingers.

// burstSyncs is how many syncs, with no create between them, make such a run.
const burstSyncs = 4

type syncBurst struct {
	syncs   atomic.Int64 // since the last create
	running sync.Mutex   // held during the write-out
}

// Syncing tells the tree of an application's fsync.
func (t *Tree) Syncing() {
	if t.burst.syncs.Add(1) == burstSyncs && t.burst.running.TryLock() {
		go func() {
			defer t.burst.running.Unlock()
			t.writeOutLingering()
		}()
	}
}

func (b *syncBurst) wait() {
	b.running.Lock()
	defer b.running.Unlock()
}

// writeOutLingering does not hold the files open, so any may be closed meanwhile.
func (t *Tree) writeOutLingering() {
	for _, n := range t.lingerers() {
		n.mu.RLock()
		file, opens := n.file, n.opens
		n.mu.RUnlock()
		if file != nil && opens == 1 {
			file.StartWriteOut()
		}
	}
}

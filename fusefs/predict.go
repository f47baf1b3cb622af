package fusefs

import (
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/fusedev"
)

// commitsToPredict is how many commits in a row make a handle a log's.
const commitsToPredict = 2

// commitPattern recognises a handle that follows every write with fdatasync.
// A wrong guess costs a sync, and never correctness, so its counts may race.
type commitPattern struct {
	writes  atomic.Int32 // since the last sync, up to 2
	commits atomic.Int32 // in a row, up to commitsToPredict
}

// wrote counts a write, and reports whether a sync is likely to follow.
func (p *commitPattern) wrote() bool {
	if p.writes.Load() > 0 {
		p.writes.Store(2)
		return false
	}
	p.writes.Store(1)
	return p.commits.Load() == commitsToPredict
}

func (p *commitPattern) synced(dataOnly bool) {
	switch writes := p.writes.Swap(0); {
	case writes > 1 || !dataOnly:
		p.commits.Store(0)
	case writes == 1:
		p.commits.Store(min(p.commits.Load()+1, commitsToPredict))
	}
}

// PredictSync implements fusedev.Predictor.
func (fs *fileSystem) PredictSync(in *fuse.WriteIn) fusedev.EarlySync {
	handle := fs.files.get(in.Fh)
	if handle == nil || durability(in.Flags) >= cryptfile.DataSync || !handle.pattern.wrote() {
		return nil
	}
	// The application may close the file as soon as it has the reply. Were the
	// File closed too, a failure of this sync would be forgotten.
	fs.tree.Hold(handle.node)
	return (*earlySync)(handle)
}

type earlySync openFile

func (s *earlySync) Run() {
	defer s.fs.tree.Release(s.node)
	start := time.Now()
	s.file.SyncEarly()
	if s.fs.timer != nil {
		s.fs.timer.SyncedEarly(time.Since(start))
	}
}

// An earlySyncTimer is a wrapper that measures requests. The sync request that
// follows an early sync takes no time, and would hide a slow disk.
type earlySyncTimer interface{ SyncedEarly(took time.Duration) }

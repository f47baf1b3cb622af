package cryptfile

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// What a File knows of failures must outlast its process, which may be replaced
// while applications keep the file open.

var errInherited = fmt.Errorf("writes may have been lost before the server was replaced: %w", unix.EIO)

// OnFailure sets what is called when a sync fails, before anyone hears of it.
// It must come before any other use of the File.
func (f *File) OnFailure(failed func()) { f.syncs.failed = failed }

// InheritFailure makes the File act as if a sync had just failed. With broken,
// every call fails from now on. It must come before any other use of the File.
func (f *File) InheritFailure(broken bool) {
	f.syncs.last.Store(&failure{err: errInherited})
	if broken {
		f.broken = errInherited
	}
}

// WatchSinceOpen is Watch for a handle that is older than the File, and so has
// heard of none of its failures.
func (f *File) WatchSinceOpen() *Watcher { return &Watcher{file: f} }

// Settle tries to make the disk agree with the cache after a failed change, so
// that another File may trust what it reads. A failure counts as a sync's.
func (f *File) Settle() {
	f.syncs.mu.Lock()
	if f.broken == nil {
		f.collectFailure()
	}
	f.syncs.mu.Unlock()
	if f.Unsettled() {
		err := f.finishCut()
		f.syncs.mu.Lock()
		f.syncs.record(err)
		f.syncs.mu.Unlock()
		f.SyncEarly()
	}
}

package tree

import (
	"sync"
	"sync/atomic"
)

// maxReaping bounds the descriptors and threads that a reaper holds.
const maxReaping = 8

// A reaper closes the last descriptors of deleted files in the background. The
// close frees the file's blocks, and may wait for the device to discard them.
type reaper struct {
	count   atomic.Int32
	running sync.WaitGroup
}

func (r *reaper) close(fd int) {
	if r.count.Add(1) > maxReaping {
		r.count.Add(-1)
		closeFD(fd)
		return
	}
	r.running.Go(func() {
		defer r.count.Add(-1)
		closeFD(fd)
	})
}

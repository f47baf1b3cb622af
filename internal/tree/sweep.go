package tree

import (
	"sync"
	"sync/atomic"
	"time"
)

// The kernel caches the plaintext of a written page, so its ciphertext is a second
// copy. cryptfile drops that at once where a file grows. A page that is
// overwritten is likely to be overwritten again, which is faster while it is
// cached, so such files are swept now and then instead.

// sweepInterval is the time between two sweeps. With nothing written, there is none.
const sweepInterval = 10 * time.Second

// writeMarks says how a node has been written.
type writeMarks struct {
	// content is set once the file has had any.
	content atomic.Bool
	// sweeps is how many are due. The first starts the write-back of dirty pages,
	// and the second finds them clean.
	sweeps atomic.Int32
	// partial is set by a write to part of a page. Such a file is left cached, or
	// each of its writes would first have to read the disk.
	partial atomic.Bool
}

type sweeper struct {
	interval time.Duration

	mu     sync.Mutex
	due    map[uint64]struct{} // by id, since a forgotten node has no plaintext cached
	timer  *time.Timer         // nil unless a sweep is coming
	closed bool
	// running is held during a sweep.
	running sync.Mutex
}

// Wrote tells the tree of a write. cached says that the kernel keeps its plaintext.
func (t *Tree) Wrote(n *Node, offset, length int64, cached bool) {
	m := &n.marks
	m.content.Store(true)
	switch {
	case !cached:
	case (offset|length)%pageSize != 0:
		m.partial.Store(true)
	case m.sweeps.Swap(2) == 0:
		t.sweepLater(n)
	}
}

func (t *Tree) sweepLater(n *Node) {
	s := &t.sweeper
	s.mu.Lock()
	defer s.mu.Unlock()
	s.due[n.id] = struct{}{}
	if s.timer == nil && !s.closed {
		s.timer = time.AfterFunc(s.interval, t.sweep)
	}
}

func (t *Tree) sweep() {
	s := &t.sweeper
	s.running.Lock()
	defer s.running.Unlock()
	s.mu.Lock()
	due, closed := s.due, s.closed
	s.due, s.timer = map[uint64]struct{}{}, nil
	s.mu.Unlock()
	if closed {
		return
	}
	for id := range due {
		t.mu.Lock()
		n := t.byID[id]
		if n != nil {
			n.lookups++
		}
		_, unnamed := t.unnamed[n]
		t.mu.Unlock()
		if n == nil {
			continue
		}
		if n.marks.sweeps.Add(-1) > 0 {
			t.sweepLater(n)
		}
		// A deleted file's pages need never be written.
		if !n.marks.partial.Swap(false) && !unnamed {
			if file, err := t.Open(n, false); err == nil {
				file.DropCached()
				t.Release(n)
			}
		}
		t.Forget(n, 1)
	}
}

// close waits for a sweep that is under way, and allows no other.
func (s *sweeper) close() {
	s.running.Lock()
	defer s.running.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed = true; s.timer != nil {
		s.timer.Stop()
	}
}

package tree

import (
	"maps"
	"sync"
	"time"
)

// A deleted file keeps its space until the kernel forgets it, since only the
// kernel knows whether a process still holds it. That message normally follows
// the removal at once, but the caller of unlink or close does not wait for it.
const (
	// forgetTimeout is how long it is waited for. After that, the file is taken
	// to be held by an O_PATH descriptor.
	forgetTimeout = 200 * time.Millisecond
	// closeTimeout bounds the wait for the backing file system to free a file.
	closeTimeout = 2 * time.Second
)

// freeing lists the deleted files whose space should soon be free.
type freeing struct {
	mu    sync.Mutex
	files map[*Node]*removal
}

type removal struct {
	deadline time.Time // guarded by freeing.mu
	done     chan struct{}
}

// expect lists the node, or gives it a new deadline.
func (f *freeing) expect(n *Node, within time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.files[n] == nil {
		f.files[n] = &removal{done: make(chan struct{})}
	}
	f.files[n].deadline = time.Now().Add(within)
}

func (f *freeing) finish(n *Node) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if r := f.files[n]; r != nil {
		close(r.done)
		delete(f.files, n)
	}
}

// timeLeft takes a node that is overdue off the list.
func (f *freeing) timeLeft(n *Node, r *removal) time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	left := time.Until(r.deadline)
	if left <= 0 && f.files[n] == r {
		delete(f.files, n)
	}
	return left
}

// AwaitFreed waits for the space of files that were just deleted, so that a
// program finds it free after unlink, as on a plain file system. It reports
// whether any was freed meanwhile.
func (t *Tree) AwaitFreed() (freed bool) {
	f := &t.freeing
	f.mu.Lock()
	files := maps.Clone(f.files)
	f.mu.Unlock()
	for n, r := range files {
		for left := f.timeLeft(n, r); left > 0; left = f.timeLeft(n, r) {
			select {
			case <-time.After(left):
				continue
			case <-r.done:
				freed = true
			}
			break
		}
	}
	return freed
}

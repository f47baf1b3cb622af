package tree

import (
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Opening a file means finding it, checking its header and deriving its key, and
// short-lived processes open the same files again and again. So a file lingers:
// it stays open for a moment after its last use, as if one more process had it.

const (
	// lingerTime is the longest that a file lingers.
	lingerTime = 2 * time.Second
	// At most maxLingering do, and at most one in lingerShare of the descriptors.
	maxLingering = 1024
	lingerShare  = 16
)

type lingering struct {
	// nodes each own one Open. The map and its timer are guarded by Tree.mu.
	nodes   map[*Node]struct{}
	timeout *time.Timer
	// closing is held while they are released.
	closing sync.Mutex
}

func lingerLimit() int {
	var descriptors unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &descriptors) // with no answer, nothing lingers
	return int(min(descriptors.Cur/lingerShare, maxLingering))
}

// ReleaseLater is Release of a file that may well be opened again.
func (t *Tree) ReleaseLater(n *Node) {
	l, limit := &t.lingering, lingerLimit()
	t.mu.Lock()
	_, already := l.nodes[n]
	// A deleted file's space is wanted back, and a failure that has been reported ends with the close.
	suitable := len(n.links) > 0 && !n.kept.failed
	lingers := suitable && !already && len(l.nodes) < limit
	if lingers {
		if l.nodes[n] = struct{}{}; l.timeout == nil {
			l.timeout = time.AfterFunc(lingerTime, t.CloseLingering)
		}
	}
	t.mu.Unlock()
	if !suitable {
		t.stopLingering(n)
	}
	if !lingers {
		t.Release(n)
	}
}

// stopLingering releases the node if it lingers.
func (t *Tree) stopLingering(n *Node) {
	t.mu.Lock()
	_, lingered := t.lingering.nodes[n]
	delete(t.lingering.nodes, n)
	t.mu.Unlock()
	if lingered {
		t.Release(n)
	}
}

// CloseLingering releases every file that lingers.
func (t *Tree) CloseLingering() {
	l := &t.lingering
	l.closing.Lock()
	defer l.closing.Unlock()
	t.mu.Lock()
	if l.timeout != nil {
		l.timeout.Stop()
		l.timeout = nil
	}
	t.mu.Unlock()
	// Each stays listed until its turn, so that a deletion need not wait for that.
	for _, n := range t.lingerers() {
		t.stopLingering(n)
	}
}

func (t *Tree) lingerers() []*Node {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Keys(t.lingering.nodes))
}

// PauseLingering keeps lingering files open until resume is called. It returns
// nil if some are being closed, which may wait for the disk.
func (t *Tree) PauseLingering() (resume func()) {
	if !t.lingering.closing.TryLock() {
		return nil
	}
	return t.lingering.closing.Unlock
}

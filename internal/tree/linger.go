package tree

import (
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
	// A deleted file's space is wanted back, and a failed file's cache is dropped at its next open.
	lingers := !already && len(l.nodes) < limit && len(n.links) > 0 && !n.kept.failed
	if lingers {
		if l.nodes == nil {
			l.nodes, l.timeout = map[*Node]struct{}{}, time.AfterFunc(lingerTime, t.CloseLingering)
		}
		l.nodes[n] = struct{}{}
	}
	t.mu.Unlock()
	if !lingers {
		t.Release(n)
	}
}

// take reports whether the node lingered. The caller then owns its Open. It needs Tree.mu.
func (l *lingering) take(n *Node) bool {
	_, lingered := l.nodes[n]
	delete(l.nodes, n)
	return lingered
}

// CloseLingering releases every file that lingers.
func (t *Tree) CloseLingering() {
	l := &t.lingering
	l.closing.Lock()
	defer l.closing.Unlock()
	t.mu.Lock()
	nodes := l.nodes
	if l.nodes = nil; nodes != nil {
		l.timeout.Stop()
	}
	t.mu.Unlock()
	for n := range nodes {
		t.Release(n)
	}
}

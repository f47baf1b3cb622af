package fusedev

import (
	"fmt"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// A commit is a write and then a sync: two round trips, made while the database
// holds its log's lock. Starting the sync right after the write's reply lets the
// disk work during the second.

// A Predictor knows which writes are followed by a sync.
type Predictor interface {
	// PredictSync is called between a write and its reply, and returns nil if no
	// sync is likely to follow.
	PredictSync(*fuse.WriteIn) EarlySync
}

// An EarlySync is a sync that has not been asked for yet.
type EarlySync interface {
	// Run is called once. Its result is for the sync request to report, which
	// still reaches the file system like any other.
	Run()
}

// syncsAhead lists the handles that are being synced early. Their sync requests
// are left to the worker that does so: any other would go to sleep behind it,
// and have to be woken.
type syncsAhead struct {
	mu      sync.Mutex
	handles map[uint64]earlyWorker
}

type earlyWorker struct {
	notes *notes
	left  bool // a request is waiting in notes.leftSync
}

// predict returns nil unless a sync is likely to follow the write r.
func (c *Conn) predict(r request) (sync EarlySync) {
	if c.predictor != nil {
		c.optional(func() { sync = c.predictor.PredictSync(view[fuse.WriteIn](r.in)) })
	}
	return sync
}

// optional does work that no request depends on, and so survives its panic.
func (c *Conn) optional(work func()) {
	defer func() {
		if cause := recover(); cause != nil {
			c.logPanic(fmt.Sprint(cause))
		}
	}()
	work()
}

func (c *Conn) replyAndSync(buf *buffer, r request, reply []byte, sync EarlySync) {
	handle := view[fuse.WriteIn](r.in).Fh
	listed := c.ahead.begin(handle, buf.notes())
	c.send(reply)
	c.optional(sync.Run)
	if listed && c.ahead.end(handle) {
		c.send(c.answer(buf.leftSync()))
	}
}

// begin lists a handle, unless another worker has.
func (a *syncsAhead) begin(handle uint64, n *notes) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, listed := a.handles[handle]; listed {
		return false
	}
	if a.handles == nil {
		a.handles = map[uint64]earlyWorker{}
	}
	a.handles[handle] = earlyWorker{notes: n}
	return true
}

// leave reports whether another worker will answer the request.
func (a *syncsAhead) leave(in *fuse.FsyncIn) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	w, listed := a.handles[in.Fh]
	if !listed || w.left {
		return false
	}
	w.notes.leftSync, w.left = *in, true
	a.handles[in.Fh] = w
	return true
}

// end reports whether a request was left.
func (a *syncsAhead) end(handle uint64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	w := a.handles[handle]
	delete(a.handles, handle)
	return w.left
}

package tree

import (
	"context"
	"errors"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Why a job cannot start, or was ended.
var (
	ErrJobRunning = errors.New("a re-key or a prune is running on the volume")
	ErrClosed     = errors.New("the volume was unmounted")
)

// jobSlot admits one job at a time, and none once the tree is closing.
type jobSlot struct {
	mu      sync.Mutex
	cancel  context.CancelCauseFunc // of the running job, or nil
	closed  bool
	running sync.WaitGroup
}

// RunJob runs work on the whole tree, such as a re-key, beside its other users.
// Close cancels the job's context and waits for it.
func (t *Tree) RunJob(ctx context.Context, job func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if err := t.job.begin(cancel); err != nil {
		return err
	}
	defer t.job.end()
	return job(ctx)
}

func (j *jobSlot) begin(cancel context.CancelCauseFunc) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case j.closed:
		return ErrClosed
	case j.cancel != nil:
		return ErrJobRunning
	}
	j.cancel = cancel
	j.running.Add(1)
	return nil
}

func (j *jobSlot) end() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.cancel = nil
	j.running.Done()
}

func (j *jobSlot) close() {
	j.mu.Lock()
	j.closed = true
	if j.cancel != nil {
		j.cancel(ErrClosed)
	}
	j.mu.Unlock()
	j.running.Wait()
}

// LookupPath is Lookup for a path from the root.
func (t *Tree) LookupPath(path string, st *unix.Stat_t) (*Node, error) {
	n := t.root
	for name := range strings.SplitSeq(path, "/") {
		next, err := t.Lookup(n, name, st)
		if n != t.root {
			t.Forget(n, 1)
		}
		if err != nil {
			return nil, err
		}
		n = next
	}
	return n, nil
}

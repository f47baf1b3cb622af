package rekey

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/progress"
	"github.com/tdefs/tdefs/internal/tree"
)

// pacer keeps a run's copying to a rate.
type pacer struct {
	rate int64 // bytes a second, or 0 for no limit

	mu sync.Mutex
	// due is when the bytes counted so far are paid for.
	due time.Time
}

// wait counts n bytes, and returns when the rate allows more.
func (p *pacer) wait(ctx context.Context, n int64) error {
	if p.rate > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(p.delay(time.Now(), n)):
		}
	}
	return context.Cause(ctx)
}

func (p *pacer) delay(now time.Time, n int64) time.Duration {
	// Time spent copying counts, but a long pause earns no burst.
	const credit = 100 * time.Millisecond
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.due.IsZero() {
		p.due = now
	} else if earliest := now.Add(-credit); p.due.Before(earliest) {
		p.due = earliest
	}
	p.due = p.due.Add(time.Duration(float64(n) / float64(p.rate) * float64(time.Second)))
	return p.due.Sub(now)
}

// The database keeps a fiftieth of the file system, within these bounds.
const (
	minReserve = 16 << 20
	maxReserve = 256 << 20
	// watchEvery is how much is copied between two looks at the free space.
	watchEvery = 4 << 20
)

// room stops a run before it fills the disk under a running database.
type room struct {
	tree   *tree.Tree
	copied atomic.Int64
}

// check fails unless need bytes fit beside the reserve.
func (r *room) check(need int64) error {
	var st unix.Statfs_t
	if err := r.tree.Statfs(&st); err != nil {
		return err
	}
	free := int64(st.Bavail) * st.Frsize
	reserve := min(max(int64(st.Blocks)*st.Frsize/50, minReserve), maxReserve)
	if st.Blocks == 0 || free >= need+reserve {
		return nil
	}
	return failure.New(failure.Failed, "not enough space: %s is free, and the copy needs %s beside a reserve of %s",
		progress.Bytes(free), progress.Bytes(need), progress.Bytes(reserve)).WithHint("free some space, then " + hintContinue)
}

// watch counts n copied bytes, and fails if others have used up the space.
func (r *room) watch(n int64) error {
	if total := r.copied.Add(n); total/watchEvery == (total-n)/watchEvery {
		return nil
	}
	return r.check(0)
}

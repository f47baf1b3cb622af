package rekey

import (
	"cmp"
	"context"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/progress"
	"github.com/tdefs/tdefs/internal/tree"
)

// pacer keeps a run's copying to a rate.
type pacer struct{ *rate.Limiter }

// newPacer takes bytes a second, or 0 for no limit.
func newPacer(perSecond int64) pacer {
	if perSecond == 0 {
		return pacer{rate.NewLimiter(rate.Inf, math.MaxInt)}
	}
	// Time spent copying counts, but a long pause earns only a tenth of a second.
	p := pacer{rate.NewLimiter(rate.Limit(perSecond), int(max(1, perSecond/10)))}
	p.AllowN(time.Now(), p.Burst()) // the start earns nothing
	return p
}

// wait counts n bytes, and returns when the rate allows more.
func (p pacer) wait(ctx context.Context, n int64) error {
	for left := int(n); left > 0; left -= p.Burst() {
		if err := p.WaitN(ctx, min(left, p.Burst())); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
	return context.Cause(ctx)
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

package transfer

import (
	"context"
	"path"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A batch is large enough to make its syncs cheap, and small enough to bound
// memory and open directories. A file larger than batchBytes is a batch of its own.
const (
	batchBytes = 64 << 20
	batchFiles = 1024
	batchDirs  = 64

	batchesInFlight = 4
	// Verifying mostly waits for the disk, so it takes more workers than there are cores.
	verifiers  = 8
	maxCopiers = 8
)

// A pipeline carries files in batches. One goroutine plans them; each batch is
// then copied, synced and verified beside the others, and published in its turn.
type pipeline struct {
	*transfer
	ctx  context.Context
	fail context.CancelCauseFunc

	batchSlots, copySlots, verifySlots chan struct{}

	// For the planner alone.
	filling *batch
	last    <-chan struct{} // closed when every submitted batch has ended
	staged  int             // the last name given to a staged file

	inFlight atomic.Int64 // bytes that a move's unfinished batches take twice

	mu      sync.Mutex
	copying map[string]bool // hard-link groups whose first name is not yet published
}

// carry takes the files that list visits through the pipeline, and returns when all are done.
func (t *transfer) carry(ctx context.Context, list func(visit func(entry) error) error) error {
	none := make(chan struct{})
	close(none)
	p := &pipeline{
		transfer: t, last: none, copying: map[string]bool{},
		batchSlots:  make(chan struct{}, batchesInFlight),
		copySlots:   make(chan struct{}, min(max(2, runtime.GOMAXPROCS(0)), maxCopiers)),
		verifySlots: make(chan struct{}, verifiers),
	}
	p.ctx, p.fail = context.WithCancelCause(ctx)
	defer p.fail(nil)
	p.check(list(p.add))
	p.drain()
	return context.Cause(p.ctx)
}

// check stops the whole pipeline at the first error.
func (p *pipeline) check(err error) {
	if err != nil {
		p.fail(err)
	}
}

// spawn runs work once one of the slots is free.
func (p *pipeline) spawn(slots chan struct{}, group *sync.WaitGroup, work func() error) {
	slots <- struct{}{}
	group.Go(func() {
		defer func() { <-slots }()
		if p.ctx.Err() == nil {
			p.check(work())
		}
	})
}

func (p *pipeline) add(e entry) error {
	reserved, err := p.reserve(e.stat)
	if err != nil {
		return err
	}
	if err := context.Cause(p.ctx); err != nil {
		return err
	}
	if p.filling == nil {
		p.batchSlots <- struct{}{}
		p.filling = &batch{dirs: map[string]dirPair{}}
	}
	b := p.filling
	b.reserved += reserved

	// The walk closes its directories as it goes, so the batch opens its own.
	pair, err := b.open(path.Dir(e.path), e.parent, p.to.root)
	if err != nil {
		return err
	}
	e.parent = pair.from
	j, err := p.plan(e, pair.to)
	if err != nil {
		return err
	}
	b.jobs = append(b.jobs, j)
	b.bytes += p.from.size(e.stat)
	if j.action == copyFile {
		p.spawn(p.copySlots, &b.copies, func() error { return p.stage(j) })
	}
	if b.bytes >= batchBytes || len(b.jobs) >= p.batchFiles || len(b.dirs) >= batchDirs {
		p.submit()
	}
	return nil
}

// reserve keeps a move within the free space. If a file might not fit beside
// those in flight, it waits until their sources have been deleted.
func (p *pipeline) reserve(st *unix.Stat_t) (int64, error) {
	if !p.move {
		return 0, nil
	}
	room, err := p.disk.space()
	if err != nil || !room.known {
		return 0, err
	}
	// Half is left for the file system's own needs, and for its other users.
	need := p.footprint(st, max(room.blockSize, 512))
	if p.inFlight.Load()+need > room.free/2 {
		p.drain()
		// Deleted blocks become free only once the deletion is committed.
		if err := p.sourceDisk.sync(); err != nil {
			return 0, err
		}
	}
	p.inFlight.Add(need)
	return need, nil
}

// plan decides what a name needs.
func (p *pipeline) plan(e entry, to *dir) (*job, error) {
	j := &job{entry: e, to: to}
	if existing, err := to.lookUp(e.name); err != nil {
		return nil, err
	} else if existing != nil {
		j.action = keepFile
		if e.stat.Nlink > 1 || p.move {
			j.group, err = p.recordedGroup(e)
		}
		return j, err
	}
	// In a move, the last name of a group has a link count of one.
	if e.stat.Nlink > 1 || p.move {
		// In this order, because a group is recorded before it leaves p.copying.
		p.mu.Lock()
		copying := p.copying[p.groupOf(e.stat)]
		p.mu.Unlock()
		if copying {
			j.action, j.group = linkFile, p.groupOf(e.stat)
			return j, nil
		}
		if group, err := p.recordedGroup(e); err != nil || group != "" {
			j.action, j.group = linkFile, group
			return j, err
		}
	}
	if e.stat.Nlink > 1 {
		j.group = p.groupOf(e.stat)
		p.mu.Lock()
		p.copying[j.group] = true
		p.mu.Unlock()
	}
	p.staged++
	j.action, j.staged = copyFile, strconv.Itoa(p.staged)
	return j, nil
}

// groupOf names a source inode among the workspace's links. The root's device
// is left out because its number may change at a reboot; a move has no other.
func (t *transfer) groupOf(st *unix.Stat_t) string {
	group := strconv.FormatUint(st.Ino, 10)
	if st.Dev != t.sourceDev {
		group += "." + strconv.FormatUint(st.Dev, 10)
	}
	return group
}

// recordedGroup returns e's group if a copy has been published for it, and otherwise "".
func (p *pipeline) recordedGroup(e entry) (string, error) {
	group := p.groupOf(e.stat)
	st, err := p.work.links.lookUp(group)
	if err != nil || st == nil {
		return "", err
	}
	if !p.resembles(e.stat, st) {
		// A new file has the inode number of a group that has left the source.
		return "", p.work.links.unlink(group)
	}
	return group, nil
}

// submit sends off the batch that is being filled.
func (p *pipeline) submit() {
	b, turn, done := p.filling, p.last, make(chan struct{})
	if b == nil {
		return
	}
	p.filling, p.last = nil, done
	go func() {
		defer close(done)
		p.check(p.verifyBatch(b))
		// Batches are published in order, so a link never precedes its group's copy.
		<-turn
		if p.ctx.Err() == nil {
			p.check(p.commit(b))
		}
		b.close()
		p.inFlight.Add(-b.reserved)
		<-p.batchSlots
	}()
}

// drain waits for everything that has been added.
func (p *pipeline) drain() {
	p.submit()
	<-p.last
}

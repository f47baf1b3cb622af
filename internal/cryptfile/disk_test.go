package cryptfile

import (
	"errors"
	"io"
	"math/rand/v2"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	sectorSize = 512
	pageSize   = 4096
)

var errDead = errors.New("the daemon is dead")

// A disk is a backing file in memory that knows what a crash could leave of it:
// any size that it has had since the last sync, and in each sector any content
// that the sector has had since. It is not safe for concurrent use.
type disk struct {
	random *rand.Rand
	cache  []byte // what reads see
	// durable is what the medium holds for certain. The medium may also hold
	// any of the sectors in pending, and have any of sizes.
	durable []byte
	pending []sector
	sizes   []int64

	// lying is set while the cache may hold writes that a failed sync dropped.
	// Linux marks such pages clean, so no later sync writes them.
	lying       bool
	failedSyncs int

	fault fault
	dead  bool // a fault has killed the daemon, whose further calls do nothing
}

type sector struct {
	offset int64
	data   [sectorSize]byte
}

// A fault lets some calls through, and then fails some or kills the daemon.
type fault struct {
	after, calls int
	err          error // errDead kills
}

func newDisk(r *rand.Rand) *disk { return &disk{random: r, sizes: []int64{0}} }

// diskHolding returns a disk whose file is stored and synced.
func diskHolding(stored []byte) *disk {
	return &disk{random: newRandom(1), cache: slices.Clone(stored), durable: slices.Clone(stored), sizes: []int64{int64(len(stored))}}
}

// strike says how the current call ends. needsSpace tells whether a full disk can fail it.
func (d *disk) strike(needsSpace bool) error {
	f := &d.fault
	switch {
	case f.calls == 0 || errors.Is(f.err, unix.ENOSPC) && !needsSpace:
		return nil
	case f.after > 0:
		f.after--
		return nil
	}
	f.calls--
	d.dead = errors.Is(f.err, errDead)
	return f.err
}

// dirty notes the present content of the sectors that a range touches.
func (d *disk) dirty(from, to int64) {
	for at := from &^ (sectorSize - 1); at < to; at += sectorSize {
		d.pending = append(d.pending, sector{offset: at})
		copy(d.pending[len(d.pending)-1].data[:], clip(d.cache, int(at), int(at)+sectorSize))
	}
}

func (d *disk) resize(size int64) {
	old := int64(len(d.cache))
	if size == old {
		return
	}
	d.cache, d.sizes = resized(d.cache, size), append(d.sizes, size)
	if size < old {
		// The zeroing of what was cut off may reach the medium before the new size.
		d.dirty(size, old)
	}
}

func (d *disk) ReadAt(p []byte, offset int64) (int, error) {
	if d.dead {
		return 0, errDead
	}
	if err := d.strike(false); err != nil {
		return 0, err
	}
	if n := copy(p, clip(d.cache, int(offset), len(d.cache))); n < len(p) {
		return n, io.EOF
	}
	return len(p), nil
}

func (d *disk) WriteAt(p []byte, offset int64) (int, error) {
	if d.dead {
		return 0, errDead
	}
	err := d.strike(true)
	if err != nil {
		// A kernel stops at a page. Stopping at any cell covers that in small files too.
		p = p[:floorCell(d.random.Int64N(int64(len(p))))]
	}
	if end := offset + int64(len(p)); len(p) > 0 {
		d.resize(max(end, int64(len(d.cache))))
		copy(d.cache[offset:], p)
		d.dirty(offset, end)
	}
	return len(p), err
}

func (d *disk) Size() (int64, error) {
	if d.dead {
		return 0, errDead
	}
	return int64(len(d.cache)), nil
}

func (d *disk) Truncate(size int64) error {
	if d.dead {
		return errDead
	}
	err := d.strike(false)
	if err == nil || d.random.IntN(2) == 0 { // a call can fail after it took effect
		d.resize(size)
	}
	return err
}

func (d *disk) Allocate(mode Space, offset, length int64) error {
	if d.dead {
		return errDead
	}
	err := d.strike(true)
	if err != nil {
		length = floorCell(d.random.Int64N(length))
	}
	if end := min(offset+length, int64(len(d.cache))); mode != Reserve && offset < end {
		clear(d.cache[offset:end])
		d.dirty(offset, end)
	}
	return err
}

func (d *disk) Sync(bool) error {
	if d.dead {
		return errDead
	}
	switch err := d.strike(true); {
	case err == nil:
		d.syncfs()
		return nil
	case d.dead:
		return err
	default:
		d.durable = d.withPending(d.durable, 0.5)
		d.pending, d.lying = d.pending[:0], true
		d.failedSyncs++
		return err
	}
}

// syncfs is a sync that no fault can hit.
func (d *disk) syncfs() {
	size := int64(len(d.cache))
	d.durable = resized(d.withPending(d.durable, 1), size)
	d.pending, d.sizes = d.pending[:0], append(d.sizes[:0], size)
}

// withPending adds a share of the pending sectors to image.
func (d *disk) withPending(image []byte, share float64) []byte {
	for i := range d.pending {
		if s := &d.pending[i]; share == 1 || d.random.Float64() < share {
			image = overwritten(image, s.data[:], s.offset)
		}
	}
	return image
}

// evict drops the clean pages, so that reads show what a failed sync lost.
func (d *disk) evict() {
	if d.lying {
		size := int64(len(d.cache))
		d.cache, d.lying = resized(d.withPending(append(d.cache[:0], d.durable...), 1), size), false
	}
}

// settled reports whether a power cut has only one outcome.
func (d *disk) settled() bool { return len(d.pending) == 0 && len(d.sizes) == 1 }

// cutPower turns after into one state that a power cut could leave of d.
func (d *disk) cutPower(after *disk) {
	share := [...]float64{0, 0.2, 0.5, 0.5, 0.8, 1}[d.random.IntN(6)]
	size := d.sizes[d.random.IntN(len(d.sizes))]
	image := resized(d.withPending(append(after.durable[:0], d.durable...), share), size)
	*after = disk{
		random: d.random, durable: image, cache: append(after.cache[:0], image...),
		pending: after.pending[:0], sizes: append(after.sizes[:0], size),
	}
}

// WriteOut promises nothing across a power cut, as the device may cache it.
func (d *disk) WriteOut(int64, int64) error {
	if d.dead {
		return errDead
	}
	return d.strike(false)
}

func (d *disk) StartWriteOut(int64, int64) {}
func (d *disk) AwaitThaw()                 {}
func (d *disk) KeepCached()                {}

func (d *disk) SeekData(offset int64) (int64, error) { return d.seek(offset, false) }
func (d *disk) SeekHole(offset int64) (int64, error) { return d.seek(offset, true) }

// seek takes every page of zeros for a hole.
func (d *disk) seek(offset int64, hole bool) (int64, error) {
	size := int64(len(d.cache))
	for page := offset &^ (pageSize - 1); page < size && offset < size; page += pageSize {
		if allZero(clip(d.cache, int(page), int(page)+pageSize)) == hole {
			return max(page, offset), nil
		}
	}
	if hole && offset < size {
		return size, nil
	}
	return 0, unix.ENXIO
}

func (d *disk) Close() error { return nil }

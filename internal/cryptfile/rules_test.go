package cryptfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/tweak"
)

// A spy lists the calls that change or sync a backing file, with offsets in the content.
type spy struct {
	Backing
	calls []string
}

func spyOn(f *File) *spy {
	s := &spy{Backing: f.backing}
	f.backing = s
	return s
}

func (s *spy) note(call string, args ...int64) {
	for _, n := range args {
		call += fmt.Sprint(" ", n)
	}
	s.calls = append(s.calls, call)
}

func (s *spy) WriteAt(p []byte, offset int64) (int, error) {
	s.note("write", offset-HeaderSize, int64(len(p)))
	return s.Backing.WriteAt(p, offset)
}

func (s *spy) Truncate(size int64) error {
	s.note("truncate", size-HeaderSize)
	return s.Backing.Truncate(size)
}

func (s *spy) Allocate(mode Space, offset, length int64) error {
	s.note([...]string{Reserve: "reserve", PunchHole: "punch", ZeroRange: "zero"}[mode], offset-HeaderSize, length)
	return s.Backing.Allocate(mode, offset, length)
}

func (s *spy) Sync(dataOnly bool) error {
	s.note(map[bool]string{true: "fdatasync", false: "fsync"}[dataOnly])
	return s.Backing.Sync(dataOnly)
}

func (s *spy) WriteOut(offset, length int64) error {
	s.note("write out", offset-HeaderSize, length)
	return s.Backing.WriteOut(offset, length)
}

func TestCallsOnTheBackingFile(t *testing.T) {
	write := func(offset, length int64, d Durability) func(*File) error {
		return func(f *File) error {
			_, err := f.Watch().WriteAt(randomBytes[:length], offset, d)
			return err
		}
	}
	for _, c := range []struct {
		name string
		size int
		call func(*File) error
		want []string
	}{
		{"the header is synced first", 0, write(0, 10, Buffered), []string{"write -8192 8192", "fdatasync", "write 0 26"}},
		{"an unaligned write touches only its cells", 9000, write(30, 4, Buffered), []string{"write 16 32"}},
		{"data and trailer go together", 100, write(100, 50, Buffered), []string{"write 96 70"}},
		{"a shrink rewrites nothing", 100, func(f *File) error { return f.Truncate(40) }, []string{"truncate 56", "fdatasync"}},
		{"emptying syncs nothing", 100, func(f *File) error { return f.Truncate(0) }, []string{"truncate 0"}},
		{"an emptied file is synced before its next write", 100, func(f *File) error { return errors.Join(f.Truncate(0), write(0, 10, Buffered)(f)) },
			[]string{"truncate 0", "fdatasync", "write 0 26"}},
		{"a truncation to the same size frees what lies past it", 100, func(f *File) error { return f.Truncate(100) }, []string{"truncate 116"}},
		{"stale slack is cleaned before growth", 100, func(f *File) error { return errors.Join(f.Truncate(40), f.Truncate(90)) },
			[]string{"truncate 56", "fdatasync", "write 32 24", "fdatasync", "truncate 106"}},
		{"a punch takes whole cells", 100, func(f *File) error { return f.Punch(10, 60) }, []string{"punch 16 48", "write 0 16", "write 64 16"}},
		{"a punch inside a cell is a write", 100, func(f *File) error { return f.Punch(18, 5) }, []string{"write 16 16"}},
		{"zeroing takes whole cells too", 100, func(f *File) error { return f.Zero(16, 20, true) }, []string{"zero 16 16", "write 32 16", "reserve 16 36"}},
		{"O_DSYNC", 100, write(0, 16, DataSync), []string{"write 0 16", "fdatasync"}},
		{"O_SYNC", 100, write(0, 16, FullSync), []string{"write 0 16", "fsync"}},
		{"O_DIRECT reaches the device, trailer and all", 100, write(100, 16, Direct), []string{"write 96 36", "write out 96 48"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			f, _ := syncedFile(t, randomBytes[:c.size])
			s := spyOn(f)
			must(t, c.call(f))
			if !slices.Equal(s.calls, c.want) {
				t.Errorf("the calls were %q, want %q", s.calls, c.want)
			}
		})
	}
}

func TestEmptyingKeepsTheHeader(t *testing.T) {
	f, d := syncedFile(t, randomBytes[:100])
	header := slices.Clone(d.cache[:HeaderSize])
	must(t, f.Truncate(0))
	mustWrite(t, mustOpen(t, d), []byte("again"), 0)
	if !bytes.Equal(d.cache[:HeaderSize], header) {
		t.Error("the header changed")
	}
}

func TestWrittenZerosAreEncrypted(t *testing.T) {
	_, d := syncedFile(t, make([]byte, 2*tweak.BlockSize))
	seen := map[string]bool{string(make([]byte, cell)): true}
	for c := range slices.Chunk(d.cache[HeaderSize:len(d.cache)-TrailerSize], cell) {
		if seen[string(c)] {
			t.Fatalf("the stored cell %x is zeros or a repeat", c)
		}
		seen[string(c)] = true
	}
}

func failNextSync(d *disk, callsBefore int) {
	d.fault = fault{after: callsBefore, calls: 1, err: unix.EIO}
}

func TestFailedSyncSticksUntilReported(t *testing.T) {
	f, d := syncedFile(t, randomBytes[:100])
	first, second := f.Watch(), f.Watch()
	mustWrite(t, f, []byte("unsynced"), 0)
	failNextSync(d, 1)
	wantErr(t, "a shrink whose own sync fails", f.Truncate(50), unix.EIO)
	must(t, f.Truncate(40)) // its sync succeeds, and must not wipe the slate
	if !f.Unsettled() {
		t.Error("the File may be dropped before anyone has heard of the failure")
	}
	openedSince := f.Watch()
	for _, w := range []*Watcher{first, second, openedSince} {
		wantErr(t, "a handle's first sync", w.Sync(true), unix.EIO)
		must(t, w.Sync(true))
	}
	must(t, f.Watch().Sync(true))
}

func TestFailedSyncFailsASynchronousWrite(t *testing.T) {
	for _, durability := range []Durability{Direct, DataSync, FullSync} {
		f, d := syncedFile(t, randomBytes[:100])
		w := f.Watch()
		failNextSync(d, 1)
		if n, err := w.WriteAt(randomBytes[:cell], 0, durability); n != 0 || !errors.Is(err, unix.EIO) {
			t.Errorf("durability %d: WriteAt = %d, %v", durability, n, err)
		}
		wantErr(t, "the next sync", w.Sync(true), unix.EIO)
	}
}

// After a failed sync the cache can show slack as clean that is not so on the disk.
func TestSlackIsNotTrustedAfterAFailedSync(t *testing.T) {
	// The stale cell ends one sector and the trailer lies in the next, so the
	// cut itself does not write that cell again.
	const size, kept = sectorSize, sectorSize - 8
	f, d := syncedFile(t, randomBytes[:size])
	mustWrite(t, f, make([]byte, size-kept), kept)
	d.pending = nil // the write-back is lost
	failNextSync(d, 0)
	wantErr(t, "the sync", f.Sync(), unix.EIO)

	must(t, errors.Join(f.Truncate(kept), f.Truncate(size), f.Sync()))
	wantContent(t, mustOpen(t, diskHolding(d.durable)), resized(slices.Clone(randomBytes[:kept]), size))
}

func TestAPunchTrustsNoCachedZerosAfterAFailedSync(t *testing.T) {
	f, d := syncedFile(t, randomBytes[:100])
	mustWrite(t, f, make([]byte, cell), 0)
	d.pending = nil // the write-back is lost
	failNextSync(d, 0)
	wantErr(t, "the sync", f.Sync(), unix.EIO)

	must(t, errors.Join(f.Punch(0, 9), f.Punch(9, cell-9), f.Sync()))
	wantContent(t, mustOpen(t, diskHolding(d.durable)), slices.Concat(make([]byte, cell), randomBytes[cell:100]))
}

func TestFailedGrowthLeavesTheSize(t *testing.T) {
	for seed := range uint64(8) { // the disk fails before or after it grows
		f, d := syncedFile(t, randomBytes[:100])
		d.random, d.fault = newRandom(seed), fault{calls: 1, err: unix.EIO}
		wantErr(t, "the growth", f.Truncate(500), unix.EIO)
		mustWrite(t, f, randomBytes[100:110], 100)
		must(t, f.Sync())
		wantContent(t, mustOpen(t, diskHolding(d.durable)), randomBytes[:110])
	}
}

// A cappedBacking has no room past a size, like a full disk.
type cappedBacking struct {
	Backing
	limit int64
}

func (c *cappedBacking) WriteAt(p []byte, offset int64) (int, error) {
	n, err := c.Backing.WriteAt(clip(p, 0, int(max(0, c.limit-offset))), offset)
	if err == nil && n < len(p) {
		err = unix.ENOSPC
	}
	return n, err
}

func TestFullDiskLeavesWholeBlocks(t *testing.T) {
	const block = tweak.BlockSize
	b := &cappedBacking{Backing: realBacking(t), limit: HeaderSize + 3*block}
	f := mustOpen(t, b)
	mustWrite(t, f, randomBytes[:block], 0)
	// The third block fits, but its trailer does not.
	n, err := f.WriteAt(randomBytes[block:5*block], block)
	if n != block || !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("WriteAt = %d, %v; want one block and ENOSPC", n, err)
	}
	wantContent(t, mustOpen(t, b), randomBytes[:2*block])
	mustWrite(t, f, randomBytes[:2*block], 0)

	b.limit = math.MaxInt64
	mustWrite(t, f, randomBytes[2*block:5*block], 2*block)
	wantContent(t, f, randomBytes[:5*block])
}

// Writers own alternate bytes, so each of their writes rewrites a shared cell.
func TestConcurrentWritersShareCells(t *testing.T) {
	const size, rounds = 2 * cell, 100
	f := mustOpen(t, realBacking(t))
	must(t, f.Truncate(size))
	var wg sync.WaitGroup
	for owner := range int64(4) {
		wg.Go(func() {
			got := make([]byte, size)
			for value := byte(1); value <= rounds; value++ {
				for at := owner; at < size; at += 4 {
					_, writeErr := f.WriteAt([]byte{value}, at)
					_, readErr := f.ReadAt(got, 0)
					if err := errors.Join(writeErr, readErr); err != nil || got[at] != value || slices.Max(got) > rounds {
						t.Errorf("after writing %d at %d: %v, %v", value, at, got, err)
						return
					}
				}
			}
		})
	}
	wg.Wait()
	wantContent(t, f, bytes.Repeat([]byte{rounds}, size))
}

// A syncHook runs a function in the middle of the next sync.
type syncHook struct {
	Backing
	during func()
}

func (h *syncHook) Sync(dataOnly bool) error {
	err := h.Backing.Sync(dataOnly)
	if during := h.during; during != nil {
		h.during = nil
		during()
	}
	return err
}

func TestWritesGoOnDuringASync(t *testing.T) {
	f, d := syncedFile(t, randomBytes[:100])
	f.backing = &syncHook{Backing: d, during: func() {
		if !f.mu.TryLock() {
			t.Fatal("the file is locked during the application's sync")
		}
		f.mu.Unlock()
		mustWrite(t, f, randomBytes[100:200], 100)
	}}
	w := f.Watch()
	must(t, w.Sync(false))
	// That write came too late for the first sync, so this one may not be skipped.
	must(t, w.Sync(true))
	wantContent(t, mustOpen(t, diskHolding(d.durable)), randomBytes[:200])
}

func TestImpossibleRangesAreRefused(t *testing.T) {
	f, _ := syncedFile(t, randomBytes[:100])
	second := func(_ int, err error) error { return err }
	wantErr(t, "a read before the start", second(f.ReadAt(make([]byte, 1), -1)), unix.EINVAL)
	wantErr(t, "a read far past the end", second(f.ReadAt(make([]byte, 1), math.MaxInt64)), io.EOF)
	wantErr(t, "a write before the start", second(f.WriteAt([]byte{1}, -1)), unix.EINVAL)
	wantErr(t, "a write past the limit", second(f.WriteAt([]byte{1}, MaxSize)), unix.EFBIG)
	wantErr(t, "a negative size", f.Truncate(-1), unix.EINVAL)
	wantErr(t, "a size past the limit", f.Truncate(math.MaxInt64), unix.EFBIG)
	wantErr(t, "an allocation that overflows", f.Allocate(math.MaxInt64, math.MaxInt64, false), unix.EFBIG)
	wantErr(t, "a punch of negative length", f.Punch(0, -1), unix.EINVAL)
	wantContent(t, f, randomBytes[:100])

	must(t, f.Close())
	wantErr(t, "a read after Close", second(f.ReadAt(make([]byte, 1), 0)), unix.EBADF)
	wantErr(t, "a write after Close", second(f.WriteAt([]byte{1}, 0)), unix.EBADF)
	wantErr(t, "a sync after Close", f.Sync(), unix.EBADF)
}

func TestFileCutFromOutsideGivesNoData(t *testing.T) {
	f, d := syncedFile(t, randomBytes[:100])
	must(t, d.Truncate(HeaderSize+50))
	_, err := readAll(f, nil)
	wantErr(t, "the read", err, unix.EIO)
}

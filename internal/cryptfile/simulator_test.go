package cryptfile

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/tweak"
)

const (
	stepsPerRun = 60
	// statesPerCut is how many outcomes of one power cut are examined. The run
	// goes on from the last.
	statesPerCut = 6
)

// A simulator plays an application against a File on a disk that fails, and
// holds the file to its promise. One seed gives one run.
type simulator struct {
	// wrap, if set, stands between the File and the disk, to take a precaution away.
	wrap func(*simulator) Backing
	// noSyncfs leaves out the sync with which a mount starts.
	noSyncfs bool
	// unsyncedSpares leaves out the sync of a header that is made ahead.
	unsyncedSpares bool
	// fsyncOnly keeps the application from fdatasync, so that each one the disk
	// sees is the File's own.
	fsyncOnly bool

	keys        Keys
	random      *rand.Rand
	disk, spare *disk
	file        *File
	handle      *Watcher
	promise     promise
	span        int64 // offsets stay below this
	// heardOf is disk.failedSyncs when the application last learnt of a failure.
	heardOf int
	// emptied is set from a truncation to nothing until the next write or power cut.
	emptied bool

	log             []step
	content, reread []byte
	tally
}

// tally counts what the runs have covered.
type tally struct {
	states, unsettled  int // all crash states, and those with unsynced changes
	kills, failedCalls int
	long               int // states longer than two blocks
	tails              [cell]int
}

func (t *tally) add(o tally) {
	t.states, t.unsettled, t.long = t.states+o.states, t.unsettled+o.unsettled, t.long+o.long
	t.kills, t.failedCalls = t.kills+o.kills, t.failedCalls+o.failedCalls
	for i, n := range o.tails {
		t.tails[i] += n
	}
}

// A step is one line of a failure's report.
type step struct {
	name           string
	offset, length int64
	err            error
	size           int64
}

func (s *simulator) note(name string, offset, length int64, err error) {
	s.log = append(s.log, step{name, offset, length, err, s.file.Size()})
}

func (s *simulator) run(seed uint64, k Keys) error {
	s.keys, s.random, s.log = k, newRandom(seed), s.log[:0]
	if s.disk == nil {
		s.disk, s.spare = new(disk), new(disk)
	}
	newDisk(s.random).cutPower(s.disk)
	s.promise.reset(nil)
	s.emptied = false
	// Small files meet more edges; large ones cross pages and blocks.
	s.span = [...]int64{40, 100, 100, 600, 600, 600, 1100, 1100, 1100, 1600, 1600, 3 * tweak.BlockSize}[s.random.IntN(12)]

	err := s.begin()
	for i := 0; i < stepsPerRun && err == nil; i++ {
		err = s.step()
	}
	if err == nil {
		return nil
	}
	var trace strings.Builder
	for _, l := range s.log {
		fmt.Fprintf(&trace, "\n\t%s(%d, %d) = %v; size %d", l.name, l.offset, l.length, l.err, l.size)
	}
	return fmt.Errorf("seed %d, %s: %w, after%s", seed, k.Cipher(), err, &trace)
}

// begin opens a new file, which in some runs is made from a spare.
func (s *simulator) begin() error {
	if s.random.IntN(3) > 0 {
		return s.open()
	}
	var b Backing = s.disk
	if s.unsyncedSpares {
		b = unsynced{b}
	}
	if err := errors.Join(MakeSpares([]Backing{b}, s.keys, s.keys.Current()), s.open()); err != nil {
		return err
	}
	s.file.WasSpare()
	s.note("spare", 0, 0, nil)
	return nil
}

type unsynced struct{ Backing }

func (unsynced) Sync(bool) error { return nil }

func (s *simulator) open() error {
	var b Backing = s.disk
	if s.wrap != nil {
		b = s.wrap(s)
	}
	f, err := Open(b, s.keys)
	if err != nil {
		return fmt.Errorf("open: %w", err)
	}
	s.file, s.handle, s.heardOf = f, f.Watch(), s.disk.failedSyncs
	return nil
}

// step makes one call, perhaps with a fault in it or a crash after it.
func (s *simulator) step() error {
	r := s.random
	switch n := r.IntN(100); {
	case n < 16:
		s.disk.fault = fault{after: r.IntN(5), calls: 1, err: errDead}
	case n < 26:
		s.disk.fault = fault{after: r.IntN(5), calls: 1 + r.IntN(3), err: unix.EIO}
	case n < 34:
		s.disk.fault = fault{after: r.IntN(3), calls: 1 + r.IntN(3), err: unix.ENOSPC}
	}
	before := s.file.Size()
	aim, err := s.call()
	injected := s.disk.fault.err
	s.disk.fault = fault{}
	switch {
	case s.disk.dead && r.IntN(2) == 0:
		return s.cutPower()
	case s.disk.dead:
		return s.restart(min(before, aim))
	case err != nil && !errors.Is(err, injected) && !s.reportedOldFailure(err):
		return fmt.Errorf("a call failed with an error that the disk did not give: %w", err)
	case err != nil:
		s.failedCalls++
		err = s.adoptSize(min(before, aim), max(before, aim))
	case s.file.Size() != aim:
		err = fmt.Errorf("the size is %d, want %d", s.file.Size(), aim)
	}
	if err != nil {
		return err
	}

	switch n := r.IntN(100); {
	case n < 20:
		return s.cutPower()
	case n < 23:
		return s.restart(s.file.Size())
	case n < 28 && !s.file.Unsettled():
		s.note("reopen", 0, 0, nil)
		size := s.file.Size()
		s.disk.evict() // as in restart
		if err := errors.Join(s.file.Close(), s.open()); err != nil {
			return err
		}
		if s.file.Size() != size {
			return fmt.Errorf("reopening changed the size from %d to %d", size, s.file.Size())
		}
	case n < 40 && s.disk.lying:
		s.note("evict", 0, 0, nil)
		s.disk.evict()
	}
	return s.checkRunning()
}

// reportedOldFailure reports whether the last call was a sync, and err what an
// earlier one on the disk may have met.
func (s *simulator) reportedOldFailure(err error) bool {
	return s.log[len(s.log)-1].name == "sync" && s.disk.failedSyncs > 0 && (errors.Is(err, unix.EIO) || errors.Is(err, unix.ENOSPC))
}

// adoptSize accepts the size that a failed or interrupted call left.
func (s *simulator) adoptSize(least, most int64) error {
	size := s.file.Size()
	if size < least || size > most {
		return fmt.Errorf("the size is %d, want %d to %d", size, least, most)
	}
	s.promise.cut(size, done)
	return nil
}

// checkRunning checks what reads show with no power cut.
func (s *simulator) checkRunning() (err error) {
	if s.content, err = readAll(s.file, s.content); err != nil {
		return fmt.Errorf("read: %w", err)
	}
	if s.disk.failedSyncs != s.heardOf {
		// Writes may be lost already. The application's next sync must say so.
		return s.promise.check(s.content, synced)
	}
	return s.promise.check(s.content, done)
}

// restart starts a new daemon on the same page cache.
func (s *simulator) restart(least int64) error {
	s.kills++
	s.note("kill", 0, 0, nil)
	if s.disk.failedSyncs != s.heardOf {
		s.promise.syncEnded(attempted)
	}
	s.disk.dead = false
	s.disk.evict() // OS drops the file's cache when a sync fails
	if !s.noSyncfs {
		s.disk.syncfs()
	}
	said, unsettled := s.file.Size(), s.file.Unsettled()
	if err := s.open(); err != nil {
		return err
	}
	if unsettled && s.file.Size() > said {
		// The old daemon had yet to undo a failed extension, so its bytes stay.
		s.promise.uncut(said)
	}
	if err := s.adoptSize(least, s.promise.most); err != nil {
		return err
	}
	return s.checkRunning()
}

// cutPower examines several states that a power cut could leave, and goes on from one.
func (s *simulator) cutPower() error {
	s.note("power cut", 0, 0, nil)
	before, others := s.disk, 0
	if !before.settled() {
		others = statesPerCut - 1
		s.unsettled += statesPerCut
	}
	s.disk, s.spare = s.spare, before
	for ; ; others-- {
		before.cutPower(s.disk)
		if err := s.checkRecovered(); err != nil {
			return err
		}
		if others == 0 {
			s.note("recovered", 0, 0, nil)
			s.promise.reset(s.content)
			s.emptied = false
			return nil
		}
		if err := s.checkWritable(); err != nil {
			return err
		}
	}
}

func (s *simulator) checkRecovered() (err error) {
	if err := s.open(); err != nil {
		return err
	}
	if s.content, err = readAll(s.file, s.content); err != nil {
		return fmt.Errorf("read: %w", err)
	}
	size := s.file.Size()
	s.states++
	s.tails[size%cell]++
	if size > 2*tweak.BlockSize {
		s.long++
	}
	if size < s.promise.least || size > s.promise.most {
		return fmt.Errorf("the size is %d, want %d to %d", size, s.promise.least, s.promise.most)
	}
	return s.promise.check(s.content, synced)
}

// checkWritable writes a little past the end, which would bring stale slack to light.
func (s *simulator) checkWritable() (err error) {
	data, offset := someBytes(s.random, 5), s.file.Size()+s.random.Int64N(3*cell)
	if _, err := s.file.WriteAt(data, offset); err != nil {
		return fmt.Errorf("write after recovery: %w", err)
	}
	if s.reread, err = readAll(s.file, s.reread); err != nil {
		return fmt.Errorf("read after recovery and a write: %w", err)
	}
	if s.content = overwritten(s.content, data, offset); !bytes.Equal(s.reread, s.content) {
		return fmt.Errorf("after recovery, a write at %d changed other bytes", offset)
	}
	return nil
}

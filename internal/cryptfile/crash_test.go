package cryptfile

import (
	"flag"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tdefs/tdefs/blockcipher"
)

var (
	crashStates = flag.Int("states", 100_000, "how many crash states TestCrashSimulator examines")
	firstSeed   = flag.Uint64("seed", 0, "the first seed of TestCrashSimulator")
)

// simulate runs the seeds first, first+stride and so on, until the simulator
// has seen enough states or a run fails. A seed also picks the cipher.
func simulate(s *simulator, all []Keys, first, stride uint64, states int) error {
	for seed := first; s.states < states; seed += stride {
		if err := s.run(seed, all[seed%uint64(len(all))]); err != nil {
			return err
		}
	}
	return nil
}

func allKeys(t *testing.T) []Keys {
	var all []Keys
	for _, a := range blockcipher.Algorithms() {
		all = append(all, cipherKeys(t, a))
	}
	return all
}

// To replay a failure: go test -run CrashSimulator -seed N -states 1
func TestCrashSimulator(t *testing.T) {
	all := allKeys(t)
	// A simulator for each cipher, whatever the machine, so that every machine tries the same seeds.
	simulators := make([]simulator, len(all))
	var wg sync.WaitGroup
	for i := range simulators {
		wg.Go(func() {
			share := (*crashStates + len(all) - 1) / len(all)
			if err := simulate(&simulators[i], all, *firstSeed+uint64(i), uint64(len(all)), share); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()

	var total tally
	for _, s := range simulators {
		total.add(s.tally)
		if s.states >= 10_000 && (slices.Contains(s.tails[:], 0) || s.long == 0 || s.kills == 0 || s.failedCalls == 0) {
			t.Errorf("%s: some kind of state was never reached: %+v", s.keys.Cipher(), s.tally)
		}
	}
	t.Logf("%d crash states from seed %d: %d with unsynced changes, %d longer than two blocks; %d daemon kills, %d failed calls",
		total.states, *firstSeed, total.unsettled, total.long, total.kills, total.failedCalls)
}

// A saboteur is a disk that ignores or falsifies the calls by which a File
// keeps one rule. It tells them from other calls by the File's state.
type saboteur struct {
	*disk
	sim *simulator
	sabotage
	sizeBeforeWrite int64
}

type sabotage struct {
	skipSync, skipWrite func(*File) bool
	hideShortWrite      bool
}

func (s *saboteur) Sync(dataOnly bool) error {
	if dataOnly && s.skipSync != nil && s.skipSync(s.sim.file) {
		return nil
	}
	return s.disk.Sync(dataOnly)
}

func (s *saboteur) WriteAt(p []byte, offset int64) (int, error) {
	if s.skipWrite != nil && s.skipWrite(s.sim.file) {
		return len(p), nil
	}
	size := int64(len(s.cache))
	n, err := s.disk.WriteAt(p, offset)
	if s.sizeBeforeWrite = 0; err != nil && s.hideShortWrite && int64(len(s.cache)) > size {
		s.sizeBeforeWrite = size
	}
	return n, err
}

func (s *saboteur) Size() (int64, error) {
	if size := s.sizeBeforeWrite; size > 0 {
		s.sizeBeforeWrite = 0
		return size, nil
	}
	return s.disk.Size()
}

func TestSimulatorNeedsEveryRule(t *testing.T) {
	writingHeader := func(f *File) bool { return f.headerFailed }
	shrinking := func(f *File) bool { return f.tail == tailUncut }
	emptied := func(f *File) bool { return f.tail == tailUnchecked && f.Size() == 0 && f.cipher != nil }
	cleaningSlack := func(f *File) bool { return f.tail == tailDirty }
	for _, c := range []struct {
		name string
		sabotage
		noSyncfs, unsyncedSpares bool
		want                     string // in the failure
	}{
		{name: "control: every rule is kept"},
		{name: "the header is not synced", sabotage: sabotage{skipSync: writingHeader}, want: "open: "},
		{name: "a spare is not synced", unsyncedSpares: true, want: "open: "},
		{name: "the size is not read after a short write", sabotage: sabotage{hideShortWrite: true}, want: "write"},
		{name: "a shrink is not synced", sabotage: sabotage{skipSync: shrinking}, want: "power cut"},
		{name: "an emptied file is not synced before its next write", sabotage: sabotage{skipSync: emptied}, want: "power cut"},
		{name: "stale slack is not rewritten", sabotage: sabotage{skipWrite: cleaningSlack}, want: "byte"},
		{name: "rewritten slack is not synced", sabotage: sabotage{skipSync: cleaningSlack}, want: "which it may not"},
		{name: "a mount does not start with a sync", noSyncfs: true, want: "kill"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := &simulator{fsyncOnly: true, noSyncfs: c.noSyncfs, unsyncedSpares: c.unsyncedSpares, wrap: func(s *simulator) Backing {
				return &saboteur{disk: s.disk, sim: s, sabotage: c.sabotage}
			}}
			err := simulate(s, allKeys(t), 0, 1, 50_000)
			switch {
			case c.want == "":
				must(t, err)
			case err == nil:
				t.Fatalf("no failure in %d states", s.states)
			case !strings.Contains(err.Error(), c.want):
				t.Fatalf("want a failure that mentions %q, got %v", c.want, err)
			default:
				reason, _, _ := strings.Cut(err.Error(), ", after")
				t.Logf("caught after %d states: %s", s.states, reason)
			}
		})
	}
}

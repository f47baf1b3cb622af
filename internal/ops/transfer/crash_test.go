package transfer

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/store"
)

var operations = []string{"import", "move", "export"}

// checkInterrupted checks what must hold at every moment of a transfer.
func (k task) checkInterrupted(t *testing.T, want state) {
	t.Helper()
	source, destination := plainState(t, k.Plain), storedState(t, k)
	if k.Op == "export" {
		source, destination = destination, source
	}
	sourceWhole, destinationWhole := true, true
	for name, n := range want {
		_, inSource := source[name]
		_, copied := destination[name]
		switch {
		case !inSource && (!copied || k.Op != "move"):
			t.Fatalf("%q is lost", name)
		case inSource && source[name].content != n.content:
			t.Fatalf("the source of %q has changed", name)
		case copied && destination[name].content != n.content:
			t.Fatalf("%q was published half-written", name)
		}
		sourceWhole, destinationWhole = sourceWhole && inSource, destinationWhole && copied
	}
	if _, startable := source[controlFile]; startable && !sourceWhole {
		t.Fatal("the half-moved source still has its control file")
	}
	if _, marked := source[markerName]; !marked && !sourceWhole && len(source) > 1 {
		t.Fatal("the half-moved source has no marker")
	}
	if destinationWhole || len(destination) <= 1 {
		return
	}
	if _, startable := destination[controlFile]; startable && k.Op != "move" {
		t.Fatal("the half-filled destination has its control file")
	}
	if k.Op != "export" {
		store, err := store.Open(k.Store)
		must(t, err)
		if store.LockReadOnly() == nil {
			t.Error("the half-filled store can be mounted")
		}
		must(t, store.Close())
	}
}

// countSteps returns how many steps an undisturbed run of the sample takes.
func countSteps(t *testing.T, op string) int64 {
	dir := scratch(t)
	k, want := readyTask(t, op, dir, dir)
	var mu sync.Mutex
	var steps int64
	must(t, k.run(Options{afterStep: func(string) {
		mu.Lock()
		defer mu.Unlock()
		steps++
	}}))
	k.checkDone(t, want)
	return steps
}

func TestKillAtEveryStep(t *testing.T) {
	for _, op := range operations {
		t.Run(op, func(t *testing.T) {
			dir, steps := scratch(t), countSteps(t, op)
			random := rand.New(rand.NewPCG(1, 2))
			for step := int64(1); step <= steps; step++ {
				k, want := readyTask(t, op, dir, dir)
				if !k.killedAt(t, step) {
					t.Fatalf("step %d of %d was never reached", step, steps)
				}
				k.checkInterrupted(t, want)
				// Most resumes are killed too.
				if k.killedAt(t, 1+random.Int64N(steps)) {
					k.checkInterrupted(t, want)
					must(t, k.run(Options{}))
				}
				k.checkDone(t, want)
				must(t, errors.Join(os.RemoveAll(k.Plain), os.RemoveAll(k.Store)))
			}
			t.Logf("killed at each of %d steps", steps)
		})
	}
}

// commitMetadata commits a file system's journal, as any other program's
// fsync would, without writing out anyone's data.
func commitMetadata(disk *loopfs.FS) error {
	f, err := os.CreateTemp(disk.Dir, "bystander")
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// The two sides lie on separate disks, so that neither's journal orders the
// other's changes. In turn, the cut keeps all the changed names of the source
// and none of the destination's, and the reverse.
func TestPowerCuts(t *testing.T) {
	for _, c := range []struct {
		op     string
		kind   loopfs.Type
		stride int64
	}{
		{"move", loopfs.Ext4, 3}, {"move", loopfs.XFS, 13}, {"import", loopfs.Ext4, 11}, {"export", loopfs.Ext4, 11},
	} {
		t.Run(fmt.Sprint(c.op, " on ", c.kind), func(t *testing.T) {
			disks := []*loopfs.FS{testenv.LoopFS(t, c.kind, 320<<20), testenv.LoopFS(t, c.kind, 320<<20)}
			steps := countSteps(t, c.op)
			// The first round cuts the power just after the run has ended.
			for round, step := 0, steps+1; step > 0; round, step = round+1, step-c.stride {
				k, want := readyTask(t, c.op, disks[0].Dir, disks[1].Dir)
				for _, disk := range disks {
					root, err := os.Open(disk.Dir)
					must(t, err)
					must(t, errors.Join(unix.Syncfs(int(root.Fd())), root.Close()))
				}
				ahead, behind := disks[round%2], disks[1-round%2]
				cut := func() error { return errors.Join(behind.PowerCut(), commitMetadata(ahead), ahead.PowerCut()) }

				var mu sync.Mutex
				var seen int64
				var cutErr error
				err := k.run(Options{afterStep: func(string) {
					mu.Lock()
					defer mu.Unlock()
					if seen++; seen == step {
						cutErr = cut()
					}
				}})
				if step > steps {
					must(t, err)
					cutErr = cut()
				} else if err == nil {
					t.Fatalf("the run claimed success after a cut at step %d", step)
				}
				must(t, errors.Join(cutErr, disks[0].Remount(), disks[1].Remount()))

				k.checkInterrupted(t, want)
				if step <= steps && !k.finished(t, want) {
					must(t, k.run(Options{}))
				}
				k.checkDone(t, want)
				must(t, errors.Join(os.RemoveAll(k.Plain), os.RemoveAll(k.Store)))
			}
		})
	}
}

// finished reports whether the journal's removal reached the disk.
func (k task) finished(t *testing.T, want state) bool {
	if k.Op == "export" {
		return !exists(filepath.Join(k.Plain, exportJournal)) && len(plainState(t, k.Plain)) == len(want)
	}
	return !exists(filepath.Join(k.Store, store.ImportName)) && len(storedState(t, k)) == len(want)
}

func freeSpace(t *testing.T, dir string) int64 {
	var st unix.Statfs_t
	must(t, unix.Statfs(dir, &st))
	return int64(st.Bavail) * st.Frsize
}

// fill leaves about the given space free on a loop disk, and returns the file that takes the rest.
func fill(t *testing.T, disk *loopfs.FS, leave int64) string {
	f, err := os.CreateTemp(disk.Dir, "ballast")
	must(t, err)
	must(t, unix.Syncfs(int(f.Fd())))
	must(t, errors.Join(unix.Fallocate(int(f.Fd()), 0, 0, freeSpace(t, disk.Dir)-leave), f.Close()))
	return f.Name()
}

func TestNearlyFullDisk(t *testing.T) {
	setUp := func(t *testing.T, op string, kind loopfs.Type, mkfsArgs ...string) (*loopfs.FS, task, state) {
		disk := testenv.LoopFS(t, kind, 320<<20, mkfsArgs...)
		k := newTask(t, op, disk.Dir, disk.Dir)
		for i := range 24 {
			put(t, k.Plain, fmt.Sprint("base/", i), noise(uint64(i), 1<<20+i))
		}
		return disk, k, plainState(t, k.Plain)
	}
	whole := Options{batchFiles: batchFiles}

	for kind, mkfsArgs := range map[loopfs.Type][]string{loopfs.Ext4: {"-m0"}, loopfs.XFS: nil} {
		t.Run("a move fits where a copy does not, on "+string(kind), func(t *testing.T) {
			disk, k, want := setUp(t, "import", kind, mkfsArgs...)
			fill(t, disk, 3<<20)
			err := k.run(whole)
			if !errors.Is(err, unix.ENOSPC) || !strings.Contains(err.Error(), "needs about") {
				t.Fatalf("the copy gave %v", err)
			}
			k.Op = "move"
			must(t, k.run(whole))
			k.checkDone(t, want)
		})
	}
	for _, op := range []string{"import", "move"} {
		t.Run("the disk fills up under "+op, func(t *testing.T) {
			disk, k, want := setUp(t, op, loopfs.Ext4, "-m0")
			k.interrupt(t, "published", 5)
			ballast := fill(t, disk, 256<<10)
			if err := k.run(whole); !errors.Is(err, unix.ENOSPC) {
				t.Fatalf("got %v, want ENOSPC", err)
			}
			k.checkInterrupted(t, want)
			must(t, os.Remove(ballast))
			fill(t, disk, 3<<20)
			k.Op = "move"
			must(t, k.run(whole))
			k.checkDone(t, want)
		})
	}
}

func TestVerificationReadsTheDisk(t *testing.T) {
	const size = 3 << 20
	disk := testenv.LoopFS(t, loopfs.Ext4, 32<<20)
	bytesRead := func() (n int64) {
		stat, _ := os.ReadFile(filepath.Join("/sys/block", filepath.Base(disk.Device()), "stat"))
		var requests, merges int64
		if _, err := fmt.Sscan(string(stat), &requests, &merges, &n); err != nil {
			t.Errorf("statistics of %s: %v", disk.Device(), err)
		}
		return n * 512
	}
	k := newTask(t, "move", scratch(t), disk.Dir)
	put(t, k.Plain, "table", noise(1, size))
	var before, after int64
	must(t, k.run(Options{afterStep: func(step string) {
		switch step {
		case "copies synced":
			before = bytesRead()
		case "verified":
			after = bytesRead()
		}
	}}))
	if after-before < size {
		t.Errorf("verifying %d bytes read only %d from the device", size, after-before)
	}
}

func TestBadCopyIsNeverPublished(t *testing.T) {
	const size = segmentSize + 100_000
	for place, offset := range map[string]int64{
		"first header": 70, "second header": 4096 + 70, "hole": 8192 + 5<<20,
		"end of a segment": 8192 + segmentSize - 1, "start of a segment": 8192 + segmentSize, "last cell": 8192 + size - 1,
	} {
		t.Run(place, func(t *testing.T) {
			dir := scratch(t)
			k := newTask(t, "move", dir, dir)
			put(t, k.Plain, "table", noise(1, 100_000))
			must(t, os.Truncate(filepath.Join(k.Plain, "table"), size))
			want := plainState(t, k.Plain)
			var damageErr error
			err := k.run(Options{afterStep: nth("copies synced", 1, func() {
				damageErr = flipByte(filepath.Join(k.Store, store.ImportName+stagingSuffix, "1"), offset)
			})})
			must(t, damageErr)
			refused(t, err, failure.Damage, "did not read back")
			k.checkInterrupted(t, want)
			must(t, k.run(Options{}))
			k.checkDone(t, want)
		})
	}
}

// flipByte changes a byte and keeps the file's time, as a faulty disk would.
func flipByte(path string, offset int64) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	var b [1]byte
	_, readErr := f.ReadAt(b[:], offset)
	_, writeErr := f.WriteAt([]byte{^b[0]}, offset)
	return errors.Join(readErr, writeErr, f.Close(), os.Chtimes(path, info.ModTime(), info.ModTime()))
}

package loadtest

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// inMemory returns a directory in which syncs are free, so that the daemon
// rather than the disk is what the load meets.
func inMemory(t *testing.T) string {
	testenv.NeedRoot(t)
	dir := testenv.TempDir(t)
	testenv.Run(t, "mount", "-t", "tmpfs", "-o", "size=512m,mode=755", "tmpfs", dir)
	return dir
}

// raceVolume returns a volume in dir whose daemon fails the test if it has a data race.
func raceVolume(t *testing.T, dir string) *testenv.Volume {
	v := testenv.NewVolumeAt(t, filepath.Join(dir, "store"))
	v.Binary = testenv.RaceBinary(t)
	v.Mount()
	return v
}

// dataDescriptors counts the daemon's descriptors of anything in the store's tree.
func dataDescriptors(t *testing.T, v *testenv.Volume) int {
	links, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", v.Pid()))
	testenv.Must(t, err)
	n := 0
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil && strings.HasPrefix(target, v.Backing("")) {
			n++
		}
	}
	if n == 0 {
		t.Fatal("the daemon does not even hold its data directory, so the count is wrong")
	}
	return n
}

// expectRelease returns a function that empties the volume, and waits until the
// daemon holds as few descriptors as it does now.
func expectRelease(t *testing.T, v *testenv.Volume) func() {
	before := dataDescriptors(t, v)
	return func() {
		testenv.Run(t, "find", v.Dir, "-mindepth", "1", "-delete")
		testenv.Eventually(t, "the daemon to close its descriptors", func() bool { return dataDescriptors(t, v) <= before })
	}
}

func TestManyProcessesOnTheSameFiles(t *testing.T) {
	v := raceVolume(t, inMemory(t))
	self, err := os.Executable()
	testenv.Must(t, err)
	released := expectRelease(t, v)

	var group errgroup.Group
	for id := range workers {
		cmd := exec.Command(self)
		cmd.Dir, cmd.Env = v.Dir, append(os.Environ(), workerVariable+"="+strconv.Itoa(id))
		var output bytes.Buffer
		cmd.Stderr = &output
		process := testenv.Start(t, cmd)
		group.Go(func() error {
			if err := process.Wait(testenv.Timeout); err != nil {
				return fmt.Errorf("%w: %s", err, &output)
			}
			return nil
		})
	}
	testenv.Must(t, group.Wait())

	// A copy of the store shows what reached it, rather than the kernel's cache.
	copied := filepath.Join(inMemory(t), "store")
	testenv.Run(t, "cp", "-a", v.Store, copied)
	released()
	v.Unmount()

	v = testenv.OpenVolume(t, copied, v.KeyFile)
	v.Mount()
	ledger, err := os.ReadFile(v.Path("ledger"))
	testenv.Must(t, err)
	if len(ledger) != steps*workers*slotSize {
		t.Fatalf("the ledger has %d bytes, want %d", len(ledger), steps*workers*slotSize)
	}
	for i := range steps * workers {
		if want, offset := slot(i%workers, i/workers); !bytes.HasPrefix(ledger[offset:], want) {
			t.Fatalf("the ledger has %q at %d, want %q", ledger[offset:][:slotSize], offset, want)
		}
	}
	for i := range sharedFiles {
		data, err := os.ReadFile(v.Path(sharedName(i)))
		if !errors.Is(err, fs.ErrNotExist) {
			testenv.Must(t, errors.Join(err, checkPattern(data, 0)))
		}
	}
}

const fioJobs = `
[global]
size=2m
verify=crc32c
verify_fatal=1
verify_state_save=0
randseed=1
rw=randwrite
numjobs=2
[pages]
bs=8k
fdatasync=64
[odd-sizes]
rw=write
bs=5001
size=1000200
fallocate=none
[direct]
ioengine=libaio
direct=1
iodepth=16
bs=512
size=256k
[synchronous]
sync=dsync
bs=4k
size=64k
[mapped]
ioengine=mmap
bs=4k
[large]
rw=write
bs=1m
`

func TestFioVerifies(t *testing.T) {
	fio := testenv.NeedProgram(t, "fio")
	v := raceVolume(t, testenv.LoopFS(t, loopfs.Ext4, 128<<20).Dir)
	jobs := filepath.Join(t.TempDir(), "jobs.fio")
	testenv.Must(t, os.WriteFile(jobs, []byte(fioJobs), 0o600))
	testenv.Run(t, fio, "--directory", v.Dir, jobs)
	v.Unmount()

	v.Mount()
	released := expectRelease(t, v)
	testenv.Run(t, fio, "--directory", v.Dir, "--verify_only", jobs)

	// The control: fio must notice one wrong cell.
	flip(t, v.Backing("direct.0.0"), 100_000)
	if r := testenv.Try(t, fio, "--directory", v.Dir, "--verify_only", "--section", "direct", jobs); r.Code == 0 {
		t.Errorf("fio verified a damaged file:\n%s", r.Output())
	}
	released()
	v.Unmount()
}

func TestStressNG(t *testing.T) {
	stress := testenv.NeedProgram(t, "stress-ng")
	v := raceVolume(t, inMemory(t))
	released := expectRelease(t, v)
	// The time limit only cuts the work short on a busy machine.
	for _, stressors := range []string{
		"--hdd 2 --hdd-ops 128 --hdd-bytes 2m --hdd-opts wr-rnd,rd-rnd --readahead 1 --readahead-ops 200 --readahead-bytes 2m --seek 1 --seek-ops 200 --seek-size 2m",
		"--fallocate 2 --fallocate-ops 4 --fallocate-bytes 2m --fpunch 1 --fpunch-ops 1 --msync 1 --msync-ops 50 --msync-bytes 1m",
		"--dentry 1 --dentry-ops 200 --dir 1 --dir-ops 200 --dir-dirs 64 --rename 2 --rename-ops 300 --filename 1 --filename-ops 100",
		"--chmod 2 --chmod-ops 20 --chown 1 --chown-ops 50 --utime 1 --utime-ops 50 --access 1 --access-ops 20 --touch 1 --touch-ops 200",
		"--flock 2 --flock-ops 200 --lockf 2 --lockf-ops 200 --lockofd 1 --lockofd-ops 200 --fcntl 1 --fcntl-ops 50",
	} {
		args := append([]string{"--verify", "--seed", "1", "--timeout", "4", "--metrics-brief", "--temp-path", v.Dir}, strings.Fields(stressors)...)
		r := testenv.Try(t, stress, args...)
		t.Log(r.Output())
		if r.Code != 0 || strings.Contains(r.Output(), " fail: ") {
			t.Errorf("stress-ng %s: exit code %d", stressors, r.Code)
		}
	}
	released()
	v.Unmount()
}

var anonymousMemory = regexp.MustCompile(`RssAnon:\s+(\d+) kB`)

// The Go runtime keeps freed memory for a while, so the test goes on for more
// rounds if it must. Garbage is released in the end; a leak only grows.
func TestMemoryDoesNotGrow(t *testing.T) {
	const warmUp, rounds, files = 4, 16, 1500
	const allowance = 8 << 10 // in kB: about 450 bytes a file
	v := testenv.NewVolumeAt(t, filepath.Join(inMemory(t), "store"))
	v.Mount()
	released := expectRelease(t, v)

	var held []int
	for round := 0; round < rounds || held[round-1] > slices.Max(held[:warmUp])+allowance; round++ {
		if round == 4*rounds {
			t.Fatalf("the daemon keeps growing; kB after each round: %v", held)
		}
		sub := v.Path(strconv.Itoa(round))
		testenv.Must(t, os.Mkdir(sub, 0o700))
		for i := range files {
			testenv.Must(t, os.WriteFile(filepath.Join(sub, strconv.Itoa(i)), pattern(0, 100), 0o600))
		}
		released()
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", v.Pid()))
		testenv.Must(t, err)
		kB, err := strconv.Atoi(string(anonymousMemory.FindSubmatch(status)[1]))
		testenv.Must(t, err)
		held = append(held, kB)
	}
	t.Logf("kB after each round: %v", held)
	v.Unmount()
}

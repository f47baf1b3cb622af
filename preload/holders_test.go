package preload_test

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/fusemount"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/proc"
)

const floodLength = 256 * block

// stopInWrite stops a flooding agent at a moment when it has the stored file locked.
func stopInWrite(t *testing.T, a *agent, stored string) {
	t.Helper()
	file, err := os.Open(stored)
	testenv.Must(t, err)
	defer file.Close() //nolint:errcheck // only read
	for deadline := time.Now().Add(testenv.Timeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		testenv.Must(t, a.Signal(unix.SIGSTOP))
		testenv.Eventually(t, "the agent to stop", func() bool {
			stat, err := proc.ReadStat(a.Pid())
			return err == nil && stat.State == proc.Stopped
		})
		lock := unix.Flock_t{Type: unix.F_RDLCK}
		testenv.Must(t, unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock))
		if lock.Type == unix.F_WRLCK {
			return
		}
		testenv.Must(t, a.Signal(unix.SIGCONT))
	}
	t.Fatal("the agent was never seen in a write")
}

// wantStamped checks that each cell holds its own offset, and returns the size.
func wantStamped(t *testing.T, path string) int64 {
	t.Helper()
	content, err := os.ReadFile(path)
	testenv.Must(t, err)
	for at := 0; at < len(content); at += 16 {
		if len(content)-at < 16 || binary.NativeEndian.Uint64(content[at:]) != uint64(at) {
			t.Fatalf("the cell at %d of %d holds something else", at, len(content))
		}
	}
	return int64(len(content))
}

func startFlood(t *testing.T, v *testenv.Volume, appending int64) (*agent, int64) {
	t.Helper()
	a := preloaded(t, glibc)
	fd := a.leased(v, "flooded")
	a.do("stamp", fd, 0, floodLength)
	a.send("flood", "", fd, appending, floodLength)
	stopInWrite(t, a, v.Backing("flooded"))
	return a, fd
}

func TestStoppedHolderDelaysOnlyItsFile(t *testing.T) {
	t.Parallel()
	v := directVolume(t)
	waiter := ordinary(t)
	fd := waiter.open(v.Path("flooded"), unix.O_RDWR|unix.O_CREAT)
	a, _ := startFlood(t, v, 0)
	waiter.send("truncate", "", fd, block)

	other := preloaded(t, glibc)
	other.do("fsync", other.leased(v, "other"))
	testenv.Must(t, os.Rename(v.Path("other"), v.Path("renamed")))
	if info, err := os.Stat(v.Path("flooded")); err != nil || info.Size() != floodLength {
		t.Fatalf("the file was changed under its holder: %v, %v", info, err)
	}

	testenv.Must(t, a.Signal(unix.SIGUSR1))
	testenv.Must(t, a.Signal(unix.SIGCONT))
	waiter.good("truncate", waiter.receive())
	a.good("flood", a.receive())
	wantStamped(t, v.Path("flooded"))
}

func TestKilledHolderLeavesNoHalfExtension(t *testing.T) {
	t.Parallel()
	for _, next := range []string{"close", "append"} {
		v := directVolume(t)
		other := preloaded(t, glibc)
		fd := other.leased(v, "flooded")
		a, _ := startFlood(t, v, 1)
		size := other.do("seek", fd, 0, io.SeekEnd)
		_ = a.Kill() // that is the test
		if next == "append" {
			other.do("stamp", fd, size, block)
			size += block
			other.wantDirect(v, 2, func() {
				other.do("stamp", fd, size, block)
				other.do("pread", fd, size-block, 2*block)
			})
			size += block
		}
		other.do("close", fd)
		v.Unmount()
		v.Mount()
		if got := wantStamped(t, v.Path("flooded")); got != size {
			t.Errorf("after %s the size is %d, want %d", next, got, size)
		}
	}
}

func TestReadersNeverSeeHalfACell(t *testing.T) {
	t.Parallel()
	t.Run("one build", func(t *testing.T) { crowdOneFile(t, glibc, glibc) })
	t.Run("every build", func(t *testing.T) { crowdOneFile(t, glibc, sanitized, musl) })
}

func crowdOneFile(t *testing.T, builds ...toolchain) {
	v := directVolume(t)
	agents := []*agent{ordinary(t)}
	for _, tc := range builds {
		agents = append(agents, preloaded(t, tc))
	}
	crowds := map[*agent]int64{}
	for _, a := range agents {
		crowds[a] = a.open(v.Path("shared"), unix.O_RDWR|unix.O_CREAT)
		a.do("stamp", crowds[a], 0, 2*block)
	}
	for a, fd := range crowds {
		a.send("crowd", "", fd, 3, 1500)
	}
	for a := range crowds {
		if faults := a.receive().result; faults != 0 {
			t.Errorf("%d calls failed or saw noise", faults)
		}
	}
	if s := stats(t, v); s.DirectWrites == 0 || s.DirectReads == 0 {
		t.Errorf("nothing went direct: %+v", s)
	}
}

func TestLeasesEndWithTheMount(t *testing.T) {
	t.Parallel()
	v := directVolume(t)
	a := preloaded(t, glibc)
	fd := a.leased(v, "file")
	v.Kill()
	for _, verb := range []string{"pwrite", "pread", "fdatasync"} {
		if r := a.try(verb, fd, 0, block, 2); r.result != -1 || r.errno != unix.ENOTCONN {
			t.Errorf("%s on a dead mount gave %+v", verb, r)
		}
	}
	testenv.Must(t, fusemount.Detach(v.Dir))
	v.Mount()
	wantContent(t, v.Path("file"), pattern(block, 1))
}

// The holder's write must not land on top of what the next mount writes.
func TestNextMountWaitsForAStoppedHolder(t *testing.T) {
	t.Parallel()
	v := directVolume(t)
	a, _ := startFlood(t, v, 0)
	v.Kill()
	testenv.Must(t, fusemount.Detach(v.Dir))
	v.Mount()
	writer := ordinary(t)
	fd := writer.open(v.Path("flooded"), unix.O_RDWR)
	writer.send("pwrite", "", fd, 0, floodLength, 3)
	time.Sleep(100 * time.Millisecond) // time to go wrong
	testenv.Must(t, a.Signal(unix.SIGCONT))
	if r := a.receive(); r.result != -1 || r.errno != unix.ENOTCONN {
		t.Errorf("the holder's write gave %+v", r)
	}
	writer.good("pwrite", writer.receive())
	writer.do("close", fd)
	v.Unmount()
	v.Mount()
	wantContent(t, v.Path("flooded"), pattern(floodLength, 3))
}

func TestRekeyTakesLeasesBack(t *testing.T) {
	t.Parallel()
	v := directVolume(t)
	a := preloaded(t, glibc)
	busy, idle := a.leased(v, "busy"), a.leased(v, "idle")
	testenv.Tdefs(t, "key", "rotate", "--key-file", v.KeyFile, v.Store)
	testenv.Tdefs(t, "rekey", "--key-file", v.KeyFile, v.Store)
	testenv.Tdefs(t, "key", "prune", "--key-file", v.KeyFile, v.Store)
	a.do("pwrite", busy, 0, block, 2)
	if held := storedFiles(t, a, v); len(held) != 0 {
		t.Errorf("the holder keeps replaced files open: %v", held)
	}
	a.warm(idle)
	a.wantDirect(v, 1, func() { a.do("pwrite", idle, 0, block, 3) })
	wantContent(t, v.Path("busy"), pattern(block, 2))
	wantContent(t, v.Path("idle"), pattern(block, 3))
}

func TestMappedFileIsNotLent(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"db-shm", "other"} {
		if name == "other" && !mapsUncachedFiles() {
			continue
		}
		v := directVolume(t)
		a := preloaded(t, glibc)
		fd := a.open(v.Path(name), unix.O_RDWR|unix.O_CREAT)
		for i := range int64(6) {
			a.do("pwrite", fd, i*block, block, 1)
		}
		file, err := os.OpenFile(v.Path(name), os.O_RDWR, 0)
		testenv.Must(t, err)
		mapping, err := unix.Mmap(int(file.Fd()), 5*block, block, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		testenv.Must(t, err)
		testenv.Must(t, file.Close())
		copy(mapping, pattern(block, 2))
		a.warm(fd)
		a.wantDirect(v, 0, func() {
			a.wantRead("pread", pattern(block, 2), fd, 5*block, block)
			a.do("pwrite", fd, 5*block, block, 3)
		})
		if string(mapping) != string(pattern(block, 3)) {
			t.Errorf("the mapping of %s does not show the write", name)
		}
		testenv.Must(t, unix.Munmap(mapping))
		if name == "other" {
			testenv.Eventually(t, "a lease after the mapping", func() bool { a.warm(fd); return stats(t, v).Leases == 1 })
		}
	}
}

// An ordinary process makes no stat between these calls, so the kernel must have been told the size.
func TestOrdinaryAppendFollowsDirectExtension(t *testing.T) {
	t.Parallel()
	v := directVolume(t)
	a, b := preloaded(t, glibc), ordinary(t)
	fd := a.leased(v, "log")
	a.wantDirect(v, 1, func() { a.do("pwrite", fd, block, block, 2) })
	other := b.open(v.Path("log"), unix.O_RDWR)
	a.wantDirect(v, 0, func() { a.do("pwrite", fd, 2*block, block, 3) })
	b.do("append", other, 0, block, 4)
	a.wantRead("pread", pattern(block, 3), fd, 2*block, block)
	a.wantRead("pread", pattern(block, 4), fd, 3*block, 2*block)
}

// The kernel drops an answer about the size if another crosses it, and then seeks by the size that it has.
func TestSeekWithoutALeaseSeesEveryExtension(t *testing.T) {
	t.Parallel()
	v := directVolume(t)
	writer, seeker := preloaded(t, glibc), preloaded(t, glibc)
	fd := writer.leased(v, "file")
	seeker.do("limit", 16, 16) // no room for a lease
	other := seeker.open(v.Path("file"), unix.O_RDWR)
	seeker.warm(other)
	ctx, stop := context.WithCancel(t.Context())
	var statting sync.WaitGroup
	defer statting.Wait()
	defer stop()
	for range 3 {
		statting.Go(func() {
			for ctx.Err() == nil {
				_, _ = os.Stat(v.Path("file")) // only the traffic matters
			}
		})
	}
	writer.wantDirect(v, 1500, func() {
		for size := int64(block); size < block+1500*16; size += 16 {
			writer.do("pwrite", fd, size, 16)
			if got := seeker.do("seek", other, 0, io.SeekEnd); got != size+16 {
				t.Fatalf("the end is at %d, want %d", got, size+16)
			}
		}
	})
}

func TestLeasesComeThroughARestartAndAReload(t *testing.T) {
	t.Parallel()
	v := directVolume(t)
	a := preloaded(t, glibc)
	fd := a.leased(v, "file")
	for i, replace := range []func(){
		func() { testenv.Must(t, unix.Kill(stats(t, v).PID, unix.SIGKILL)) },
		func() { testenv.Tdefs(t, "reload", v.Dir) },
	} {
		a.do("stamp", fd, 0, block)
		before := stats(t, v).PID
		a.send("flood", "", fd, 1, block)
		replace()
		testenv.Eventually(t, "a lease from the next server", func() bool {
			s := stats(t, v)
			return s.PID != before && s.DirectWrites > 0
		})
		testenv.Must(t, a.Signal(unix.SIGUSR1))
		writes := a.good("flood", a.receive()).result
		if size := wantStamped(t, v.Path("file")); size != (1+writes)*block {
			t.Errorf("round %d: the size is %d after %d appends", i, size, writes)
		}
		a.do("truncate", fd, block)
	}
}

func TestStatusAndMetricsShowTheDirectPath(t *testing.T) {
	t.Parallel()
	v := testenv.NewVolume(t)
	v.Mount("--preload", "--metrics", "127.0.0.1:0")
	a := preloaded(t, glibc)
	a.leased(v, "file") // one block through the mount, and one direct
	response, err := http.Get("http://" + stats(t, v).Metrics + "/metrics")
	testenv.Must(t, err)
	page, err := io.ReadAll(response.Body)
	testenv.Must(t, errors.Join(err, response.Body.Close()))
	shown := string(page) + testenv.Tdefs(t, "status", v.Dir)
	for _, want := range []string{"\ntdefs_leases 1\n", "\ntdefs_direct_written_bytes_total 8192\n", "\ntdefs_direct_share 0.5\n", "1 lease, 50% of the bytes"} {
		if !strings.Contains(shown, want) {
			t.Errorf("no %q in\n%s", want, shown)
		}
	}
}

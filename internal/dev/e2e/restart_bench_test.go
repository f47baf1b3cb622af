package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

const knownFiles = 100_000

// BenchmarkRestart reports how long a request waits while the server is replaced,
// under pgbench and with many files known to the kernel. "none" is the same
// measurement with no replacement.
func BenchmarkRestart(b *testing.B) {
	m := newLoadedMount(b, false, "-N", "150000")
	// They are made in the store, which is quicker, and safe for names that nobody has asked for.
	for i := range knownFiles {
		dir := fmt.Sprint("known", i/1000)
		if i%1000 == 0 {
			must(b, unix.Mkdir(m.Backing(dir), 0o755))
		}
		name := fmt.Sprintf("%s/%d", dir, 16384+i)
		must(b, unix.Mknod(m.Backing(name), unix.S_IFREG|0o600, 0))
		must(b, unix.Stat(m.Path(name), new(unix.Stat_t)))
	}
	must(b, m.store.Sync())
	pgbench := testenv.Start(b, m.pg.Command("pgbench", "--no-vacuum", "--client=4", "--time=3600"))
	longest := probe(b, m.Dir)
	for _, c := range []struct {
		name    string
		replace func()
	}{{"none", func() {}}, {"reload", m.reload}, {"kill", func() { m.kill(m.pair(0).PID) }}} {
		b.Run(c.name, func(b *testing.B) {
			var waits []float64
			for b.Loop() {
				time.Sleep(200 * time.Millisecond)
				longest.Store(0)
				c.replace()
				time.Sleep(100 * time.Millisecond)
				waits = append(waits, float64(longest.Load())/1e6)
			}
			slices.Sort(waits)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(waits[len(waits)/2], "median-ms")
			b.ReportMetric(waits[len(waits)-1], "longest-ms")
			b.ReportMetric(memory(b, m.pair(0).KeeperPID, "Rss"), "keeper-MiB")
		})
	}
	if !pgbench.Running() {
		b.Error("pgbench failed")
	}
	if testing.Verbose() {
		b.Log(m.Log())
	}
}

// probe makes a request each millisecond, and keeps the longest time that one took.
func probe(b *testing.B, dir string) *atomic.Int64 {
	var longest atomic.Int64
	done := make(chan error)
	go func() {
		var err error
		for ; err == nil && b.Context().Err() == nil; time.Sleep(time.Millisecond) {
			began := time.Now()
			err = unix.Statx(unix.AT_FDCWD, dir, unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, new(unix.Statx_t))
			longest.Store(max(longest.Load(), int64(time.Since(began))))
		}
		done <- err
	}()
	b.Cleanup(func() { must(b, <-done) })
	return &longest
}

// BenchmarkIdleMount reports what a mount costs while nobody uses it. Pss divides
// the program's own pages among the processes that run it.
func BenchmarkIdleMount(b *testing.B) {
	v := testenv.MountedVolume(b)
	must(b, os.WriteFile(v.Path("file"), make([]byte, 1<<20), 0o644))
	daemon := v.Daemon()
	time.Sleep(3 * time.Second) // spare buffers are freed
	before := processorTime(b, daemon.PID) + processorTime(b, daemon.KeeperPID)
	for b.Loop() {
		time.Sleep(time.Second)
	}
	used := processorTime(b, daemon.PID) + processorTime(b, daemon.KeeperPID) - before
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(used.Microseconds())/b.Elapsed().Seconds(), "cpu-µs/s")
	b.ReportMetric(memory(b, daemon.KeeperPID, "Rss"), "keeper-rss-MiB")
	b.ReportMetric(memory(b, daemon.PID, "Rss"), "server-rss-MiB")
	b.ReportMetric(memory(b, daemon.PID, "Pss")+memory(b, daemon.KeeperPID, "Pss"), "both-pss-MiB")
}

// memory returns a field of a process's smaps_rollup, in MiB.
func memory(b *testing.B, pid int, field string) float64 {
	rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
	must(b, err)
	_, rest, _ := strings.Cut(string(rollup), "\n"+field+":")
	var kib float64
	_, err = fmt.Sscan(rest, &kib)
	must(b, err)
	return kib / 1024
}

func processorTime(b *testing.B, pid int) time.Duration {
	const scheduler = 2 // the kind of clock that clock_getcpuclockid(3) returns
	var now unix.Timespec
	must(b, unix.ClockGettime(int32(^pid<<3|scheduler), &now))
	return time.Duration(now.Nano())
}

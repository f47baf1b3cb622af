package docker_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// BenchmarkFiftyVolumes mounts 50 volumes with a key file, and reports how long
// a Mount takes and how much memory each idle volume's process holds.
func BenchmarkFiftyVolumes(b *testing.B) {
	const volumes = 50
	p := runningPlugin(b)
	names := make([]string, volumes)
	for i := range names {
		names[i] = fmt.Sprint("db", i)
		p.create(names[i])
	}
	for _, order := range []string{"in-turn", "together"} {
		b.Run(order, func(b *testing.B) {
			p := *p
			p.t = b
			var mounts []time.Duration
			var all time.Duration
			var pss, rss float64
			for b.Loop() {
				took, start := make([]time.Duration, volumes), time.Now()
				var wg sync.WaitGroup
				for i, name := range names {
					wg.Go(func() {
						start := time.Now()
						equal(b, "Mount's error", p.try("Mount", request{Name: name, ID: "a"}).Err, "")
						took[i] = time.Since(start)
					})
					if order == "in-turn" {
						wg.Wait()
					}
				}
				wg.Wait()
				all += time.Since(start)
				mounts = append(mounts, took...)

				for _, name := range names {
					writeRow(b, p.do("Path", request{Name: name}).Mountpoint)
					pid := p.daemonPid(name)
					pss += mebibytes(b, pid, "Pss:")
					rss += mebibytes(b, pid, "Rss:")
				}
				for _, name := range names {
					p.unmount(name, "a")
				}
			}
			slices.Sort(mounts)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(mounts[len(mounts)/2].Seconds()*1e3, "median-ms/Mount")
			b.ReportMetric(mounts[len(mounts)-1].Seconds()*1e3, "max-ms/Mount")
			b.ReportMetric(all.Seconds()*1e3/float64(b.N), "ms/all-50")
			b.ReportMetric(pss/float64(len(mounts)), "PSS-MiB/volume")
			b.ReportMetric(rss/float64(len(mounts)), "RSS-MiB/volume")
		})
	}
}

// mebibytes reads one of a process's memory totals.
func mebibytes(b *testing.B, pid int, field string) float64 {
	totals, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
	testenv.Must(b, err)
	_, rest, _ := strings.Cut(string(totals), "\n"+field)
	var kibibytes float64
	_, err = fmt.Sscan(rest, &kibibytes)
	testenv.Must(b, err)
	return kibibytes / 1024
}

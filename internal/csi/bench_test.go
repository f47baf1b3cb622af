package csi_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tdefs/tdefs/internal/dev/csirig"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// BenchmarkHundredVolumes publishes 100 volumes as the chart's class does, and
// reports how long a publish takes and what each idle volume costs. It needs 30 GiB.
func BenchmarkHundredVolumes(b *testing.B) {
	const volumes, idle = 100, 30 * time.Second
	p := newPod(b)
	p.start("1")
	claims := make([]csirig.Claim, volumes)
	for i := range claims {
		claims[i] = p.Claim(fmt.Sprint("db", i))
		claims[i].Parameters = map[string]string{"fromSecret": "true", "preload": "true"}
		testenv.Must(b, claims[i].Create())
		claims[i].Secret = map[string]string{"key": goodKey}
	}
	each := func(call func(csirig.Claim) error) (took []float64) {
		for _, c := range claims {
			began := time.Now()
			testenv.Must(b, call(c))
			took = append(took, time.Since(began).Seconds()*1e3)
		}
		slices.Sort(took)
		return took
	}
	publish := func(kind string) {
		took := each(csirig.Claim.Publish)
		b.ReportMetric(took[volumes/2], "median-ms/"+kind)
		b.ReportMetric(took[volumes-1], "max-ms/"+kind)
	}
	publish("first-publish") // which also makes the keyring and the file system
	each(csirig.Claim.Unpublish)
	publish("publish")
	for _, c := range claims {
		writeRow(b, c.Target)
	}

	time.Sleep(10 * time.Second)
	began := field(b, p.mounts+"/cpu.stat", "usage_usec")
	time.Sleep(idle)
	b.ReportMetric((field(b, p.mounts+"/cpu.stat", "usage_usec")-began)/idle.Seconds()/volumes, "idle-µs/s/volume")
	var pss float64
	for pid := range strings.FieldsSeq(testenv.Run(b, "cat", p.mounts+"/cgroup.procs")) {
		pss += field(b, filepath.Join("/proc", pid, "smaps_rollup"), "Pss:")
	}
	b.ReportMetric(pss/1024/volumes, "PSS-MiB/volume")
	b.ReportMetric(0, "ns/op")
	each(csirig.Claim.Unpublish)
}

// BenchmarkSyncedWrite shows what a volume's image adds to a commit: an 8 KiB
// overwrite and fdatasync, on a claim and on an ordinary mount, turn by turn.
func BenchmarkSyncedWrite(b *testing.B) {
	const pages, pageSize = 1024, 8 << 10
	dirs := map[string]string{"claim": csirig.Running(b).Published("db").Target, "mount": testenv.MountedVolume(b).Dir}
	files, took := map[string]*os.File{}, map[string]time.Duration{}
	page := make([]byte, pageSize)
	for name, dir := range dirs {
		testenv.Must(b, os.WriteFile(dir+"/wal", make([]byte, pages*pageSize), 0o600))
		f, err := os.OpenFile(dir+"/wal", os.O_WRONLY, 0)
		testenv.Must(b, err)
		defer f.Close() //nolint:errcheck // each write is synced
		testenv.Must(b, f.Sync())
		files[name] = f
	}
	for b.Loop() {
		for name, f := range files {
			began := time.Now()
			for i := range int64(pages) {
				_, err := f.WriteAt(page, i*pageSize)
				testenv.Must(b, errors.Join(err, syscall.Fdatasync(int(f.Fd()))))
			}
			took[name] += time.Since(began)
		}
	}
	b.ReportMetric(0, "ns/op")
	for name, total := range took {
		b.ReportMetric(total.Seconds()*1e6/float64(b.N*pages), "µs/"+name)
	}
}

// field returns the number after a name that starts a line of a file.
func field(b *testing.B, path, name string) (value float64) {
	text, err := os.ReadFile(path)
	testenv.Must(b, err)
	_, rest, _ := strings.Cut("\n"+string(text), "\n"+name)
	_, err = fmt.Sscan(rest, &value)
	testenv.Must(b, err)
	return value
}

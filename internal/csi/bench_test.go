package csi_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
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
	availableBefore := field(b, "/proc/meminfo", "MemAvailable:")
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
	b.ReportMetric((availableBefore-field(b, "/proc/meminfo", "MemAvailable:"))/1024/volumes, "with-kernel-MiB/volume")
	b.ReportMetric(0, "ns/op")
	each(csirig.Claim.Unpublish)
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

package metrics

import (
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

func TestScrape(t *testing.T) {
	r := &Registry{
		Info:  Info{Store: "a\"b\\c\nd"},
		Rekey: func() Rekey { return Rekey{Running: true, Files: 1, TotalFiles: 2, Bytes: 3, TotalBytes: 4} },
	}
	r.record(opFsync, time.Millisecond, fuse.OK) // a bound belongs to its own bucket
	r.record(opFsync, 2*time.Millisecond, fuse.OK)
	r.record(opFsync, time.Minute, fuse.EIO)
	page := httptest.NewRecorder()
	r.ServeHTTP(page, nil)
	for _, want := range []string{
		`tdefs_info{version="",volume="",cipher="",store="a\"b\\c\nd",mountpoint=""} 1`,
		`# TYPE tdefs_operation_duration_seconds histogram`,
		`tdefs_operation_duration_seconds_bucket{op="fsync",le="0.00025"} 0`,
		`tdefs_operation_duration_seconds_bucket{op="fsync",le="0.001"} 1`,
		`tdefs_operation_duration_seconds_bucket{op="fsync",le="10"} 2`,
		`tdefs_operation_duration_seconds_bucket{op="fsync",le="+Inf"} 3`,
		`tdefs_operation_duration_seconds_sum{op="fsync"} 60.003`,
		`tdefs_operation_duration_seconds_count{op="fsync"} 3`,
		`tdefs_operations_total{op="fsync"} 3`,
		`tdefs_errors_total{op="fsync",errno="EIO"} 1`,
		`tdefs_errors_total{op="write",errno="ENOSPC"} 0`,
		`tdefs_rekey_running 1`, `tdefs_rekey_done_files 1`, `tdefs_rekey_planned_files 2`,
		`tdefs_rekey_done_bytes 3`, `tdefs_rekey_planned_bytes 4`,
	} {
		if !strings.Contains(page.Body.String(), "\n"+want+"\n") {
			t.Errorf("missing line: %s", want)
		}
	}
}

type slowSync struct{ fuse.RawFileSystem }

func (slowSync) Fsync(<-chan struct{}, *fuse.FsyncIn) fuse.Status {
	time.Sleep(time.Millisecond)
	return fuse.OK
}

func TestTheClockStartsBeforeTheRequest(t *testing.T) {
	r := new(Registry)
	r.Wrap(slowSync{}).Fsync(nil, nil)
	if took := time.Duration(r.operations[opFsync].nanoseconds.Load()); took < time.Millisecond {
		t.Errorf("a request that slept for 1ms is recorded with %s", took)
	}
}

func TestCountingAllocatesNothing(t *testing.T) {
	fs, in := new(Registry).Wrap(fuse.NewDefaultRawFileSystem()), new(fuse.WriteIn)
	if n := testing.AllocsPerRun(100, func() { fs.Write(nil, in, nil) }); n != 0 {
		t.Errorf("%v allocations per request", n)
	}
}

// BenchmarkRequest gives what --metrics adds to each request.
func BenchmarkRequest(b *testing.B) {
	fs, in := new(Registry).Wrap(fuse.NewDefaultRawFileSystem()), new(fuse.WriteIn)
	for b.Loop() {
		fs.Write(nil, in, nil)
	}
}

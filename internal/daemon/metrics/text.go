package metrics

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// alarming errors are shown even at zero, because an alert on a counter's
// increase misses a series that first appears with the error.
var (
	alarmingErrors     = []unix.Errno{unix.EIO, unix.ENOSPC}
	alarmingOperations = []operation{opOpen, opCreate, opRead, opWrite, opFsync, opFsyncDir, opFallocate}
)

// ServeHTTP answers a scrape.
func (r *Registry) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	var p page
	p.family("tdefs_info", "gauge", "The mount that these figures belong to.")
	fmt.Fprintf(&p, "tdefs_info{version=%s,volume=%s,cipher=%s,store=%s,mountpoint=%s} 1\n",
		quote(r.Info.Version), quote(r.Info.Volume), quote(r.Info.Cipher), quote(r.Info.Store), quote(r.Info.MountPoint))
	p.single("tdefs_start_time_seconds", "gauge", "When the volume was mounted, in Unix time.", r.Info.Started.Unix())
	p.single("tdefs_read_bytes_total", "counter", "Bytes decrypted for read requests.", int64(r.readBytes.Load()))
	p.single("tdefs_written_bytes_total", "counter", "Bytes encrypted for write and copy requests.", int64(r.writtenBytes.Load()))
	r.printOperations(&p)
	r.printErrors(&p)
	r.printRekey(&p)
	r.printVolume(&p)
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	_, _ = p.WriteTo(w) // fails only if the client has gone
}

func (r *Registry) printOperations(p *page) {
	var totals [operationCount]uint64
	const name = "tdefs_operation_duration_seconds"
	p.family(name, "histogram", "Time that the daemon spent on a request.")
	for op, label := range operationNames {
		counters := &r.operations[op]
		for i := range counters.buckets {
			totals[op] += counters.buckets[i].Load()
			bound := "+Inf"
			if i < len(bounds) {
				bound = seconds(bounds[i])
			}
			fmt.Fprintf(p, "%s_bucket{op=%q,le=%q} %d\n", name, label, bound, totals[op])
		}
		fmt.Fprintf(p, "%s_sum{op=%q} %s\n", name, label, seconds(time.Duration(counters.nanoseconds.Load())))
		fmt.Fprintf(p, "%s_count{op=%q} %d\n", name, label, totals[op])
	}
	p.family("tdefs_operations_total", "counter", "Requests answered.")
	for op, label := range operationNames {
		fmt.Fprintf(p, "tdefs_operations_total{op=%q} %d\n", label, totals[op])
	}
}

func (r *Registry) printErrors(p *page) {
	p.family("tdefs_errors_total", "counter", "Requests answered with an error.")
	for op := range operationCount {
		for errno := range unix.Errno(errnoCount) {
			count := r.operations[op].errors[errno].Load()
			if count > 0 || slices.Contains(alarmingErrors, errno) && slices.Contains(alarmingOperations, op) {
				name := cmp.Or(unix.ErrnoName(errno), strconv.Itoa(int(errno)))
				fmt.Fprintf(p, "tdefs_errors_total{op=%q,errno=%q} %d\n", operationNames[op], name, count)
			}
		}
	}
}

func (r *Registry) printRekey(p *page) {
	var rekey Rekey
	if r.Rekey != nil {
		rekey = r.Rekey()
	}
	var running int64
	if rekey.Running {
		running = 1
	}
	p.single("tdefs_rekey_running", "gauge", "Whether a re-key is running.", running)
	p.single("tdefs_rekey_done_files", "gauge", "Files that the latest re-key has rewritten.", rekey.Files)
	p.single("tdefs_rekey_planned_files", "gauge", "Files that the latest re-key set out to rewrite.", rekey.TotalFiles)
	p.single("tdefs_rekey_done_bytes", "gauge", "Bytes that the latest re-key has rewritten.", rekey.Bytes)
	p.single("tdefs_rekey_planned_bytes", "gauge", "Bytes that the latest re-key set out to rewrite.", rekey.TotalBytes)
}

type page struct{ bytes.Buffer }

func (p *page) family(name, kind, help string) {
	fmt.Fprintf(p, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
}

func (p *page) single(name, kind, help string, value int64) {
	p.family(name, kind, help)
	fmt.Fprintf(p, "%s %d\n", name, value)
}

func seconds(d time.Duration) string { return strconv.FormatFloat(d.Seconds(), 'g', -1, 64) }

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// quote makes a label's value of any text. The format knows fewer escapes than
// %q, and must be UTF-8.
func quote(text string) string {
	return `"` + labelEscapes.Replace(strings.ToValidUTF8(text, "\uFFFD")) + `"`
}

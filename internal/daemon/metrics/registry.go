// Package metrics counts a mount's requests and prints them in Prometheus's
// text format. Counting a request takes no lock and allocates nothing. It
// touches neither the store nor a key: the daemon hands it every other figure.
package metrics

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// bounds are the upper ends of the latency buckets: from a cached read to a
// sync on a struggling disk.
var bounds = [...]time.Duration{
	10 * time.Microsecond, 25 * time.Microsecond, 100 * time.Microsecond, 250 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 10 * time.Millisecond, 25 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, time.Second, 10 * time.Second,
}

// errnoCount is above every errno of Linux.
const errnoCount = 256

// Registry holds the counters of one mount. It is safe for concurrent use,
// once its exported fields are set.
type Registry struct {
	Info Info
	// These are called at each scrape, unless nil.
	Rekey    func() Rekey
	Volume   func() Volume
	Restarts func() Restarts

	operations              [operationCount]operationCounters
	readBytes, writtenBytes atomic.Uint64
}

// Info says which mount the figures belong to.
type Info struct {
	Version, Volume, Cipher, Store, MountPoint string
	Started                                    time.Time
}

// Rekey is the progress of the running re-key, or of the last one.
type Rekey struct {
	Running           bool
	Files, TotalFiles int64
	Bytes, TotalBytes int64
}

type operationCounters struct {
	nanoseconds atomic.Int64
	buckets     [len(bounds) + 1]atomic.Uint64 // not cumulative
	errors      [errnoCount]atomic.Uint64
}

var epoch = time.Now()

// now reads only the monotonic clock, where time.Now would read two.
func now() time.Duration { return time.Since(epoch) }

// done records a request that began at start, and returns its status.
func (r *Registry) done(op operation, start time.Duration, status fuse.Status) fuse.Status {
	r.record(op, now()-start, status)
	return status
}

func (r *Registry) record(op operation, took time.Duration, status fuse.Status) {
	counters := &r.operations[op]
	bucket, _ := slices.BinarySearch(bounds[:], took)
	counters.buckets[bucket].Add(1)
	counters.nanoseconds.Add(int64(took))
	if status > 0 {
		counters.errors[min(status, errnoCount-1)].Add(1)
	}
}

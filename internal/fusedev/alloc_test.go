//go:build !race

// The race detector makes sync.Pool drop buffers at random.

package fusedev

import (
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
)

func TestReadsWritesAndSyncsDoNotAllocate(t *testing.T) {
	k := serve(t, &hooks{early: func() {}, fsync: func() fuse.Status { return fuse.OK }})
	requests := [][]byte{write(1), fsync(1, 1), read(1, 0)}
	allocations := testing.AllocsPerRun(1000, func() {
		for _, request := range requests {
			k.send(request)
			k.expect(1, fuse.OK)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

//go:build !race

// The race detector makes sync.Pool drop buffers at random.

package cryptfile

import (
	"testing"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/tweak"
)

func TestReadsAndWritesDoNotAllocate(t *testing.T) {
	for _, a := range blockcipher.Algorithms() {
		f, err := Open(realBacking(t), cipherKeys(t, a))
		must(t, err)
		w := f.Watch()
		buf := make([]byte, chunkSize+tweak.BlockSize)
		for _, c := range []struct{ offset, length int64 }{{0, tweak.BlockSize}, {5, 3}, {4001, 5000}, {0, int64(len(buf))}} {
			allocations := testing.AllocsPerRun(20, func() {
				p := buf[:c.length]
				for _, at := range [...]int64{c.offset, f.Size()} {
					if _, err := w.WriteAt(p, at, Buffered); err != nil {
						t.Fatal(err)
					}
					if _, err := f.ReadAt(p, at); err != nil {
						t.Fatal(err)
					}
				}
			})
			if allocations != 0 {
				t.Errorf("%s, %d bytes at %d and at the end: %v allocations", a, c.length, c.offset, allocations)
			}
		}
	}
}

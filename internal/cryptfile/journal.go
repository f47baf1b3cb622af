package cryptfile

import (
	"iter"
	"maps"
	"slices"

	"github.com/tdefs/tdefs/tweak"
)

// maxReshapes bounds a journal's memory. Past it the rewrite starts again.
const maxReshapes = 100_000

// A journal lists what changed in a file while it was being copied. Applying
// the reshapes in order and then copying the written blocks brings the copy up
// to date. A nil journal records nothing.
type journal struct {
	// written has a bit for each block, 64 blocks to an entry.
	written  map[int64]uint64
	blocks   int64
	reshapes []reshape
	// spoiled is set by a change whose effect is unknown.
	spoiled bool
}

func newJournal() *journal { return &journal{written: map[int64]uint64{}} }

func (j *journal) wrote(offset, length int64) {
	if j == nil {
		return
	}
	for block := offset / tweak.BlockSize; block*tweak.BlockSize < offset+length; block++ {
		if bit := uint64(1) << (block % 64); j.written[block/64]&bit == 0 {
			j.written[block/64] |= bit
			j.blocks++
		}
	}
}

func (j *journal) reshaped(r reshape) {
	switch {
	case j == nil:
	case len(j.reshapes) == maxReshapes:
		j.spoil()
	default:
		j.reshapes = append(j.reshapes, r)
	}
}

func (j *journal) spoil() {
	if j != nil {
		j.spoiled = true
	}
}

// runs yields the start and end of each run of written blocks, in order.
func (j *journal) runs() iter.Seq2[int64, int64] {
	return func(yield func(int64, int64) bool) {
		var start, end int64
		for _, entry := range slices.Sorted(maps.Keys(j.written)) {
			for bit := range int64(64) {
				if j.written[entry]>>bit&1 == 0 {
					continue
				}
				if at := (entry*64 + bit) * tweak.BlockSize; at != end {
					if start < end && !yield(start, end) {
						return
					}
					start, end = at, at
				}
				end += tweak.BlockSize
			}
		}
		if start < end {
			yield(start, end)
		}
	}
}

package cryptfile

import (
	"bytes"
	"fmt"
	"math"
	"slices"
)

// A promise is what an application may expect of a file, worked out only from
// its own calls and their results. It knows nothing of the stored format, apart
// from the one cell that a truncation may turn to noise.
type promise struct {
	// base is the content found after the last power cut. Zeros follow it.
	base    []byte
	changes []change
	// The size after a power cut lies between these.
	least, most int64
}

// certainty is how far a change is known to have got.
type certainty uint8

const (
	attempted certainty = iota // it failed, or a sync failed after it
	done                       // reads must show it
	synced                     // it must outlast a power cut
)

// A change gives the bytes of a range new values.
type change struct {
	from, to int64
	data     []byte // nil for zeros
	noise    bool   // any value at all
	certainty
}

func (p *promise) reset(content []byte) {
	size := int64(len(content))
	*p = promise{base: append(p.base[:0], content...), changes: p.changes[:0], least: size, most: size}
}

func (p *promise) mayHaveSize(size int64) { p.least, p.most = min(p.least, size), max(p.most, size) }

func (p *promise) write(data []byte, offset int64, c certainty) {
	p.changes = append(p.changes, change{from: offset, to: offset + int64(len(data)), data: data, certainty: c})
}

func (p *promise) zero(from, to int64, c certainty) {
	p.changes = append(p.changes, change{from: from, to: to, certainty: c})
}

// cut drops all from size on. Until that is synced, the cell in which the
// stored file would end can read as noise: a known limit.
func (p *promise) cut(size int64, c certainty) {
	if size%cell != 0 {
		p.changes = append(p.changes, change{from: ceilCell(size), to: ceilCell(size) + cell, noise: true})
	}
	p.zero(size, math.MaxInt64, c)
	p.mayHaveSize(size)
}

// uncut takes back the unsynced cuts at size.
func (p *promise) uncut(size int64) {
	for i := range p.changes {
		if c := &p.changes[i]; c.from == size && c.to == math.MaxInt64 && c.certainty == done {
			c.certainty = attempted
		}
	}
}

// syncEnded settles the changes that were waiting for a sync.
func (p *promise) syncEnded(outcome certainty) {
	for i := range p.changes {
		if p.changes[i].certainty == done {
			p.changes[i].certainty = outcome
		}
	}
}

// allows reports whether a byte may have a value, if every change of at least
// the given certainty took effect and any other may have.
func (p *promise) allows(at int64, value byte, held certainty) bool {
	for i := range slices.Backward(p.changes) {
		c := &p.changes[i]
		switch {
		case at < c.from || at >= c.to:
		case c.noise, c.data == nil && value == 0, c.data != nil && value == c.data[at-c.from]:
			return true
		case c.certainty >= held:
			return false
		}
	}
	if at < int64(len(p.base)) {
		return value == p.base[at]
	}
	return value == 0
}

// check compares content with the promise.
func (p *promise) check(content []byte, held certainty) error {
	size := int64(len(content))
	for at := int64(0); at < size; {
		if n := p.allowsRun(content, at, held); n > 0 {
			at += n
		} else if p.allows(at, content[at], held) {
			at++
		} else {
			return fmt.Errorf("byte %d of %d reads %#02x, which it may not", at, size, content[at])
		}
	}
	return nil
}

// allowsRun is a shortcut for allows. It returns the length of a run from at
// that wholly matches one permitted source, or 0.
func (p *promise) allowsRun(content []byte, at int64, held certainty) int64 {
	end := min(int64(len(content)), at&^(sectorSize-1)+sectorSize)
	for i := range slices.Backward(p.changes) {
		c := &p.changes[i]
		if at < c.from {
			end = min(end, c.from)
		} else if at < c.to {
			end = min(end, c.to)
			if run := content[at:end]; c.noise || c.data == nil && isZeros(run) || c.data != nil && bytes.HasPrefix(c.data[at-c.from:], run) {
				return end - at
			}
			if c.certainty >= held {
				return 0
			}
		}
	}
	if baseEnd := int64(len(p.base)); at < baseEnd {
		if end = min(end, baseEnd); bytes.Equal(content[at:end], p.base[at:end]) {
			return end - at
		}
	} else if isZeros(content[at:end]) {
		return end - at
	}
	return 0
}

var zeroSector [sectorSize]byte

func isZeros(run []byte) bool { return bytes.Equal(run, zeroSector[:len(run)]) }

// emptyingSynced settles the last truncation to nothing.
func (p *promise) emptyingSynced() {
	for i := range slices.Backward(p.changes) {
		if c := &p.changes[i]; c.from == 0 && c.to == math.MaxInt64 && c.certainty >= done {
			c.certainty = synced
			return
		}
	}
}

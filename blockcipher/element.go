package blockcipher

import "encoding/binary"

// element is a cell as two little-endian words, which for an XTS mask is also
// a member of GF(2^128). The assembly relies on this layout.
type element struct{ low, high uint64 }

func load(b []byte) element {
	return element{binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[8:])}
}

func (e element) store(b []byte) {
	binary.LittleEndian.PutUint64(b, e.low)
	binary.LittleEndian.PutUint64(b[8:], e.high)
}

func (e element) xor(f element) element { return element{e.low ^ f.low, e.high ^ f.high} }

func (e element) isZero() bool { return e.low|e.high == 0 }

// shift multiplies by α^n, for n up to 56, modulo x^128 + x^7 + x^2 + x + 1.
// The bound keeps the reduction inside the low word.
func (e element) shift(n uint) element {
	out := e.high >> (64 - n)
	return element{
		low:  e.low<<n ^ out ^ out<<1 ^ out<<2 ^ out<<7,
		high: e.high<<n | e.low>>(64-n),
	}
}

// advance turns a block's first mask into that of the given cell.
func (e element) advance(cell int) element {
	for cell > 0 {
		n := min(cell, 56)
		e = e.shift(uint(n))
		cell -= n
	}
	return e
}

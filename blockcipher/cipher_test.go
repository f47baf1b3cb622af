package blockcipher

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"math"
	"math/big"
	"math/rand/v2"
	"sync"
	"testing"

	"golang.org/x/crypto/xts"
)

const blockSize = cellsPerBlock * cellSize

// subject is one algorithm on one implementation, with a seeded source.
type subject struct {
	*rand.Rand
	source         *rand.ChaCha8
	algorithm      Algorithm
	implementation implementation
}

func forEachSubject(t *testing.T, test func(*testing.T, subject)) {
	for _, i := range available {
		for _, a := range Algorithms() {
			t.Run(string(i)+"/"+a.String(), func(t *testing.T) {
				source := rand.NewChaCha8([32]byte{byte(a)})
				test(t, subject{rand.New(source), source, a, i})
			})
		}
	}
}

func (s subject) bytes(n int) []byte {
	b := make([]byte, n)
	_, _ = s.source.Read(b) // never fails
	return b
}

func (s subject) newCipher(t *testing.T) (*Cipher, []byte) {
	t.Helper()
	key := s.bytes(s.algorithm.KeySize())
	c, err := newCipher(s.algorithm, key, s.implementation)
	if err != nil {
		t.Fatal(err)
	}
	return c, key
}

// block favours the numbers at which a counter carries.
func (s subject) block() uint64 {
	edges := []uint64{0, 1, 1<<23 - 1, 1 << 23, 1 << 32, 1<<55 - 1, 1 << 55, math.MaxUint64}
	if s.IntN(2) == 0 {
		return edges[s.IntN(len(edges))]
	}
	return s.Uint64() >> s.IntN(64)
}

// reference runs a whole block through x/crypto/xts or crypto/cipher.
func reference(t *testing.T, a Algorithm, d direction, key, src []byte, block uint64) []byte {
	t.Helper()
	dst := make([]byte, len(src))
	if a.isCTR() {
		b, err := aes.NewCipher(key)
		if err != nil {
			t.Fatal(err)
		}
		first := new(big.Int).SetUint64(block)
		iv := first.Mul(first, big.NewInt(512)).FillBytes(make([]byte, 16))
		cipher.NewCTR(b, iv).XORKeyStream(dst, src)
		return dst
	}
	x, err := xts.NewCipher(aes.NewCipher, key)
	if err != nil {
		t.Fatal(err)
	}
	if d == encrypt {
		x.Encrypt(dst, src, block)
	} else {
		x.Decrypt(dst, src, block)
	}
	return dst
}

// expect runs src through crypt, both in place and apart, at a random
// alignment, and checks that no byte around the output changes.
func (s subject) expect(t *testing.T, crypt func(dst, src []byte, block uint64, cell int), src, want []byte, block uint64, cell int) {
	t.Helper()
	for _, inPlace := range []bool{false, true} {
		start := 16 + s.IntN(16)
		got := s.bytes(start + len(src) + 160)
		framed := bytes.Clone(got)
		copy(framed[start:], want)

		input := append(make([]byte, start), src...)[start:]
		if inPlace {
			input = got[start:][:len(src)]
			copy(input, src)
		}
		crypt(got[start:], input, block, cell)
		if !bytes.Equal(got, framed) {
			t.Fatalf("wrong output for block %d, cell %d, %d bytes, in place %v", block, cell, len(src), inPlace)
		}
		if !inPlace && !bytes.Equal(input, src) {
			t.Fatal("the input changed")
		}
	}
}

func TestEveryLengthAndStartMatchesReference(t *testing.T) {
	forEachSubject(t, func(t *testing.T, s subject) {
		for n := range cellsPerBlock + 1 {
			c, key := s.newCipher(t)
			block, plain := s.block(), s.bytes(blockSize)
			sealed := reference(t, s.algorithm, encrypt, key, plain, block)

			other := s.IntN(cellsPerBlock - n + 1)
			for _, run := range []struct{ cell, cells int }{{n, other}, {other, n}} {
				from, to := run.cell*cellSize, (run.cell+run.cells)*cellSize
				s.expect(t, c.Encrypt, plain[from:to], sealed[from:to], block, run.cell)
				s.expect(t, c.Decrypt, sealed[from:to], plain[from:to], block, run.cell)
			}
		}
	})
}

// expectDecrypt compares Decrypt with the reference plus the zero-cell rule.
func (s subject) expectDecrypt(t *testing.T, c *Cipher, key, sealed []byte) {
	t.Helper()
	block := s.block()
	want := reference(t, s.algorithm, decrypt, key, sealed, block)
	for i := 0; i < len(sealed); i += cellSize {
		if [cellSize]byte(sealed[i:]) == [cellSize]byte{} {
			clear(want[i : i+cellSize])
		}
	}
	s.expect(t, c.Decrypt, sealed, want, block, 0)
}

func TestZeroCellsDecryptToZeros(t *testing.T) {
	forEachSubject(t, func(t *testing.T, s subject) {
		c, key := s.newCipher(t)
		// Every pattern of zeros in a batch of eight, with and without a tail.
		for pattern := range 256 {
			sealed := s.bytes((16 + pattern%11) * cellSize)
			for i := range len(sealed) / cellSize {
				if pattern>>(i%8)&1 == 1 {
					clear(sealed[i*cellSize:][:cellSize])
				}
			}
			s.expectDecrypt(t, c, key, sealed)
		}
		// A lone zero cell, and a lone other one, at each place in two wide
		// batches and a tail.
		const cells = 35
		for i := range cells {
			sealed, sparse := s.bytes(cells*cellSize), make([]byte, cells*cellSize)
			cell := sealed[i*cellSize:][:cellSize]
			copy(sparse[i*cellSize:], cell)
			clear(cell)
			s.expectDecrypt(t, c, key, sealed)
			s.expectDecrypt(t, c, key, sparse)
		}
		for range 50 {
			sealed := s.bytes(blockSize)
			from := s.IntN(blockSize)
			clear(sealed[from:][:s.IntN(blockSize-from)])
			s.expectDecrypt(t, c, key, sealed)
		}
		s.expectDecrypt(t, c, key, make([]byte, blockSize))
	})
}

func TestOneBitKeepsACellFromBeingZero(t *testing.T) {
	forEachSubject(t, func(t *testing.T, s subject) {
		c, key := s.newCipher(t)
		const cells = 17 // the widest batch and a tail
		for bit := range cells * cellSize * 8 {
			sealed := make([]byte, cells*cellSize)
			sealed[bit/8] = 1 << (bit % 8)
			s.expectDecrypt(t, c, key, sealed)
		}
	})
}

func TestZerosAreEncrypted(t *testing.T) {
	forEachSubject(t, func(t *testing.T, s subject) {
		c, key := s.newCipher(t)
		zeros := make([]byte, blockSize-cellSize)
		s.expect(t, c.Encrypt, zeros, reference(t, s.algorithm, encrypt, key, zeros, 7), 7, 0)
	})
}

func TestConcurrentUse(t *testing.T) {
	forEachSubject(t, func(t *testing.T, s subject) {
		c, key := s.newCipher(t)
		var group sync.WaitGroup
		for block := range uint64(8) {
			plain := s.bytes(blockSize)
			want := reference(t, s.algorithm, encrypt, key, plain, block)
			group.Go(func() {
				got := make([]byte, blockSize)
				for range 20 {
					if c.Encrypt(got, plain, block, 0); !bytes.Equal(got, want) {
						t.Errorf("block %d is wrong", block)
					}
				}
			})
		}
		group.Wait()
	})
}

func TestNoAllocation(t *testing.T) {
	forEachSubject(t, func(t *testing.T, s subject) {
		c, _ := s.newCipher(t)
		allocations := testing.AllocsPerRun(200, func() {
			var onStack [25 * cellSize]byte
			c.Encrypt(onStack[:], onStack[:], 3, 100)
			c.Decrypt(onStack[:], onStack[:], 3, 100)
		})
		if allocations != 0 {
			t.Errorf("%v allocations", allocations)
		}
	})
}

func TestMisusePanics(t *testing.T) {
	forEachSubject(t, func(t *testing.T, s subject) {
		c, _ := s.newCipher(t)
		wiped, _ := s.newCipher(t)
		wiped.Wipe()
		b := make([]byte, 2*blockSize)
		for name, misuse := range map[string]func(){
			"part of a cell": func() { c.Encrypt(b, b[:17], 0, 0) },
			"past the block": func() { c.Encrypt(b, b[:32], 0, 511) },
			"over a block":   func() { c.Decrypt(b, b, 0, 0) },
			"negative cell":  func() { c.Decrypt(b, b[:16], 0, -1) },
			"huge cell":      func() { c.Decrypt(b, b[:16], 0, math.MaxInt) },
			"short output":   func() { c.Encrypt(b[:16], b[:32], 0, 0) },
			"output ahead":   func() { c.Encrypt(b[16:], b[:32], 0, 0) },
			"output behind":  func() { c.Encrypt(b, b[31:63], 0, 0) },
			"after Wipe":     func() { wiped.Encrypt(b, b[:16], 0, 0) },
		} {
			t.Run(name, func(t *testing.T) {
				defer func() {
					if recover() == nil {
						t.Error("no panic")
					}
				}()
				misuse()
			})
		}
	})
}

func TestWipeErasesRoundKeys(t *testing.T) {
	if !Hardware() {
		t.Skip("crypto/aes owns the generic round keys")
	}
	c, err := New(AES256XTS, append(make([]byte, 63), 1))
	if err != nil {
		t.Fatal(err)
	}
	engine := c.hardware
	if c.Wipe(); *engine != (hardwareEngine{}) {
		t.Error("round keys are left")
	}
}

func BenchmarkBlock(b *testing.B) {
	for _, i := range available {
		for _, a := range Algorithms() {
			c, err := newCipher(a, append(make([]byte, a.KeySize()-1), 1), i)
			if err != nil {
				b.Fatal(err)
			}
			for name, d := range map[string]direction{"encrypt": encrypt, "decrypt": decrypt} {
				b.Run(string(i)+"/"+a.String()+"/"+name, func(b *testing.B) {
					buf := make([]byte, blockSize)
					c.Encrypt(buf, buf, 0, 0)
					b.SetBytes(blockSize)
					for block := uint64(1); b.Loop(); block++ {
						c.crypt(d, buf, buf, block, 0)
					}
				})
			}
		}
	}
}

package cryptfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/keys"
)

var sample = randomBytes[:100]

func storedSample(t testing.TB) []byte {
	_, d := syncedFile(t, sample)
	return d.cache
}

// resum makes the checksum of the copy at an offset right again.
func resum(stored []byte, at int) {
	binary.LittleEndian.PutUint32(stored[at+atChecksum:], crc32.Checksum(stored[at:at+atChecksum], castagnoli))
}

// withByte changes a byte in both copies and corrects their checksums, but not their MACs.
func withByte(stored []byte, field int, value byte) []byte {
	stored = slices.Clone(stored)
	for _, at := range []int{0, secondCopy} {
		stored[at+field] = value
		resum(stored, at)
	}
	return stored
}

func TestEitherCopyOfTheHeaderIsEnough(t *testing.T) {
	stored := storedSample(t)
	for _, at := range []int{0, secondCopy} {
		for i := range copySize {
			d := diskHolding(stored)
			d.cache[at+i] ^= 1 << (i % 8)
			f := mustOpen(t, d)
			wantContent(t, f, sample)
			if f.BadCopy() == nil {
				t.Fatalf("a flipped bit at %d went unnoticed", at+i)
			}
			if repaired, err := Repair(d, testKeys(t)); !repaired || err != nil || !bytes.Equal(d.cache, stored) || !d.settled() {
				t.Fatalf("a flipped bit at %d: Repair = %v, %v, and the file is not as it was, synced", at+i, repaired, err)
			}
		}
	}
}

// A badSector fails every read that includes one offset.
type badSector struct {
	Backing
	at int64
}

func (b badSector) ReadAt(p []byte, offset int64) (int, error) {
	if offset <= b.at && b.at < offset+int64(len(p)) {
		return 0, unix.EIO
	}
	return b.Backing.ReadAt(p, offset)
}

func TestOneUnreadableSectorCostsNothing(t *testing.T) {
	for _, at := range []int64{0, secondCopy} {
		f := mustOpen(t, badSector{diskHolding(storedSample(t)), at})
		wantContent(t, f, sample)
		wantErr(t, "BadCopy", f.BadCopy(), ErrDamaged)
	}
}

func TestFilesThatAreRefused(t *testing.T) {
	stored, ours := storedSample(t), testKeys(t)
	bothFlipped := slices.Clone(stored)
	bothFlipped[atFile]++
	bothFlipped[secondCopy+atMAC]++
	for _, c := range []struct {
		name   string
		stored []byte
		keys   Keys
		want   error
	}{
		{"both copies damaged", bothFlipped, ours, ErrDamaged},
		{"copies of two files", slices.Concat(stored[:secondCopy], storedSample(t)[secondCopy:]), ours, ErrDamaged},
		{"a forged file id", withByte(stored, atFile, ^stored[atFile]), ours, ErrDamaged},
		{"a forged cipher", withByte(stored, atCipher, byte(blockcipher.AES256CTR)), ours, ErrDamaged},
		{"another key", stored, keysOf(t, blockcipher.AES256XTS, testVolume, testGeneration, 2), ErrDamaged},
		{"another volume", stored, keysOf(t, blockcipher.AES256XTS, keys.ID{9}, testGeneration, 1), ErrOtherVolume},
		{"another volume's empty file", stored[:HeaderSize], keysOf(t, blockcipher.AES256XTS, keys.ID{9}, testGeneration, 1), ErrOtherVolume},
		{"a pruned generation", stored, keysOf(t, blockcipher.AES256XTS, testVolume, keys.ID{9}, 1), ErrMissingGeneration},
		{"a later version", withByte(stored, atVersion, 2), ours, ErrNewerFormat},
		{"an unknown feature", withByte(stored, atRequired, 1), ours, ErrNewerFormat},
		{"another block size", withByte(stored, atBlockSize, 1), ours, ErrNewerFormat},
		{"short plaintext", []byte("15\n"), ours, ErrNotEncrypted},
		{"long plaintext", bytes.Repeat([]byte("plain "), 5000), ours, ErrNotEncrypted},
		{"data after a zeroed header", slices.Concat(make([]byte, HeaderSize), stored[HeaderSize:]), ours, ErrNotEncrypted},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := diskHolding(c.stored)
			_, err := Open(d, c.keys)
			wantErr(t, "Open", err, c.want)
			_, err = Repair(d, c.keys)
			wantErr(t, "Repair", err, c.want)
			if !bytes.Equal(d.cache, c.stored) {
				t.Error("the file was changed")
			}
		})
	}
}

func TestFileCutInsideItsHeaderIsEmpty(t *testing.T) {
	stored, k := storedSample(t), testKeys(t)
	firstLost := slices.Concat(make([]byte, secondCopy), stored[secondCopy:])
	for size := 0; size <= HeaderSize; size += 1 + size/64 {
		for _, whole := range [][]byte{stored, firstLost, make([]byte, HeaderSize)} {
			d := diskHolding(whole[:size])
			f, err := Open(d, k)
			if err != nil || f.Size() != 0 {
				t.Fatalf("cut at %d: %v", size, err)
			}
			mustWrite(t, f, sample, 0)
			f = mustOpen(t, d)
			wantContent(t, f, sample)
			must(t, f.BadCopy())
		}
	}
}

func TestUnknownReadOnlyFeatureStopsOnlyWrites(t *testing.T) {
	f, d := syncedFile(t, sample)
	h, _ := f.Header()
	h.ReadOnly = 1
	key, _ := testKeys(t).Key(h.Generation)
	one, err := h.marshal(key)
	must(t, err)
	copy(d.cache, one)
	copy(d.cache[secondCopy:], one)

	f = mustOpen(t, d)
	_, err = f.WriteAt([]byte{1}, 0)
	for _, err := range []error{err, f.Truncate(0), f.Punch(0, 50), f.Allocate(0, 500, false)} {
		wantErr(t, "a change", err, unix.EROFS)
	}
	wantContent(t, f, sample)
}

// FuzzHeader writes a patch over each copy of a good header, perhaps corrects the
// checksums, and cuts the file. It must be refused for a stated reason, or give
// the true content.
func FuzzHeader(f *testing.F) {
	stored, k := storedSample(f), testKeys(f)
	whole := uint16(len(stored))
	f.Add([]byte{}, []byte{}, uint16(0), whole, false)
	f.Add([]byte{0}, []byte{}, uint16(0), whole, false)
	f.Add([]byte{2}, []byte{2}, uint16(atVersion), whole, true)
	f.Add([]byte{0xff}, []byte{0}, uint16(atCipher), whole, true)
	f.Add([]byte("volume"), []byte("other"), uint16(atVolume), whole, true)
	f.Add([]byte("text"), []byte{}, uint16(copySize), uint16(600), false)
	f.Fuzz(func(t *testing.T, first, second []byte, at, size uint16, correct bool) {
		patched := slices.Clone(stored)
		copy(patched[at%secondCopy:secondCopy], first)
		copy(patched[secondCopy+at%secondCopy:HeaderSize], second)
		if correct {
			resum(patched, 0)
			resum(patched, secondCopy)
		}
		patched = clip(patched, 0, int(size))
		d := diskHolding(patched)
		_, err := Inspect(d, nil)
		must(t, err)
		file, err := Open(d, k)
		if !bytes.Equal(d.cache, patched) {
			t.Fatal("opening changed the file")
		}
		if err == nil {
			wantContent(t, file, sample[:PlainSize(int64(len(patched)))])
			return
		}
		reasons := []error{ErrDamaged, ErrNotEncrypted, ErrOtherVolume, ErrMissingGeneration, ErrNewerFormat}
		if !slices.ContainsFunc(reasons, func(reason error) bool { return errors.Is(err, reason) }) {
			t.Fatalf("refused with no known reason: %v", err)
		}
	})
}

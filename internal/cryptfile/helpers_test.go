package cryptfile

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/keys"
)

var (
	testVolume     = keys.ID{'v'}
	testGeneration = keys.ID{'g'}
)

// randomBytes is the source of all content that the tests write.
var randomBytes = func() []byte {
	b := make([]byte, 4*chunkSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // it never fails
	return b
}()

// someBytes returns n bytes that must not be changed.
func someBytes(r *rand.Rand, n int64) []byte {
	start := r.Int64N(int64(len(randomBytes)) - n)
	return randomBytes[start : start+n]
}

func newRandom(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t testing.TB, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s gave %v, want %v", what, got, want)
	}
}

func keysOf(t testing.TB, a blockcipher.Algorithm, volume, generation keys.ID, fill byte) Keys {
	t.Helper()
	set, err := keys.NewSet(volume, a, generation, map[keys.ID][]byte{generation: bytes.Repeat([]byte{fill}, 32)})
	must(t, err)
	return set
}

func cipherKeys(t testing.TB, a blockcipher.Algorithm) Keys {
	t.Helper()
	return keysOf(t, a, testVolume, testGeneration, 1)
}

func testKeys(t testing.TB) Keys {
	t.Helper()
	return cipherKeys(t, blockcipher.AES256XTS)
}

func mustOpen(t testing.TB, b Backing) *File {
	t.Helper()
	f, err := Open(b, testKeys(t))
	must(t, err)
	return f
}

// realBacking returns an empty file of the machine's own file system.
func realBacking(t testing.TB) Backing {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "stored"))
	must(t, err)
	t.Cleanup(func() { _ = file.Close() }) // a File may have closed it
	return OS(file)
}

// syncedFile returns a file with the given content, all of it on the disk.
func syncedFile(t testing.TB, content []byte) (*File, *disk) {
	t.Helper()
	d := newDisk(newRandom(1))
	f := mustOpen(t, d)
	mustWrite(t, f, content, 0)
	must(t, f.Sync())
	return f, d
}

func mustWrite(t testing.TB, f *File, p []byte, offset int64) {
	t.Helper()
	if n, err := f.WriteAt(p, offset); n != len(p) || err != nil {
		t.Fatalf("WriteAt(%d bytes, %d) = %d, %v", len(p), offset, n, err)
	}
}

// readAll reads the whole content, into buf if it has room.
func readAll(f *File, buf []byte) ([]byte, error) {
	buf = resized(buf[:0], f.Size()+1)
	n, err := f.ReadAt(buf, 0)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case err == nil || n != len(buf)-1:
		return nil, errors.New("a read did not end where the file does")
	}
	return buf[:n], nil
}

func wantContent(t testing.TB, f *File, want []byte) {
	t.Helper()
	got, err := readAll(f, nil)
	must(t, err)
	if len(got) != len(want) {
		t.Fatalf("the size is %d, want %d", len(got), len(want))
	}
	if bytes.Equal(got, want) {
		return
	}
	for i := range got {
		if got[i] != want[i] {
			t.Fatalf("byte %d of %d is %#02x, want %#02x", i, len(got), got[i], want[i])
		}
	}
}

// resized cuts b to size, or extends it with zeros.
func resized(b []byte, size int64) []byte {
	if more := int(size) - len(b); more > 0 {
		return append(b, make([]byte, more)...)
	}
	return b[:size]
}

// overwritten is b after a write of p, as a plain file would be.
func overwritten(b, p []byte, offset int64) []byte {
	b = resized(b, max(int64(len(b)), offset+int64(len(p))))
	copy(b[offset:], p)
	return b
}

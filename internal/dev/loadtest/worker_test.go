package loadtest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

const (
	workerVariable = "TDEFS_LOAD_WORKER"
	workers        = 6
	steps          = 500
	sharedFiles    = 3
	maxSize        = 100_000
	// slotSize is no multiple of a cell, so neighbouring workers share cells.
	slotSize = 7
)

// TestMain makes the test binary a worker, in the current directory, if the
// environment gives it a number.
func TestMain(m *testing.M) {
	id, err := strconv.Atoi(os.Getenv(workerVariable))
	if err != nil {
		testenv.Main(m)
	} else if err := work(id); err != nil {
		fmt.Fprintf(os.Stderr, "worker %d: %v\n", id, err)
		os.Exit(1)
	}
}

// pattern is what every worker writes at an offset of any shared file. However
// their calls interleave, each byte is therefore either this or zero.
func pattern(offset int64, n int) []byte {
	data := make([]byte, n)
	for i := range data {
		data[i] = byte((offset+int64(i))%251) + 1
	}
	return data
}

func checkPattern(data []byte, offset int64) error {
	for i, want := range pattern(offset, len(data)) {
		if data[i] != 0 && data[i] != want {
			return fmt.Errorf("byte %d is %#x, want %#x or zero", offset+int64(i), data[i], want)
		}
	}
	return nil
}

// slot is a worker's entry for a step in the ledger, which nobody overwrites.
func slot(id, step int) (data []byte, offset int64) {
	return fmt.Appendf(nil, "%d:%04d\n", id, step), int64(step*workers+id) * slotSize
}

func sharedName(i int) string { return "shared" + strconv.Itoa(i) }

func work(id int) error {
	random := rand.New(rand.NewPCG(uint64(id), 1))
	ledger, err := os.OpenFile("ledger", os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	for step := range steps {
		entry, offset := slot(id, step)
		if _, err := ledger.WriteAt(entry, offset); err != nil {
			return err
		}
		if err := disturb(random); err != nil {
			return fmt.Errorf("step %d: %w", step, err)
		}
		got := make([]byte, slotSize)
		if _, err := ledger.ReadAt(got, offset); err != nil || !bytes.Equal(got, entry) {
			return fmt.Errorf("the ledger has %q (%w), want %q", got, err, entry)
		}
	}
	return ledger.Close()
}

// disturb does one random thing to one of the shared files.
func disturb(random *rand.Rand) (err error) {
	name, other := sharedName(random.IntN(sharedFiles)), sharedName(random.IntN(sharedFiles))
	offset, n, action := random.Int64N(maxSize), 1+random.IntN(20_000), random.IntN(20)
	flags := os.O_RDWR | os.O_CREATE
	if action == 0 {
		flags |= unix.O_DIRECT // so that some reads certainly reach the daemon
		offset, n = offset&^4095, 16384
	}
	f, err := os.OpenFile(name, flags, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()

	switch action {
	case 0, 1, 2, 3:
		data := make([]byte, n)
		if n, err = f.ReadAt(data, offset); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		return checkPattern(data[:n], offset)
	case 4, 5:
		return f.Truncate(offset)
	case 6:
		return unix.Fallocate(int(f.Fd()), 0, offset, int64(n))
	case 7:
		return unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, int64(n))
	case 8:
		return f.Sync()
	case 9, 10:
		return statAfter(f, unix.Rename(name, other))
	case 11:
		return statAfter(f, unix.Unlink(name))
	case 12, 13, 14:
		return useMapping(f, offset, n)
	default:
		_, err = f.WriteAt(pattern(offset, n), offset)
		return err
	}
}

// statAfter checks that an open file outlives its name, which another worker
// may have removed first.
func statAfter(f *os.File, err error) error {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	_, err = f.Stat()
	return err
}

func useMapping(f *os.File, offset int64, n int) error {
	mapping, err := unix.Mmap(int(f.Fd()), 0, int(offset)+n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	seen := make([]byte, n)
	copyMapped(seen, mapping[offset:])
	copyMapped(mapping[offset:], pattern(offset, n))
	return errors.Join(checkPattern(seen, offset), unix.Msync(mapping, unix.MS_SYNC), unix.Munmap(mapping))
}

// copyMapped copies until the mapped file ends, wherever that is by now.
func copyMapped(dst, src []byte) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }()
	for i := range min(len(dst), len(src)) {
		dst[i] = src[i]
	}
}

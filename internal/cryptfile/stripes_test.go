package cryptfile

import (
	"bytes"
	"runtime"
	"sync"
	"testing"
)

// A readHook runs a function in the middle of the next read.
type readHook struct {
	Backing
	during func()
}

func (h *readHook) ReadAt(p []byte, offset int64) (int, error) {
	if during := h.during; during != nil {
		h.during = nil
		during()
	}
	return h.Backing.ReadAt(p, offset)
}

func TestAnOverwriteDoesNotWaitForAReadElsewhere(t *testing.T) {
	f, d := syncedFile(t, make([]byte, 2*stripeSize))
	f.backing = &readHook{Backing: d, during: func() {
		if _, taken, err := f.overwrite(randomBytes[:100], stripeSize); !taken || err != nil {
			t.Errorf("overwrite was taken: %v, with error %v", taken, err)
		}
	}}
	_, err := f.ReadAt(make([]byte, cell), 0)
	must(t, err)
	wantContent(t, f, overwritten(make([]byte, 2*stripeSize), randomBytes[:100], stripeSize))
}

// A halvingFile makes each write in two parts that meet inside a cell.
type halvingFile struct{ Backing }

func (h halvingFile) WriteAt(p []byte, offset int64) (int, error) {
	n, err := h.Backing.WriteAt(p[:cell/2], offset)
	if err != nil {
		return n, err
	}
	runtime.Gosched()
	n, err = h.Backing.WriteAt(p[cell/2:], offset+cell/2)
	return cell/2 + n, err
}

// On both sides of a stripe's edge. Half a cell would decrypt to noise.
func TestAReaderNeverSeesHalfACell(t *testing.T) {
	const start, size, rounds = stripeSize - cell - 3, 2*cell + 6, 2000
	f := mustOpen(t, halvingFile{realBacking(t)})
	must(t, f.Truncate(2*stripeSize))
	var wg sync.WaitGroup
	for value := range byte(2) {
		wg.Go(func() {
			for range rounds {
				if _, err := f.WriteAt(bytes.Repeat([]byte{value}, size), start); err != nil {
					t.Error(err)
					return
				}
			}
		})
		wg.Go(func() {
			got := make([]byte, size)
			for range rounds {
				runtime.Gosched()
				if _, err := f.ReadAt(got, start); err != nil || len(bytes.Trim(got, "\x00\x01")) > 0 {
					t.Errorf("read %v, %v", got, err)
					return
				}
			}
		})
	}
	wg.Wait()
}

func TestReadsAndOverwritesCrossStripes(t *testing.T) {
	want := make([]byte, 3*stripeSize+5)
	f := mustOpen(t, realBacking(t))
	mustWrite(t, f, want, 0)
	r := newRandom(1)
	for range 20 {
		length := 1 + r.Int64N(stripeSize-1)
		p, offset := someBytes(r, length), (1+r.Int64N(2))*stripeSize-r.Int64N(length)
		mustWrite(t, f, p, offset)
		want = overwritten(want, p, offset)
		got := make([]byte, length+2)
		if _, err := f.ReadAt(got, offset-1); err != nil || !bytes.Equal(got, want[offset-1:][:len(got)]) {
			t.Fatalf("%d bytes at %d do not read back: %v", length, offset, err)
		}
	}
	wantContent(t, f, want)
}

// The transport turns a panic into EIO, so the file must stay usable after one.
func TestAPanicLeavesNoStripeLocked(t *testing.T) {
	for name, call := range map[string]func(*File, []byte, int64) (int, error){"read": (*File).ReadAt, "write": (*File).WriteAt} {
		f, d := syncedFile(t, randomBytes[:100])
		f.backing = &readHook{Backing: d, during: func() { panic("a bug") }}
		func() {
			defer func() {
				if recover() == nil || !f.stripes[0].TryLock() {
					t.Errorf("a %s did not panic, or kept its lock", name)
				}
			}()
			_, _ = call(f, make([]byte, 1), 1)
		}()
	}
}

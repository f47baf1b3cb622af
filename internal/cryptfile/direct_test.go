package cryptfile

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
)

// A slowDevice finishes no write until all have been sent to it.
type slowDevice struct {
	Backing
	all     sync.WaitGroup
	sent    sync.Map
	failure atomic.Bool // reported once, as by the kernel
}

func (d *slowDevice) StartWriteOut(offset, _ int64) {
	if _, again := d.sent.LoadOrStore(offset, true); !again {
		d.all.Done()
	}
}

func (d *slowDevice) WriteOut(offset, length int64) error {
	d.StartWriteOut(offset, length)
	d.all.Wait()
	if d.failure.Swap(false) {
		return unix.EIO
	}
	return nil
}

// Writes that took turns would hang. A failure may be that of any of them.
func TestDirectWritesReachTheDeviceTogetherAndFailTogether(t *testing.T) {
	const writers = 8
	for _, want := range []error{nil, unix.EIO} {
		device := &slowDevice{Backing: realBacking(t)}
		f := mustOpen(t, device)
		must(t, f.Truncate(2*writers*pageSize))
		device.all.Add(writers)
		device.failure.Store(want != nil)
		var wg sync.WaitGroup
		for i := range int64(writers) {
			wg.Go(func() {
				if _, err := f.Watch().WriteAt(randomBytes[:pageSize], i*pageSize, Direct); !errors.Is(err, want) {
					t.Errorf("write %d gave %v, want %v", i, err, want)
				}
			})
		}
		wg.Wait()
	}
}

func TestAFailureThatAWriteReturnedIsNotUnreported(t *testing.T) {
	f, d := syncedFile(t, randomBytes[:100])
	failNextSync(d, 1)
	_, err := f.Watch().WriteAt(randomBytes[:cell], 0, DataSync)
	wantErr(t, "the write", err, unix.EIO)
	must(t, f.Unreported())

	mustWrite(t, f, randomBytes[:cell], 0)
	failNextSync(d, 0)
	f.SyncEarly()
	wantErr(t, "a sync that nobody asked for", f.Unreported(), unix.EIO)
}

package torture

import (
	"bytes"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// onEachDisk runs a test on a mounted volume on each file system.
func onEachDisk(t *testing.T, test func(*testing.T, *rig)) {
	for _, kind := range []loopfs.Type{loopfs.Ext4, loopfs.XFS} {
		t.Run(string(kind), func(t *testing.T) {
			s := Scenario{Layer: Tdefs, Disk: kind}
			r, err := newRig(configFor(t, s), s)
			testenv.Must(t, err)
			t.Cleanup(func() { testenv.Must(t, r.close(false)) })
			test(t, r)
		})
	}
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // it never fails
	return b
}

// create returns a new file of the mount, whose name is already durable.
func create(t *testing.T, r *rig, name string, flags int) *os.File {
	t.Helper()
	f, err := os.OpenFile(filepath.Join(r.mount, name), os.O_RDWR|os.O_CREATE|flags, 0o600)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = f.Close() }) // its daemon may be long dead
	dir, err := os.Open(r.mount)
	testenv.Must(t, err)
	testenv.Must(t, errors.Join(dir.Sync(), dir.Close()))
	return f
}

func write(t *testing.T, f *os.File, data []byte, offset int) {
	t.Helper()
	_, err := f.WriteAt(data, int64(offset))
	testenv.Must(t, err)
}

func read(t *testing.T, r *rig, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(r.mount, name))
	testenv.Must(t, err)
	return data
}

func powerCycle(t *testing.T, r *rig) {
	t.Helper()
	testenv.Must(t, r.disk.PowerCut())
	testenv.Must(t, r.reboot())
	testenv.Must(t, r.detach()) // the test still has files open on it
	testenv.Must(t, r.up())
}

// Syncing another file commits the journal, which can make the append's size
// or data durable without the other.
func TestUnsyncedAppendSparesSyncedBytes(t *testing.T) {
	onEachDisk(t, func(t *testing.T, r *rig) {
		data := random(6001)
		f := create(t, r, "log", 0)
		write(t, f, data[:5001], 0)
		testenv.Must(t, f.Sync())
		write(t, f, data[5001:], 5001)
		other := create(t, r, "other", 0)
		write(t, other, []byte("x"), 0)
		testenv.Must(t, other.Sync())

		powerCycle(t, r)
		if got := read(t, r, "log"); !bytes.HasPrefix(got, data[:5001]) {
			t.Errorf("the file's %d bytes do not start with the 5001 that were synced", len(got))
		}
	})
}

func TestSynchronousWritesOutlastAPowerCut(t *testing.T) {
	onEachDisk(t, func(t *testing.T, r *rig) {
		for name, flag := range map[string]int{"dsync": unix.O_DSYNC, "sync": unix.O_SYNC, "direct": unix.O_DSYNC | unix.O_DIRECT} {
			data := random(16384)
			f := create(t, r, name, flag)
			write(t, f, random(8192), 0)
			write(t, f, data, 0)
			powerCycle(t, r)
			if !bytes.Equal(read(t, r, name), data) {
				t.Errorf("%s: a write that had returned was lost", name)
			}
		}
	})
}

// InnoDB overwrites with O_DIRECT and then syncs some other file of the device.
func TestDirectWritesReachTheDevice(t *testing.T) {
	onEachDisk(t, func(t *testing.T, r *rig) {
		data := random(16384)
		f := create(t, r, "table", unix.O_DIRECT)
		write(t, f, random(len(data)), 0)
		testenv.Must(t, f.Sync())
		write(t, f, data, 0)
		powerCycle(t, r)
		if !bytes.Equal(read(t, r, "table"), data) {
			t.Error("the overwrite was lost")
		}
	})
}

// A loop device does not tear a header by itself, so the stored files are cut here.
func TestFileCutInsideItsHeaderIsEmptyAndDeletable(t *testing.T) {
	onEachDisk(t, func(t *testing.T, r *rig) {
		sizes := map[string]int64{"a": 1, "b": 100, "c": 512, "d": 4096, "e": 4200, "f": 8191}
		for name, size := range sizes {
			write(t, create(t, r, name, 0), []byte("never synced"), 0)
			testenv.Must(t, os.Truncate(r.backing(name), size))
		}
		testenv.Must(t, r.sync())
		powerCycle(t, r)
		for name, size := range sizes {
			if got := read(t, r, name); len(got) > 0 {
				t.Errorf("cut at %d: it reads %q", size, got)
			}
			testenv.Must(t, os.Remove(filepath.Join(r.mount, name)))
		}
	})
}

func TestFullDisk(t *testing.T) {
	onEachDisk(t, func(t *testing.T, r *rig) {
		const page, start = 8192, 16 * 8192
		data := random(start)
		f := create(t, r, "table", 0)
		write(t, f, data, 0)
		testenv.Must(t, f.Sync())
		ballast, err := r.newBallast()
		testenv.Must(t, err)

		for err == nil {
			testenv.Must(t, ballast.grow())
			more := random(page)
			if _, err = f.WriteAt(more, int64(len(data))); err == nil {
				data = append(data, more...)
			}
		}
		if !errors.Is(err, unix.ENOSPC) {
			t.Errorf("the write gave %v, want ENOSPC", err)
		}
		copy(data, random(start))
		for at := 0; at < start; at += page {
			write(t, f, data[at:at+page], at)
		}
		testenv.Must(t, f.Sync())

		testenv.Must(t, ballast.drop())
		more := random(10 * page)
		write(t, f, more, len(data))
		testenv.Must(t, f.Sync())
		powerCycle(t, r)
		if !bytes.Equal(read(t, r, "table"), append(data, more...)) {
			t.Error("the file is not as it was written")
		}
	})
}

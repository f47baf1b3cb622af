package preload_test

import (
	"io"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func volumeOnLoop(t *testing.T, size int64) (*loopfs.FS, *testenv.Volume) {
	t.Helper()
	disk := testenv.LoopFS(t, loopfs.Ext4, size, "-b", "4096")
	v := testenv.NewVolumeAt(t, filepath.Join(disk.Dir, "store"))
	v.Mount("--preload")
	return disk, v
}

func TestFullDiskFailsTheWrite(t *testing.T) {
	t.Parallel()
	_, v := volumeOnLoop(t, 32<<20)
	a := preloaded(t, glibc)
	fd := a.leased(v, "file")
	var size int64
	for {
		r := a.try("stamp", fd, size, 5*block)
		if r.result < 0 {
			if r.errno != unix.ENOSPC {
				t.Fatalf("the write failed with %v", r.errno)
			}
			break
		}
		size += r.result
	}
	a.do("fdatasync", fd)
	if s := stats(t, v); size%block != 0 || a.do("seek", fd, 0, io.SeekEnd) != size || s.DirectWritten < size/2 {
		t.Errorf("%d bytes were acknowledged, the size is %d, and %d went direct", size, a.do("seek", fd, 0, io.SeekEnd), s.DirectWritten)
	}
	a.do("close", fd)
	v.Unmount()
	v.Mount()
	if got := wantStamped(t, v.Path("file")); got != size {
		t.Errorf("after a new mount the size is %d, want %d", got, size)
	}
}

func TestFailedSyncReachesEveryProcess(t *testing.T) {
	t.Parallel()
	disk, v := volumeOnLoop(t, 32<<20)
	writer, holder, late, plain := preloaded(t, glibc), preloaded(t, glibc), preloaded(t, glibc), ordinary(t)
	fds := map[*agent]int64{writer: writer.leased(v, "file"), holder: holder.leased(v, "file")}
	fds[late], fds[plain] = late.open(v.Path("file"), unix.O_RDWR), plain.open(v.Path("file"), unix.O_RDWR)
	plain.do("fdatasync", fds[plain])

	writer.wantDirect(v, 1, func() { writer.do("pwrite", fds[writer], 0, block, 2) })
	testenv.Must(t, disk.FailWrites(true))
	// This call takes the kernel's report, and no one else gets to know.
	holder.send("call", "sync_file_range", storedFD(t, holder, v), 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
	failed := holder.receive()
	testenv.Must(t, disk.FailWrites(false))
	if failed.result != -1 {
		t.Fatalf("the write-back gave %+v", failed)
	}
	late.warm(fds[late])
	for name, a := range map[string]*agent{"the writer": writer, "a later asker": late, "an ordinary process": plain} {
		if r := a.try("fdatasync", fds[a]); r.result != -1 {
			t.Errorf("%s was not told: %+v", name, r)
		}
	}
}

// The daemon leaves out a sync if it has seen no write.
func TestAnySyncCoversDirectWrites(t *testing.T) {
	t.Parallel()
	for _, syncer := range []string{"holder", "ordinary", "ordinary after the lease", "O_DSYNC"} {
		disk, v := volumeOnLoop(t, 32<<20)
		a, other := preloaded(t, glibc), ordinary(t)
		fd := a.leased(v, "file")
		otherFD := other.open(v.Path("file"), unix.O_RDWR)
		other.do("fsync", other.open(v.Dir, unix.O_RDONLY))
		other.do("fsync", otherFD)
		if syncer == "O_DSYNC" {
			fd = a.open(v.Path("file"), unix.O_RDWR|unix.O_DSYNC)
			a.warm(fd)
		}
		a.wantDirect(v, 1, func() { a.do("pwrite", fd, 0, block, 2) })
		switch syncer {
		case "holder":
			a.do("fdatasync", fd)
		case "ordinary after the lease":
			a.do("close", fd)
			testenv.Eventually(t, "the lease to end", func() bool { return stats(t, v).Leases == 0 })
			fallthrough
		case "ordinary":
			other.do("fdatasync", otherFD)
		}
		testenv.Must(t, disk.PowerCut())
		_, _ = a.Kill(), other.Kill() // they hold the disk
		v.Kill()
		testenv.Must(t, disk.Remount())
		v.Mount()
		t.Log("synced by", syncer)
		wantContent(t, v.Path("file"), pattern(block, 2))
	}
}

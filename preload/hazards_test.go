package preload_test

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// After a close that the library did not see, the number may come to stand for
// another file that has the mark too.
func TestReusedNumberNeverReachesAnotherLeasedFile(t *testing.T) {
	t.Parallel()
	v := directVolume(t)
	t.Run("the next lease takes a lease's number", func(t *testing.T) {
		a := preloaded(t, glibc)
		a.do("limit", 500, 600)
		fd := a.leased(v, "first")
		a.do("rawclose", storedFD(t, a, v))
		other := a.leased(v, "second")
		a.do("pwrite", fd, 0, block, 2)
		wantContent(t, v.Path("second"), pattern(block, 1))
		wantContent(t, v.Path("first"), pattern(block, 2))
		a.wantDirect(v, 1, func() { a.do("pwrite", other, 0, block, 3) })
	})
	t.Run("fcntl takes the program's number", func(t *testing.T) {
		a := preloaded(t, glibc)
		fd, other := a.leased(v, "third"), a.leased(v, "fourth")
		a.do("dup", fd) // keeps the loan going
		a.do("rawclose", fd)
		a.send("call", "fcntl", other, unix.F_DUPFD, fd)
		a.do("pwrite", a.good("fcntl", a.receive()).result, 0, block, 2)
		wantContent(t, v.Path("third"), pattern(block, 1))
		wantContent(t, v.Path("fourth"), pattern(block, 2))
	})
	t.Run("the program takes a lease's number", func(t *testing.T) {
		a := preloaded(t, glibc)
		a.do("limit", 500, 500)
		fd := a.leased(v, "fifth")
		number := storedFD(t, a, v)
		other := a.leased(v, "sixth")
		a.do("rawclose", number)
		a.send("call", "fcntl", other, unix.F_DUPFD, number)
		a.good("fcntl", a.receive())
		a.do("pwrite", fd, 0, block, 2)
		a.wantRead("pread", pattern(block, 1), number, 0, 3*block)
		wantContent(t, v.Path("fifth"), pattern(block, 2))
	})
}

func TestReadIntoOverlappingParts(t *testing.T) {
	t.Parallel()
	v := directVolume(t)
	a := preloaded(t, glibc)
	fd := a.leased(v, "file")
	a.wantRead("readtwice", pattern(block, 1)[block/2:], fd, 0, block/2)
}

// The first use of a mapping recalls the lease, which waits for the holder's lock.
func TestWriteFromAnUnseenMappingOfTheSameFile(t *testing.T) {
	t.Parallel()
	if !mapsUncachedFiles() {
		t.Skip("this kernel maps no file that can be lent")
	}
	v := directVolume(t)
	a := preloaded(t, glibc)
	fd := a.leased(v, "file")
	a.do("pwrite", fd, block, block, 2)
	defer time.AfterFunc(time.Minute, func() { _ = a.Signal(unix.SIGKILL) }).Stop() // then there is no answer
	a.do("rawcopy", fd, block, block)
	a.wantRead("pread", pattern(block, 1), fd, block, block)
}

func TestFailedSyncOutlastsAReload(t *testing.T) {
	t.Parallel()
	disk, v := volumeOnLoop(t, 32<<20)
	writer, plain := preloaded(t, glibc), ordinary(t)
	fd := writer.leased(v, "file")
	other := plain.open(v.Path("file"), unix.O_RDWR)
	plain.do("fdatasync", other)
	writer.wantDirect(v, 1, func() { writer.do("pwrite", fd, 0, block, 2) })

	// As when a holder's sync fails, and the reload comes before it has told the daemon.
	testenv.Must(t, disk.FailWrites(true))
	writer.send("call", "sync_file_range", storedFD(t, writer, v), 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
	failed := writer.receive()
	testenv.Must(t, disk.FailWrites(false))
	if failed.result != -1 {
		t.Fatalf("the write-back gave %+v", failed)
	}
	testenv.Tdefs(t, "reload", v.Dir)
	if r := plain.try("fdatasync", other); r.result != -1 {
		t.Errorf("the other process was not told: %+v", r)
	}
}

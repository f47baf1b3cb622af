package preload_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/lease"
)

func TestLeaseGivesNoMoreAccessThanTheOpen(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	v := directVolume(t)
	testenv.Must(t, os.WriteFile(v.Path("file"), pattern(block, 1), 0o644))

	reader := preloaded(t, glibc)
	fd := reader.open(v.Path("file"), unix.O_RDONLY)
	reader.warm(fd)
	reader.wantDirect(v, 1, func() { reader.wantRead("pread", pattern(block, 1), fd, 0, block) })
	stored := storedFD(t, reader, v)
	for _, target := range []int64{fd, stored} {
		if r := reader.try("pwrite", target, 0, block, 2); r.errno != unix.EBADF {
			t.Errorf("a write through a read-only open gave %+v", r)
		}
	}
	reader.send("open", fmt.Sprint("/proc/self/fd/", stored), unix.O_RDWR)
	if r := reader.receive(); r.errno != unix.EROFS {
		t.Errorf("opening the stored file again for writing gave %+v", r)
	}

	// A writer's shared state is never shown to a reader.
	writer := preloaded(t, glibc)
	out := writer.open(v.Path("file"), unix.O_WRONLY)
	writer.do("pwrite", out, 0, block, 2)
	writer.warm(out)
	writer.wantDirect(v, 1, func() {
		writer.do("pwrite", out, 0, block, 3)
		reader.warm(fd)
		reader.wantRead("pread", pattern(block, 3), fd, 0, block)
	})
	for _, offset := range []int64{0, 2 * block} {
		if r := writer.try("pread", out, offset, block); r.errno != unix.EBADF {
			t.Errorf("a read through a write-only open gave %+v", r)
		}
	}
}

func TestOtherUserInOtherNamespacesGetsOnlyItsOwnFiles(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	const nobody = 65534
	v := directVolume(t)
	testenv.Must(t, os.Chmod(v.Dir, 0o1777))
	testenv.Must(t, os.WriteFile(v.Path("secret"), pattern(block, 1), 0o600))
	a := preloaded(t, glibc, &syscall.SysProcAttr{
		Credential: &syscall.Credential{Uid: nobody, Gid: nobody},
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWIPC,
	})
	// O_PATH needs no permission on the file.
	fd := a.open(v.Path("secret"), unix.O_PATH)
	for range 10 {
		if r := a.try("pread", fd, 0, block); r.errno != unix.EBADF {
			t.Fatalf("a read through O_PATH gave %+v", r)
		}
	}
	if held := storedFiles(t, a, v); len(held) != 0 {
		t.Errorf("the agent holds %v", held)
	}
	a.leased(v, "own")
}

func TestMalformedRequestsHarmNothing(t *testing.T) {
	t.Parallel()
	v := directVolume(t)
	a := preloaded(t, glibc)
	held := a.leased(v, "file")
	var network unix.Stat_t
	testenv.Must(t, unix.Stat("/proc/thread-self/ns/net", &network))
	for _, c := range []struct {
		name, path          string
		command             uintptr
		protocol, operation uint32
		network             uint64
		want                unix.Errno
	}{
		{"another ioctl", "file", lease.Ioctl + 1, 1, 2, network.Ino, unix.ENOTTY},
		{"a shorter request", "file", lease.Ioctl - 8<<16, 1, 2, network.Ino, unix.ENOTTY},
		{"a directory", ".", lease.Ioctl, 1, 2, network.Ino, unix.ENOTTY},
		{"another protocol", "file", lease.Ioctl, 0, 2, network.Ino, unix.EPROTO},
		{"no such operation", "file", lease.Ioctl, 1, 99, network.Ino, unix.EINVAL},
		{"not its namespace", "file", lease.Ioctl, 1, 2, 1, unix.EPERM},
		{"no one listens", "file", lease.Ioctl, 1, 2, network.Ino, unix.EAGAIN},
	} {
		flags := unix.O_RDWR
		if c.path == "." {
			flags = unix.O_RDONLY
		}
		fd, err := unix.Open(v.Path(c.path), flags|unix.O_CLOEXEC, 0)
		testenv.Must(t, err)
		var request [48]byte
		binary.NativeEndian.PutUint32(request[0:], c.protocol)
		binary.NativeEndian.PutUint32(request[4:], c.operation)
		binary.NativeEndian.PutUint64(request[8:], c.network)
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), c.command, uintptr(unsafe.Pointer(&request))); errno != c.want {
			t.Errorf("%s gave %v, want %v", c.name, errno, c.want)
		}
		testenv.Must(t, unix.Close(fd))
	}
	a.wantDirect(v, 1, func() { a.wantRead("pread", pattern(block, 1), held, 0, block) })
	if s := stats(t, v); s.Leases != 1 {
		t.Errorf("%d leases, want 1", s.Leases)
	}
}

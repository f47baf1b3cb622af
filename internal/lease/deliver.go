package lease

import (
	"encoding/hex"
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/tdefs/tdefs/internal/proc"
	"golang.org/x/sys/unix"
)

// deliver sends a grant to the socket that the request names. The caller, with
// the thread id pid, is waiting in its ioctl, so no one else can have that name.
func (t *Table) deliver(r request, pid uint32, key []byte, fds ...int) error {
	socket, err := t.socketFor(r, pid)
	if err != nil {
		return err
	}
	defer unix.Close(socket) //nolint:errcheck // the datagram has been queued
	g := &grant{Token: r.Token, KeyLength: uint32(len(key))}
	copy(g.Key[:], key)
	message := unsafe.Slice((*byte)(unsafe.Pointer(g)), unsafe.Sizeof(*g))
	defer clear(message)
	address := &unix.SockaddrUnix{Name: "@" + addressPrefix + hex.EncodeToString(r.Address[:])}
	return unix.Sendmsg(socket, message, unix.UnixRights(fds...), address, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

func newSocket() (int, error) { return unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0) }

var errUnreachable = fmt.Errorf("the daemon cannot enter the process's network namespace: %w", unix.EPERM)

// socketFor returns a socket in the caller's network namespace. In any other,
// someone else could take the name.
func (t *Table) socketFor(r request, pid uint32) (int, error) {
	if r.Network == t.network {
		return newSocket()
	}
	theirs, err := unix.Open(proc.Path(int(pid), "ns/net"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, errors.Join(errUnreachable, err)
	}
	defer unix.Close(theirs) //nolint:errcheck // only named
	var st unix.Stat_t
	if err := unix.Fstat(theirs, &st); err != nil || r.Network != 0 && st.Ino != r.Network {
		return -1, errUnreachable
	}
	if st.Ino == t.network {
		return newSocket()
	}
	var socket int
	done := make(chan struct{})
	go func() {
		defer close(done)
		socket, err = socketIn(theirs)
	}()
	<-done
	return socket, err
}

const ownNetwork = "/proc/thread-self/ns/net"

// socketIn needs a goroutine of its own: if the thread cannot come back, it ends with it.
func socketIn(namespace int) (int, error) {
	runtime.LockOSThread()
	own, err := unix.Open(ownNetwork, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(own) //nolint:errcheck // only named
		err = unix.Setns(namespace, unix.CLONE_NEWNET)
	}
	if err != nil {
		runtime.UnlockOSThread()
		return -1, errors.Join(errUnreachable, err)
	}
	socket, err := newSocket()
	if unix.Setns(own, unix.CLONE_NEWNET) == nil {
		runtime.UnlockOSThread()
	}
	return socket, err
}

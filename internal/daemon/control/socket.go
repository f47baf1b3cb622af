// Package control connects commands to the daemon that serves a store: HTTP
// over a Unix socket, which only the daemon's owner and root can use.
//
// The socket is STORE/control.sock. Where the store cannot or must not be
// written, it is in the abstract namespace instead, named after the store's
// inode. Any user can reach or take such a name, so both ends check who the
// other is.
package control

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// SocketName is the socket's name in the store.
const SocketName = "control.sock"

// ErrNoDaemon means that no daemon serves the store.
var ErrNoDaemon = errors.New("no daemon serves the store")

// socketPath goes through the descriptor, because an address holds only 107
// bytes and a store's path may be longer.
func socketPath(store *os.File) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", store.Fd(), SocketName)
}

func abstractName(st *unix.Stat_t) string { return fmt.Sprintf("@tdefs/%d/%d", st.Dev, st.Ino) }

// Socket is a control socket that has just been opened. Closing it leaves its
// name in the store, since other processes may have it too.
type Socket struct {
	*net.UnixListener
	// FoundStale is set if a dead daemon's socket was in the store.
	FoundStale bool
	// FileError says why a store that may be written did not get the socket.
	FileError error
}

// Listen opens the control socket of a store, given its top directory. The
// caller must hold the store's lock until it has closed the socket and called
// Remove, and must accept connections only through OwnerOnly.
func Listen(store *os.File, readOnly bool) (s Socket, err error) {
	var st unix.Stat_t
	if err := unix.Fstat(int(store.Fd()), &st); err != nil {
		return s, err
	}
	if !readOnly {
		// The lock shows that a socket found here is a dead daemon's.
		s.FoundStale = unix.Unlinkat(int(store.Fd()), SocketName, 0) == nil
		if s.UnixListener, s.FileError = net.ListenUnix("unix", &net.UnixAddr{Name: socketPath(store)}); s.FileError == nil {
			s.SetUnlinkOnClose(false)
			// Accept is what keeps others out; the mode only tells them sooner.
			_ = unix.Fchmodat(int(store.Fd()), SocketName, 0o600, unix.AT_SYMLINK_NOFOLLOW)
			return s, nil
		}
	}
	if s.UnixListener, err = net.ListenUnix("unix", &net.UnixAddr{Name: abstractName(&st)}); err != nil {
		return s, fmt.Errorf("cannot open the control socket: %w", err)
	}
	return s, nil
}

// Remove takes the socket's name out of the store, which marks a clean end.
func Remove(store *os.File) {
	_ = unix.Unlinkat(int(store.Fd()), SocketName, 0) // it may have had an abstract name
}

// OwnerOnly wraps a control socket. It admits those whom the file's mode does,
// so an abstract name, which has no mode, admits no one else.
func OwnerOnly(socket net.Listener) net.Listener { return ownerListener{socket} }

// ownerListener hangs up on everyone but this process's user and root.
type ownerListener struct{ net.Listener }

func (l ownerListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if uid, err := peerUID(conn.(*net.UnixConn)); err == nil && (uid == 0 || uid == os.Geteuid()) {
			return conn, nil
		}
		_ = conn.Close()
	}
}

func dial(ctx context.Context, store *os.File) (*net.UnixConn, error) {
	var st, socket unix.Stat_t
	if err := unix.Fstat(int(store.Fd()), &st); err != nil {
		return nil, err
	}
	addresses := []string{abstractName(&st)}
	// connect(2) would follow a link planted in the store.
	err := unix.Fstatat(int(store.Fd()), SocketName, &socket, unix.AT_SYMLINK_NOFOLLOW)
	if err == nil && socket.Mode&unix.S_IFMT == unix.S_IFSOCK {
		addresses = []string{socketPath(store), abstractName(&st)}
	}
	for _, address := range addresses {
		conn, err := new(net.Dialer).DialUnix(ctx, "unix", nil, &net.UnixAddr{Name: address, Net: "unix"})
		if errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.ENOENT) {
			continue
		} else if err != nil {
			return nil, err
		}
		// Requests carry keys, so they go only to someone who could read the store.
		if uid, err := peerUID(conn); err == nil && (uid == 0 || uid == os.Geteuid() || uid == int(st.Uid)) {
			return conn, nil
		}
		_ = conn.Close()
	}
	return nil, ErrNoDaemon
}

func peerUID(conn *net.UnixConn) (int, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var cred *unix.Ucred
	var credErr error
	err = raw.Control(func(fd uintptr) { cred, credErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(err, credErr); err != nil {
		return 0, err
	}
	return int(cred.Uid), nil
}

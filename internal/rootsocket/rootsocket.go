// Package rootsocket listens on a Unix socket that only root can use. It
// touches only the socket's path and makes its directory.
package rootsocket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
)

// maxSocketPath is the size limit of a Unix socket's address, in bytes.
const maxSocketPath = len(unix.RawSockaddrUnix{}.Path) - 1

// Listen opens the socket, in place of a dead one. Its connections are of type Conn.
func Listen(path string) (net.Listener, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	listener, err := listen(path)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w", path, err)
	}
	return listener, nil
}

func listen(path string) (net.Listener, error) {
	if len(path) > maxSocketPath {
		return nil, failure.New(failure.Usage, "its path is longer than the limit of %d bytes", maxSocketPath)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	address := &net.UnixAddr{Name: path, Net: "unix"}
	if info, err := os.Lstat(path); err == nil {
		if info.Mode().Type() != fs.ModeSocket {
			return nil, errors.New("it exists and is not a socket")
		}
		conn, err := net.DialUnix("unix", nil, address)
		if err == nil {
			_ = conn.Close()
			return nil, failure.New(failure.Busy, "another process listens on it").WithHint("stop it, or choose another --socket")
		}
		if !errors.Is(err, unix.ECONNREFUSED) {
			return nil, err
		}
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	// The socket's file takes its mode from the descriptor, so it is never open to others.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(controlErr, err)
	}}
	listener, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	return rootListener{listener}, nil
}

// rootListener hangs up on all but root, whatever becomes of the socket's mode.
type rootListener struct{ net.Listener }

// Conn is a connection from one of root's processes.
type Conn struct {
	*net.UnixConn
	PID int
}

func (l rootListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		unixConn := conn.(*net.UnixConn)
		if peer, err := peerOf(unixConn); err == nil && peer.Uid == 0 {
			return Conn{unixConn, int(peer.Pid)}, nil
		}
		_ = conn.Close()
	}
}

func peerOf(conn *net.UnixConn) (peer *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	controlErr := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return peer, errors.Join(controlErr, err)
}

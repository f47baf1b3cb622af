package keeper

import (
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"
)

// A kind says what a message means.
type kind byte

const (
	// To any process.
	msgHold  kind = iota + 1 // a name, with a value or a descriptor
	msgStart                 // the set is complete; the value is a start

	// To a keeper, which answers the first three with msgDone.
	msgDrop    // a name
	msgRelease // close everything: the mount has ended
	msgExecute // a descriptor of the program to become
	msgServer  // the process id of the server from now on
	msgServing // the server answers requests; the value is for Keeper.Ready
	msgResult  // the server's last word, also from a successor that cannot serve

	// To a server.
	msgDone
	msgStop  // the keeper was told to unmount
	msgReady // from a successor
	msgGo    // to a successor: the keeper's socket, and its process id
)

// MaxValue is the size of the largest value. A name has at most 255 bytes.
const MaxValue = 128 << 10

const noFD = -1

type message struct {
	kind  kind
	name  string
	value []byte
	fd    int
}

func bare(k kind, value []byte) message { return message{kind: k, value: value, fd: noFD} }

// A socket carries whole messages, so a sender that is killed leaves no part of
// one. What it had sent is still delivered. Only one goroutine may receive.
type socket struct{ fd int }

func socketPair() (ours *socket, theirs int, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	return &socket{fd: pair[0]}, pair[1], err
}

func (s *socket) send(m message) error {
	if len(m.name) > 255 || len(m.value) > MaxValue {
		return fmt.Errorf("%q is too large for the keeper", m.name)
	}
	var rights []byte
	if m.fd != noFD {
		rights = unix.UnixRights(m.fd)
	}
	parts := [][]byte{append([]byte{byte(m.kind), byte(len(m.name))}, m.name...), m.value}
	for {
		if _, err := unix.SendmsgBuffers(s.fd, parts, rights, nil, unix.MSG_NOSIGNAL); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// receive returns io.EOF once every process that had the other end has closed
// it, which a dying one does only after its last thread has left the kernel.
func (s *socket) receive() (message, error) {
	buf, rights := make([]byte, 2), make([]byte, unix.CmsgSpace(4))
	// The kernel puts a value where it stays. A copy made here would pass through
	// registers, which a signal saves where a key is never wiped.
	n, _, err := s.receiveInto(buf, nil, unix.MSG_PEEK|unix.MSG_TRUNC)
	if err != nil {
		return message{}, err
	}
	buf = make([]byte, n)
	n, rightsLen, err := s.receiveInto(buf, rights, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return message{}, err
	}
	if n < 2 || n < 2+int(buf[1]) {
		return message{}, errors.New("malformed message")
	}
	name := buf[2:][:buf[1]]
	return message{kind(buf[0]), string(name), buf[2+len(name) : n], Descriptor(rights[:rightsLen])}, nil
}

func (s *socket) receiveInto(buf, rights []byte, flags int) (n, rightsLen int, err error) {
	for {
		n, rightsLen, _, _, err = unix.Recvmsg(s.fd, buf, rights, flags)
		switch {
		// A peer that died with messages unread causes one ECONNRESET, ahead of those that it sent.
		case errors.Is(err, unix.EINTR), errors.Is(err, unix.ECONNRESET):
		case err == nil && n == 0:
			return 0, 0, io.EOF
		default:
			return n, rightsLen, err
		}
	}
}

func (s *socket) close() { closeFD(s.fd) }

// Descriptor returns the one descriptor in the control data of a message, or -1.
func Descriptor(control []byte) int {
	if messages, err := unix.ParseSocketControlMessage(control); err == nil && len(messages) == 1 {
		if fds, err := unix.ParseUnixRights(&messages[0]); err == nil && len(fds) == 1 {
			return fds[0]
		}
	}
	return noFD
}

// closeFD closes a descriptor that nothing was written through.
func closeFD(fd int) {
	if fd != noFD {
		_ = unix.Close(fd)
	}
}

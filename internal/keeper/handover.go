package keeper

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// readyTimeout is how long a successor may take to get ready.
const readyTimeout = 30 * time.Second

// A Refusal is a successor that ended before it was ready.
type Refusal struct {
	// Result is what it gave to Link.Finish, or nil.
	Result []byte
	Exit   Exit
}

func (r *Refusal) Error() string { return fmt.Sprintf("it ended before it was ready (%s)", r.Exit) }

// Successor is a server that is ready to take over.
type Successor struct {
	link   *Link
	socket *socket
	pid    int
}

// StartSuccessor runs program as a server, and waits until it calls TakeOver.
// The caller goes on serving meanwhile, and must then call HandOver or Dismiss.
func (l *Link) StartSuccessor(program *os.File) (*Successor, error) {
	to, pid, err := spawn(program, l.commands.Server, l.commands.Env)
	if err != nil {
		return nil, fmt.Errorf("it cannot be executed: %w", err)
	}
	s := &Successor{l, to, pid}
	timer := time.AfterFunc(readyTimeout, func() { _ = unix.Shutdown(to.fd, unix.SHUT_RDWR) })
	m, err := s.prepare()
	if !timer.Stop() {
		s.Dismiss()
		return nil, fmt.Errorf("it was not ready after %s", readyTimeout)
	}
	if err == nil && m.kind == msgReady {
		return s, nil
	}
	return nil, &Refusal{Result: m.value, Exit: s.Dismiss()}
}

func (s *Successor) prepare() (message, error) {
	// The set is a few messages, which the socket takes even if nobody reads them.
	s.link.mu.Lock()
	_ = s.link.held.sendTo(s.socket, start{Origin: Reload}) // if it has ended, it may have said why
	s.link.mu.Unlock()
	return s.socket.receive()
}

// Dismiss ends the successor, unless that has been done.
func (s *Successor) Dismiss() Exit {
	if s.socket == nil {
		return Exit{}
	}
	defer func() { s.socket = nil }()
	_ = unix.Kill(s.pid, unix.SIGKILL) // it is a child that has not been reaped
	s.socket.close()
	return reap(s.pid)
}

// HandOver gives the mount to the successor, which starts when this process has
// exited. The caller must have stopped its work, and must exit at once: the Link
// blocks from now on. After an error, the mount is still the caller's.
func (s *Successor) HandOver() error {
	l := s.link
	l.changing.Lock()
	l.mu.Lock()
	relend := l.relend
	l.successor = s.socket
	for name, it := range l.held { // as it is now
		_ = s.socket.send(message{msgHold, name, it.Value, it.FD}) // if it is dead, msgGo fails too
	}
	l.mu.Unlock()
	if relend != nil {
		relend()
	}
	l.mu.Lock()
	l.successor = nil
	l.keeper.await(l.keeper.asked) // or the successor would take the answers for its own
	err := s.socket.send(message{kind: msgGo, value: digits(l.keeper.pid), fd: l.keeper.fd})
	if err == nil {
		l.send(bare(msgServer, digits(s.pid)))
		return nil
	}
	l.mu.Unlock()
	l.changing.Unlock()
	return &Refusal{Exit: s.Dismiss()}
}

// TakeOver says, in a Reload, that this server is ready and returns once its
// predecessor has exited. Until then the server must change nothing that the two
// share, nor give the Link anything. Otherwise it returns at once.
func (l *Link) TakeOver() error {
	if l.Origin != Reload {
		return nil
	}
	if err := l.predecessor.send(bare(msgReady, nil)); err != nil {
		return err
	}
	m, err := l.held.receiveUntil(l.predecessor, msgGo)
	if err != nil {
		return fmt.Errorf("the server did not hand over: %w", err)
	}
	// Its threads take requests from the kernel for as long as they live.
	if _, err := l.predecessor.receive(); !errors.Is(err, io.EOF) {
		return errors.Join(errors.New("the server did not leave"), err)
	}
	l.predecessor.close()
	l.predecessor = nil
	l.watch(&socket{fd: m.fd}, number(m.value))
	return nil
}

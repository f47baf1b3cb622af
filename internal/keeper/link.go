package keeper

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Link is a server's side of the pair. What is given to it is safe from the
// death of either process once the call returns. It is safe for concurrent use,
// and logs to the default logger.
type Link struct {
	// Origin says why this server was started, and Cause what ended the one before a Crash.
	Origin Origin
	Cause  string

	commands Commands
	// predecessor is set from Join until TakeOver in a Reload.
	predecessor *socket
	stop        chan struct{}

	// changing is held while a keeper or a successor is sent the set. It is taken
	// before the locks of relend, and those before mu.
	changing sync.Mutex

	mu        sync.Mutex // guards the fields below, and sending
	held      set
	keeper    *peer
	successor *socket // nil except while it is sent the set
	relend    func()
	replaced  func(pid int)
	released  bool
}

// Join returns the Link of a process that was started with Commands.Server. If
// it fails with any error but ErrNotStarted, the Link is good for Finish only.
func Join(commands Commands) (*Link, error) {
	from, err := inheritedSocket()
	if err != nil {
		return nil, err
	}
	held, how, err := receiveSet(from)
	l := &Link{Origin: how.Origin, Cause: how.Cause, commands: commands, held: held, stop: make(chan struct{}, 1)}
	if err != nil || how.Origin == Reload {
		l.predecessor = from
		return l, err
	}
	l.watch(from, how.PID)
	return l, nil
}

// Put keeps a copy of a value of at most MaxValue bytes under a name.
func (l *Link) Put(name string, value []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held.put(name, bytes.Clone(value))
	l.send(message{msgHold, name, value, noFD})
}

// Value returns a copy of what any server last Put under a name, or nil.
func (l *Link) Value(name string) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	return bytes.Clone(l.held[name].Value)
}

// Keep holds a copy of a file's or a socket's descriptor until the mount ends.
func (l *Link) Keep(name string, file syscall.Conn) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var keepErr error
	err = raw.Control(func(fd uintptr) { keepErr = l.KeepFD(name, int(fd)) })
	return errors.Join(err, keepErr)
}

// KeepFD is Keep for a bare descriptor.
func (l *Link) KeepFD(name string, fd int) error {
	own, err := duplicate(fd)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	m := message{msgHold, name, nil, own}
	l.held.hold(m)
	l.send(m)
	return nil
}

// FD returns a new descriptor of what any server gave to Keep. The error wraps
// os.ErrNotExist if none did.
func (l *Link) FD(name string) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	it, held := l.held[name]
	if !held {
		return noFD, fmt.Errorf("the keeper's %s: %w", name, os.ErrNotExist)
	}
	return duplicate(it.FD)
}

// File is FD as a file, for the caller to close.
func (l *Link) File(name string) (*os.File, error) {
	fd, err := l.FD(name)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// Memory returns a file in memory that all of a mount's servers share, for the
// caller to close. It is empty at first, and can be sealed. A nil Link returns a new one.
func (l *Link) Memory(name string) (*os.File, error) {
	if l != nil {
		if file, err := l.File(name); !errors.Is(err, os.ErrNotExist) {
			return file, err
		}
	}
	fd, err := unix.MemfdCreate("tdefs-"+name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err == nil && l != nil {
		if err = l.KeepFD(name, fd); err != nil {
			closeFD(fd)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("make shared memory: %w", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

func duplicate(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }

// Lend has the keeper hold a descriptor until Withdraw. It is for those of
// which there may be thousands: the Link keeps no copy, and asks for them again
// when it needs them. See TakeLent.
func (l *Link) Lend(name string, fd int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.send(message{msgHold, lentPrefix + name, nil, fd})
}

// Withdraw returns once the keeper has closed a lent descriptor.
func (l *Link) Withdraw(name string) { l.drop(lentPrefix + name) }

// TakeLent returns the descriptors that earlier servers had lent, which the
// caller now owns. From then on, relend is called whenever all must be lent again.
func (l *Link) TakeLent(relend func()) map[string]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.relend = relend
	lent := map[string]int{}
	for full, it := range l.held {
		if name, ok := strings.CutPrefix(full, lentPrefix); ok {
			if delete(l.held, full); it.FD != noFD {
				lent[name] = it.FD
			}
		}
	}
	return lent
}

func (l *Link) drop(name string) { l.ask(message{kind: msgDrop, name: name, fd: noFD}) }

// ask sends a message, and waits until the keeper has acted on it or is dead.
func (l *Link) ask(m message) {
	l.mu.Lock()
	if m.kind == msgDrop {
		l.held.drop(m.name)
	}
	keeper := l.keeper
	sent := keeper.send(m) == nil
	if sent {
		keeper.asked++
	}
	turn := keeper.asked
	l.mu.Unlock()
	if sent {
		keeper.await(turn)
	}
}

// send needs mu. A keeper that is dead gets the whole set when it is replaced.
func (l *Link) send(m message) {
	if l.successor != nil {
		_ = l.successor.send(m) // if it is dead, the handover finds out
	}
	if l.keeper == nil {
		return
	}
	if err := l.keeper.send(m); err != nil && !errors.Is(err, unix.EPIPE) && !errors.Is(err, unix.ECONNRESET) {
		slog.Error("the keeper lacks something that a new server would need", "name", m.name, "error", err)
	}
}

// SyncAfterCrash has the keeper sync the file system of dir between servers. dir
// must be open for nothing else, since each failure is reported to it only once.
func (l *Link) SyncAfterCrash(dir *os.File) error { return l.Keep(nameWitness, dir) }

// SyncFailure returns the error of such a sync, to every server until one calls
// ClearSyncFailure.
func (l *Link) SyncFailure() error {
	if text := l.Value(nameSyncFailure); len(text) > 0 {
		return errors.New(string(text))
	}
	return nil
}

// ClearSyncFailure says that the failure is on record elsewhere.
func (l *Link) ClearSyncFailure() { l.drop(nameSyncFailure) }

// Restarts counts the servers and keepers that had to be replaced.
func (l *Link) Restarts() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held.restarts()
}

// Stopping delivers the orders to unmount that this or any earlier process of
// the mount was given.
func (l *Link) Stopping() <-chan struct{} { return l.stop }

// Stop is such an order.
func (l *Link) Stop() {
	l.Put(nameStop, nil)
	select {
	case l.stop <- struct{}{}:
	default:
	}
}

// Serving says that the server answers requests. Until the first has said so, a
// server that dies is not replaced. After a Reload, the keeper executes this
// server's program before Serving returns.
func (l *Link) Serving(forReady []byte) error {
	l.mu.Lock()
	l.send(bare(msgServing, forReady))
	stopping := l.held.has(nameStop)
	l.mu.Unlock()
	if stopping {
		l.Stop()
	}
	if l.Origin != Reload {
		return nil
	}
	program, err := OwnProgram()
	if err != nil {
		return err
	}
	l.ask(message{kind: msgExecute, fd: int(program.Fd())})
	return program.Close()
}

// Release returns once both processes have closed all that they held. Neither is
// replaced from then on.
func (l *Link) Release() {
	l.changing.Lock()
	l.mu.Lock()
	l.released = true
	l.held.dropAll()
	l.mu.Unlock()
	l.changing.Unlock()
	l.ask(bare(msgRelease, nil))
}

// Finish sends the server's result to whoever waits for it, just before it exits.
func (l *Link) Finish(result []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.predecessor != nil {
		_ = l.predecessor.send(bare(msgResult, result)) // it may be dead
		return
	}
	l.send(bare(msgResult, result))
}

package keeper

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxFailedStarts is how many servers in a row may end before they serve. The
	// keeper then ends the mount, since a database can act on an error but not on a hang.
	maxFailedStarts = 10
	// failedStartPause is multiplied by the failed starts after the first.
	failedStartPause = 100 * time.Millisecond
)

// Keeper is the keeper's process. It takes over the waiting for children.
type Keeper struct {
	Commands Commands
	// Ready, if set, is called once, with what the first server gave to Link.Serving.
	Ready func([]byte)
	// Stop delivers the signals that mean unmount.
	Stop <-chan os.Signal

	mu     sync.Mutex // guards the fields below
	held   set
	server *socket // nil between servers
	// pid is the server's, and previous that of one which is handing over to it.
	pid, previous int
	// mounted is set from the first server's Serving until Release.
	mounted      bool
	failedStarts int
	result       []byte
}

// End is how a mount's last server ended.
type End struct {
	// Result is what it gave to Link.Finish, or nil.
	Result []byte
	Exit   Exit
	// GaveUp is set if the mount was left with no server.
	GaveUp error
	// Values holds the set's values if GaveUp is set.
	Values map[string][]byte
}

// Run starts the first server with the given values, and returns when the mount
// has ended. The values are the Keeper's to wipe.
func (k *Keeper) Run(values map[string][]byte) (End, error) {
	k.held = set{}
	for name, value := range values {
		k.held.put(name, value)
	}
	if err := k.startServer(start{Origin: FirstStart}); err != nil {
		return End{}, fmt.Errorf("cannot start the server: %w", err)
	}
	return k.keep(), nil
}

// Resume is Run for a process that was started with Commands.Keeper.
func (k *Keeper) Resume() (End, error) {
	if err := k.inherit(); err != nil {
		return End{}, err
	}
	k.mounted = true
	_ = k.server.send(bare(msgDone, nil)) // if it is dead, keep finds out
	return k.keep(), nil
}

func (k *Keeper) inherit() (err error) {
	if pipe, executed := os.LookupEnv(pipeVariable); executed {
		return k.afterExecute(number([]byte(pipe)))
	}
	if k.server, err = inheritedSocket(); err != nil {
		return err
	}
	var how start
	k.held, how, err = receiveSet(k.server)
	k.pid = how.PID
	return err
}

func (k *Keeper) keep() End {
	// A server that another one started then becomes this process's child.
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // it only serves the log
	go k.forwardStop()
	for {
		end := k.attend()
		if !k.mounted {
			return end
		}
		if end.GaveUp = k.replaceServer(end); end.GaveUp != nil {
			return k.giveUp(end)
		}
	}
}

func (k *Keeper) giveUp(end End) End {
	k.mu.Lock()
	defer k.mu.Unlock()
	end.Values = map[string][]byte{}
	for name, it := range k.held {
		end.Values[name] = it.Value
		closeFD(it.FD)
	}
	clear(k.held)
	return end
}

func (k *Keeper) forwardStop() {
	for range k.Stop {
		k.mu.Lock()
		k.held.put(nameStop, nil)
		k.tell(msgStop)
		k.mu.Unlock()
	}
}

// tell needs mu.
func (k *Keeper) tell(what kind) {
	if k.server != nil {
		_ = k.server.send(bare(what, nil)) // if it is dead, attend finds out
	}
}

// attend does what the server asks until it is dead.
func (k *Keeper) attend() End {
	for {
		m, err := k.server.receive()
		if err != nil {
			break
		}
		k.handle(m)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.server.close()
	reap(k.previous)
	end := End{Result: k.result, Exit: reap(k.pid)}
	reapOrphans()
	k.server, k.previous, k.result = nil, 0, nil
	return end
}

func (k *Keeper) handle(m message) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch m.kind {
	case msgHold:
		k.held.hold(m)
	case msgDrop:
		k.held.drop(m.name)
		k.tell(msgDone)
	case msgRelease:
		k.held.dropAll()
		k.mounted = false
		k.tell(msgDone)
	case msgExecute:
		reap(k.previous)
		k.previous = 0
		// If that fails, this program holds as well as the new one would.
		_ = k.execute(m.fd)
		closeFD(m.fd)
		k.tell(msgDone)
	case msgServer:
		k.pid, k.previous = number(m.value), k.pid
	case msgServing:
		if !k.mounted && k.Ready != nil {
			k.Ready(m.value)
		}
		k.mounted, k.failedStarts = true, 0
		if k.held.has(nameStop) { // a server that was handing over may have taken the message
			k.tell(msgStop)
		}
	case msgResult:
		k.result = m.value
	}
}

func (k *Keeper) replaceServer(last End) (err error) {
	k.syncStore()
	for ; k.failedStarts < maxFailedStarts; k.failedStarts++ {
		time.Sleep(time.Duration(max(0, k.failedStarts-1)) * failedStartPause)
		k.mu.Lock()
		k.held.countRestart()
		k.mu.Unlock()
		if err = k.startServer(start{Origin: Crash, Cause: last.Exit.String()}); err == nil {
			k.failedStarts++ // until it serves
			return nil
		}
	}
	return errors.Join(fmt.Errorf("%d servers in a row failed to start", maxFailedStarts), err)
}

// syncStore makes what a dead server left in the cache durable before another
// builds on it. It also finds write-back errors that only the dead one was told
// of. The keeper does it, so that the answer cannot die with a successor.
func (k *Keeper) syncStore() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if witness, held := k.held[nameWitness]; held {
		if err := errors.Join(unix.Syncfs(witness.FD), unix.Fsync(witness.FD)); err != nil {
			k.held.put(nameSyncFailure, []byte(err.Error()))
		}
	}
}

func (k *Keeper) startServer(how start) (err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.server, k.pid, err = spawnSelf(k.Commands.Server, k.Commands.Env); err != nil {
		return err
	}
	how.PID = os.Getpid()
	if k.held.sendTo(k.server, how) != nil {
		_ = unix.Kill(k.pid, unix.SIGKILL) // if it is not dead already; attend takes it from there
	}
	return nil
}

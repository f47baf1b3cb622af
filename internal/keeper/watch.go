package keeper

import (
	"log/slog"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// retryPause follows a keeper that could not be started.
const retryPause = time.Second

// A peer is one keeper, as its server sees it.
type peer struct {
	*socket
	pid int
	// asked counts the messages that it answers. It is guarded by Link.mu.
	asked uint64

	mu       sync.Mutex // guards the fields below
	changed  sync.Cond
	answered uint64
	whole    bool // it has the whole set
	dead     bool
}

func newPeer(s *socket, pid int) *peer {
	p := &peer{socket: s, pid: pid}
	p.changed.L = &p.mu
	return p
}

func (p *peer) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Broadcast()
}

// await reports whether the keeper gave that many answers before it died.
func (p *peer) await(answers uint64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.answered < answers && !p.dead {
		p.changed.Wait()
	}
	return p.answered >= answers
}

// KeeperPID returns the keeper's process id, or 0 while it is being replaced.
func (l *Link) KeeperPID() int {
	l.mu.Lock()
	p := l.keeper
	l.mu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.whole || p.dead {
		return 0
	}
	return p.pid
}

// OnNewKeeper sets what is called when a keeper has been replaced.
func (l *Link) OnNewKeeper(replaced func(pid int)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.replaced = replaced
}

// watch starts to look after a keeper that has the set already.
func (l *Link) watch(s *socket, pid int) {
	first := newPeer(s, pid)
	first.whole, l.keeper = true, first
	go l.listen(first)
	go func() {
		for p := first; p != nil; p = l.replaceKeeper(p) {
			p.await(^uint64(0))
		}
	}()
}

// listen never waits for Link.mu, whose holder may be waiting for the keeper to read.
func (l *Link) listen(p *peer) {
	defer p.update(func() { p.dead = true })
	for {
		switch m, err := p.receive(); {
		case err != nil:
			return
		case m.kind == msgDone:
			p.update(func() { p.answered++ })
		case m.kind == msgStop:
			go l.Stop()
		}
	}
}

// replaceKeeper returns nil if the mount has ended.
func (l *Link) replaceKeeper(old *peer) *peer {
	cause := reap(old.pid)
	for {
		p, err := l.startKeeper()
		switch {
		case err != nil:
			slog.Error("cannot start a keeper; the mount would not outlive its server", "error", err)
		case p == nil:
			return nil
		case p.await(1):
			p.update(func() { p.whole = true })
			slog.Warn("the keeper died and was replaced", "cause", cause.String(), "keeper_pid", p.pid, "restarts", l.Restarts())
			l.mu.Lock()
			replaced := l.replaced
			l.mu.Unlock()
			if replaced != nil {
				replaced(p.pid)
			}
			return p
		default:
			slog.Error("a new keeper ended at once; the mount would not outlive its server", "cause", reap(p.pid).String())
		}
		time.Sleep(retryPause)
	}
}

func (l *Link) startKeeper() (*peer, error) {
	l.changing.Lock()
	defer l.changing.Unlock()
	if l.released { // which is set under changing too
		return nil, nil
	}
	s, pid, err := spawnSelf(l.commands.Keeper, l.commands.Env)
	if err != nil {
		return nil, err
	}
	p := newPeer(s, pid)
	p.asked = 1 // it answers the set
	go l.listen(p)
	l.mu.Lock()
	l.keeper.close()
	l.keeper = p
	l.held.countRestart()
	if l.held.sendTo(s, start{PID: os.Getpid()}) != nil {
		_ = unix.Kill(pid, unix.SIGKILL) // if it is not dead already
	}
	relend := l.relend
	l.mu.Unlock()
	if relend != nil {
		relend()
	}
	return p, nil
}

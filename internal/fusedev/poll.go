package fusedev

import (
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// pollTime is how long after a reply the next request is expected.
	pollTime = 150 * time.Microsecond
	// maxPause is the most replies that pass with no poll, after polls that found nothing.
	maxPause = 63
	// A poller that was kept off its processor for crowded or longer learns that
	// there is none to spare. It stops for restFactor times as long, up to maxRest.
	crowded    = time.Millisecond
	restFactor = 20
	maxRest    = time.Second
)

// poller lets one worker look out for the next request for a moment, instead of
// going to sleep. Waking an idle processor can cost several times as much as
// the request, above all in a virtual machine.
type poller struct {
	// replies counts the calls of await. Each renews a poll that is under way.
	replies atomic.Uint64
	// taken guards the fields after it.
	taken     atomic.Bool
	backoff   backoff
	restUntil time.Time
}

// await returns when a request is ready or is no longer expected.
func (p *poller) await(fd int) {
	first := p.replies.Add(1)
	if p.taken.Swap(true) {
		return
	}
	defer p.taken.Store(false)
	now := time.Now()
	if now.Before(p.restUntil) || p.backoff.skip() {
		return
	}
	for seen, since := first, now; !readable(fd); {
		// Whatever else can run on this processor goes first.
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		away := time.Since(now)
		now = now.Add(away)
		switch replies := p.replies.Load(); {
		case away >= crowded:
			p.restUntil = now.Add(min(restFactor*away, maxRest))
			return
		case replies != seen:
			seen, since = replies, now
		case now.Sub(since) > pollTime:
			p.backoff.record(seen != first)
			return
		}
	}
	p.backoff.record(true)
}

// readable is also true once the mount has ended.
func readable(fd int) bool {
	poll, now := unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}, unix.Timespec{}
	ready, _, _ := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&poll)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
	return ready != 0
}

// backoff keeps a mount whose requests are far apart from polling in vain.
type backoff struct{ pause, left int }

func (b *backoff) skip() bool {
	if b.left == 0 {
		return false
	}
	b.left--
	return true
}

// record forgives one miss, since every burst of requests ends with one.
func (b *backoff) record(found bool) {
	if found {
		b.pause = 0
	} else {
		b.left, b.pause = b.pause, min(2*b.pause+1, maxPause)
	}
}

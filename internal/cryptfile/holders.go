package cryptfile

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// A lendable Backing is one that other processes can open too.
//
// A holder of a lease locks a range for writing while it writes there. This
// process keeps them all out with a lock for reading, which a holder that may
// only read cannot stand in the way of.
type lendable interface {
	descriptor() int
	// inUse reports whether a holder is writing.
	inUse() bool
	// exclude waits until no holder is writing, and keeps it so until admit.
	exclude()
	admit()
}

func (o *osFile) descriptor() int { return o.fd }

func (o *osFile) inUse() bool {
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	return unix.FcntlFlock(uintptr(o.fd), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

func (o *osFile) exclude() {
	for {
		err := unix.FcntlFlock(uintptr(o.fd), unix.F_OFD_SETLKW, &unix.Flock_t{Type: unix.F_RDLCK})
		if errors.Is(err, unix.ENOLCK) || errors.Is(err, unix.ENOMEM) {
			time.Sleep(time.Millisecond) // the kernel is short of memory
		} else if !errors.Is(err, unix.EINTR) {
			return // any other error means that holders cannot lock, and so cannot write
		}
	}
}

func (o *osFile) admit() {
	_ = unix.FcntlFlock(uintptr(o.fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK}) // cannot fail
}

// Package flock waits for an exclusive flock(2) lock, for a limited time. It
// touches only the file that it is given. Closing that file releases the lock.
package flock

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// ErrHeld means that someone else still had the lock when the wait ended.
var ErrHeld = errors.New("the lock is held")

// A blocking flock cannot be given up, so the wait polls.
const pollInterval = 10 * time.Millisecond

// Wait takes the exclusive lock on f. It tries at least once, and returns
// ErrHeld when the timeout has passed or ctx has ended.
func Wait(ctx context.Context, f *os.File, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			return err
		}
		select {
		case <-ctx.Done():
			return ErrHeld
		case <-time.After(pollInterval):
		}
	}
}

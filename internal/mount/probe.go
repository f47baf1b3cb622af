package mount

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// State says whether a mount answers.
type State string

// The states of a mount.
const (
	Alive State = "alive"
	Dead  State = "dead"         // its daemon is gone
	Hung  State = "unresponsive" // its daemon gave no answer in ProbeTimeout
	Fault State = "failing"      // its daemon answered with an error
)

// ProbeTimeout is how long Probe waits for an answer.
const ProbeTimeout = 10 * time.Second

// Probe sends the mount at point a request that the kernel never answers from
// a cache. The mount's own daemon must not call it: killed while it waits for
// its own answer, it could never exit.
func Probe(point string) State {
	answer := make(chan error, 1)
	go func() {
		for {
			if err := unix.Statfs(point, new(unix.Statfs_t)); !errors.Is(err, unix.EINTR) {
				answer <- err
				return
			}
		}
	}()
	select {
	case err := <-answer:
		switch {
		case err == nil:
			return Alive
		case errors.Is(err, unix.ENOTCONN), errors.Is(err, unix.ECONNABORTED):
			return Dead
		}
		return Fault
	case <-time.After(ProbeTimeout):
		return Hung
	}
}

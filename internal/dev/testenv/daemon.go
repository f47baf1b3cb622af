package testenv

import (
	"errors"
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/fusemount"
)

// Daemon asks the mounted volume about its processes. It waits for a server that
// is being replaced.
func (v *Volume) Daemon() fusemount.Daemon {
	v.t.Helper()
	daemon, err := fusemount.Status(v.Binary, v.Dir)
	Must(v.t, err)
	return daemon
}

// KillProcess ends one process with SIGKILL, and waits until it is gone.
func KillProcess(t testing.TB, pid int) {
	t.Helper()
	pidfd, err := unix.PidfdOpen(pid, 0)
	Must(t, err)
	defer unix.Close(pidfd) //nolint:errcheck // only polled
	Must(t, unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0))
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(Timeout.Milliseconds()))
	}
	Must(t, err)
}

// KillDaemon ends all of a mount's processes at once, given one of them, and so
// leaves a dead mount.
func KillDaemon(t testing.TB, pid int) {
	t.Helper()
	Must(t, KillGroupOf(pid))
}

// KillGroupOf is KillDaemon without a test.
func KillGroupOf(pid int) error {
	group, err := unix.Getpgid(pid)
	if err != nil {
		return err
	}
	if pid <= 1 || group <= 1 || group == unix.Getpgrp() {
		return fmt.Errorf("process %d has no process group of its own", pid)
	}
	return fusemount.KillGroup(group)
}

// Package fusemount starts a FUSE daemon for a test or a benchmark, and clears
// its mount point afterwards. It touches only the process that it starts and
// the paths that it is given.
package fusemount

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/child"
	"github.com/tdefs/tdefs/internal/proc"
)

// timeout is long because the machine may be busy.
const timeout = 5 * time.Minute

// Start starts a daemon that stays in the foreground, and waits until its
// mount on point answers. Its output is appended to the file log. It gets the
// signal orphaned if this process dies first.
//
// The daemon has a process group of its own, so that Ctrl-C does not take the
// mount away from under a database.
func Start(ctx context.Context, cmd *exec.Cmd, point, log string, orphaned syscall.Signal) (*child.Process, error) {
	out, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer out.Close() //nolint:errcheck // the daemon has its own descriptor
	cmd.Stdout, cmd.Stderr = out, out
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	daemon, err := child.Start(cmd, orphaned)
	if err != nil {
		return nil, err
	}
	if err := await(ctx, daemon, point); err != nil {
		err = errors.Join(err, Kill(daemon))
		text, _ := os.ReadFile(log) // the log is only an aid
		return nil, fmt.Errorf("%v did not mount: %w\n%s", cmd, err, text[max(0, len(text)-2000):])
	}
	return daemon, nil
}

func await(ctx context.Context, daemon *child.Process, point string) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for pause := 2 * time.Millisecond; !Answers(point); pause = min(2*pause, 50*time.Millisecond) {
		if !daemon.Running() {
			return errors.Join(errors.New("it ended early"), daemon.Wait(timeout))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
	return nil
}

// Answers reports whether a live FUSE file system is mounted on point.
func Answers(point string) bool {
	// statfs is never answered from a cache, so a dead mount does not pass.
	var stat unix.Statfs_t
	return unix.Statfs(point, &stat) == nil && stat.Type == unix.FUSE_SUPER_MAGIC
}

// Kill ends a daemon from Start, and the rest of its process group, with
// SIGKILL. The dead mount stays.
func Kill(daemon *child.Process) error {
	return errors.Join(KillGroup(daemon.Pid()), daemon.Kill())
}

// KillGroup ends a process group with SIGKILL, and waits until its processes have
// closed their files. A group's number is not used again while it has a process.
func KillGroup(group int) error {
	for deadline := time.Now().Add(timeout); groupLives(group); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("the process group %d does not end", group)
		}
		_ = syscall.Kill(-group, syscall.SIGKILL) // it may have just ended
	}
	return nil
}

// groupLives does not count zombies, which an init may be slow to collect.
func groupLives(group int) bool {
	return slices.ContainsFunc(proc.IDs(), func(pid int) bool {
		if found, err := unix.Getpgid(pid); err != nil || found != group {
			return false
		}
		pidfd, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			return false
		}
		defer unix.Close(pidfd) //nolint:errcheck // only polled
		ended, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
		return ended <= 0
	})
}

// Detach removes the mount on point, dead or busy, if there is one.
func Detach(point string) error {
	err := unix.Unmount(point, unix.MNT_DETACH)
	if errors.Is(err, unix.EPERM) {
		err = exec.Command("fusermount3", "-uz", point).Run()
	}
	if err != nil && !errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("unmount %s: %w", point, err)
	}
	return nil
}

// WriteKey writes a new random key to a file, as 64 hex digits.
func WriteKey(path string) error {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // it never fails
	return os.WriteFile(path, fmt.Appendf(nil, "%x\n", key), 0o600)
}

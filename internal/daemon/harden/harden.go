// Package harden keeps a process's keys out of core dumps and swap, and keeps
// a file system daemon running when memory is short.
package harden

import (
	"errors"
	"os"
	"runtime/debug"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Undumpable forbids core dumps of this process, and its tracing by others of
// the same user. Programs that it starts are not affected.
func Undumpable() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }

// Report says which of Daemon's measures took effect.
type Report struct {
	NoCoreDumps  bool `json:"no_core_dumps"`
	MemoryLocked bool `json:"memory_locked"`
	OOMProtected bool `json:"oom_protected"`
	IOFlusher    bool `json:"io_flusher"`
}

// Daemon applies every measure that the process has the right to. Containers
// and ordinary users lack most, so none is an error. Children inherit some.
func Daemon() Report {
	return Report{
		NoCoreDumps:  forbidCoreDumps() == nil,
		MemoryLocked: lockMemory() == nil,
		OOMProtected: avoidOOMKiller() == nil,
		IOFlusher:    becomeIOFlusher() == nil,
	}
}

func forbidCoreDumps() error {
	// Each setfsuid resets the dumpable flag to fs.suid_dumpable, and a dump to
	// a pipe ignores the size limit. The filter keeps memory out even then. It
	// is closed to an undumpable ordinary user, who cannot setfsuid either.
	_ = os.WriteFile("/proc/self/coredump_filter", []byte("0"), 0)
	return errors.Join(unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}), Undumpable())
}

// lockMemory locks every page that is or will be in use: keys, their
// schedules and plaintext buffers are spread over the Go heap and stacks.
func lockMemory() error {
	debug.FreeOSMemory() // Argon2's work area
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil {
		return err
	}
	if limit.Cur != unix.RLIM_INFINITY {
		// Under a finite limit the call might succeed now, and the runtime die
		// when the heap grows. Under a limit of zero it succeeds only with
		// CAP_IPC_LOCK, which lifts the limit.
		if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Max: limit.Max}); err != nil {
			return err
		}
		defer unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit) //nolint:errcheck // a soft limit can always go back
	}
	return unix.Mlockall(unix.MCL_CURRENT | unix.MCL_FUTURE | unix.MCL_ONFAULT)
}

// avoidOOMKiller matters because killing the daemon frees little and takes
// the database down with it.
func avoidOOMKiller() error {
	const path, never = "/proc/self/oom_score_adj", "-1000"
	if score, err := os.ReadFile(path); err == nil && strings.TrimSpace(string(score)) == never {
		return nil
	}
	return os.WriteFile(path, []byte(never), 0)
}

// becomeIOFlusher keeps the daemon's own allocations from waiting for the
// write-back that only the daemon can complete. The flag belongs to a thread,
// and new threads inherit it.
func becomeIOFlusher() error {
	if _, _, errno := syscall.AllThreadsSyscall6(unix.SYS_PRCTL, unix.PR_SET_IO_FLUSHER, 1, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

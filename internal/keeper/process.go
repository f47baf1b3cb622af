package keeper

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// A new process finds its socket, and the program that it runs, here.
const (
	socketFD  = 3
	programFD = 4
)

// Commands says how the program is run as each of the two processes.
type Commands struct {
	// Keeper is the arguments, from the program's name on, that lead to Resume.
	// Server is those that lead to Join.
	Keeper, Server []string
	Env            []string
}

func procPath(fd int) string { return fmt.Sprintf("/proc/self/fd/%d", fd) }

// OwnProgram opens the running program, even if an upgrade has replaced its file.
func OwnProgram() (*os.File, error) { return os.OpenFile("/proc/self/exe", unix.O_PATH, 0) }

func spawnSelf(args, env []string) (*socket, int, error) {
	program, err := OwnProgram()
	if err != nil {
		return nil, 0, err
	}
	defer program.Close() //nolint:errcheck // only executed
	return spawn(program, args, env)
}

// spawn starts a process in the caller's process group, so that one signal can
// end a mount's processes together. It shares only standard error.
func spawn(program *os.File, args, env []string) (peer *socket, pid int, err error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, 0, err
	}
	defer null.Close() //nolint:errcheck // nothing was written
	peer, theirs, err := socketPair()
	if err != nil {
		return nil, 0, err
	}
	defer closeFD(theirs)
	files := []uintptr{null.Fd(), null.Fd(), uintptr(unix.Stderr), socketFD: uintptr(theirs), programFD: program.Fd()}
	if pid, err = syscall.ForkExec(procPath(programFD), args, &syscall.ProcAttr{Env: env, Files: files}); err != nil {
		peer.close()
		return nil, 0, err
	}
	return peer, pid, nil
}

// inheritedSocket is the other side of spawn.
func inheritedSocket() (*socket, error) {
	if kind, err := unix.GetsockoptInt(socketFD, unix.SOL_SOCKET, unix.SO_TYPE); err != nil || kind != unix.SOCK_SEQPACKET {
		return nil, ErrNotStarted
	}
	unix.CloseOnExec(socketFD)
	closeFD(programFD)
	takeName()
	return &socket{fd: socketFD}, nil
}

// takeName gives ps the program's name, in place of a descriptor's number.
func takeName() {
	threads, _ := filepath.Glob("/proc/self/task/*/comm") // the pattern is well formed
	for _, thread := range threads {
		_ = os.WriteFile(thread, []byte(filepath.Base(os.Args[0])), 0) // only for show
	}
}

// An Exit is how a process ended. The zero value is success, or an end that only
// another process can know.
type Exit struct{ unix.WaitStatus }

func (e Exit) String() string {
	switch {
	case e.Signaled():
		return "signal: " + e.Signal().String()
	case e.ExitStatus() > 0:
		return fmt.Sprintf("exit status %d", e.ExitStatus())
	}
	return "unknown"
}

// reap waits for a process that is ending, if it is the caller's child.
func reap(pid int) (e Exit) {
	for pid > 0 {
		if _, err := unix.Wait4(pid, &e.WaitStatus, 0, nil); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	return e
}

// reapOrphans collects the children of earlier servers that have ended.
func reapOrphans() {
	for {
		if pid, _ := unix.Wait4(-1, nil, unix.WNOHANG, nil); pid <= 0 {
			return
		}
	}
}

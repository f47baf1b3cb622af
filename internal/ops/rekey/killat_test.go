package rekey_test

import (
	"errors"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// steps are the system calls by which a store changes or becomes durable.
var steps = []uint64{
	unix.SYS_PWRITE64, unix.SYS_FTRUNCATE, unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_SYNCFS, unix.SYS_FCHOWN,
	unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_LINKAT, unix.SYS_UNLINKAT, unix.SYS_MKDIRAT,
}

// killAtStep runs a command and kills it as it enters its nth step, counted over
// all threads. It reports whether the command got that far.
func killAtStep(t *testing.T, n int, program string, args ...string) bool {
	t.Helper()
	// Only the thread that starts a tracee may steer it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd := exec.Command(program, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true, Setpgid: true}
	must(t, cmd.Start())
	pid := cmd.Process.Pid
	defer func() { must(t, cmd.Process.Release()) }()
	for first := true; ; first = false {
		var status unix.WaitStatus
		thread, err := unix.Wait4(-pid, &status, unix.WALL, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		must(t, err)
		if first {
			must(t, unix.PtraceSetOptions(pid, unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_EXITKILL))
		}
		if !status.Stopped() {
			if thread != pid {
				continue
			}
			if n > 0 && status.ExitStatus() != 0 {
				t.Fatalf("%v ended with status %#x", args, status)
			}
			return n <= 0
		}
		signal := status.StopSignal()
		if signal == unix.SIGTRAP|0x80 && entersStep(thread) {
			if n--; n == 0 {
				must(t, unix.Kill(pid, unix.SIGKILL))
			}
		}
		if signal&^0x80 == unix.SIGTRAP || signal == unix.SIGSTOP {
			signal = 0 // the tracing's own
		}
		_ = unix.PtraceSyscall(thread, int(signal)) // it may have been killed
	}
}

func entersStep(thread int) bool {
	var info struct { // struct ptrace_syscall_info
		op     uint8
		_      [23]byte
		number uint64
		_      [7]uint64
	}
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(thread), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
	return errno == 0 && info.op == unix.PTRACE_SYSCALL_INFO_ENTRY && slices.Contains(steps, info.number)
}

package restarttest

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// steps are the system calls by which a process changes the store, talks to the
// kernel or to another process, or ends. Killing it as it enters each of them
// also covers the moment after the one before.
var steps = []uint32{
	unix.SYS_MKNODAT, unix.SYS_MKDIRAT, unix.SYS_SYMLINKAT, unix.SYS_LINKAT, unix.SYS_UNLINKAT, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2,
	unix.SYS_PWRITE64, unix.SYS_FTRUNCATE, unix.SYS_FALLOCATE, unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_SYNCFS,
	unix.SYS_FCHMODAT, unix.SYS_FCHOWNAT, unix.SYS_UTIMENSAT,
	unix.SYS_READ, unix.SYS_WRITE, unix.SYS_SENDMSG, unix.SYS_RECVMSG, unix.SYS_EXIT_GROUP,
}

// A step is a system call that a process is about to make.
type step struct {
	pid  int
	call uint32
}

// A killer stops a tree of processes at each of their steps, with a seccomp
// filter, and kills those that its rule chooses.
type killer struct {
	mu   sync.Mutex // guards the fields below
	rule func(step) bool
	dead map[int]bool
}

// watch calls start on a thread whose children the killer follows.
func watch(t *testing.T, start func()) *killer {
	k := &killer{dead: map[int]bool{}}
	listener, started := make(chan int), make(chan struct{})
	go func() {
		runtime.LockOSThread() // never unlocked, so the filter ends with the thread
		fd := installFilter()
		listener <- fd
		if fd >= 0 {
			start()
		}
		close(started)
	}()
	fd := <-listener
	if fd < 0 {
		t.Fatal("cannot install a seccomp filter with a listener")
	}
	go k.supervise(fd)
	<-started
	return k
}

func installFilter() int {
	const load, equal, ret = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	filter := []unix.SockFilter{{Code: load}}
	for i, call := range steps {
		filter = append(filter, unix.SockFilter{Code: equal, K: call, Jt: uint8(len(steps) - i)})
	}
	filter = append(filter, unix.SockFilter{Code: ret, K: unix.SECCOMP_RET_ALLOW}, unix.SockFilter{Code: ret, K: unix.SECCOMP_RET_USER_NOTIF})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	fd, _, _ := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
	return int(fd)
}

// supervise returns when the last process has ended.
func (k *killer) supervise(fd int) {
	defer unix.Close(fd) //nolint:errcheck // nothing is buffered
	for {
		poll := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		if _, err := unix.Poll(poll, -1); errors.Is(err, unix.EINTR) {
			continue
		} else if poll[0].Revents&unix.POLLIN == 0 {
			return
		}
		var notice struct { // struct seccomp_notif
			id        uint64
			thread, _ uint32
			call, _   uint32
			_         [7]uint64
		}
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&notice))); errno != 0 {
			continue // the call was interrupted
		}
		if k.kills(int(notice.thread), notice.call) {
			continue
		}
		answer := struct { // struct seccomp_notif_resp
			id, _    uint64
			_, flags uint32
		}{id: notice.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
		_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&answer))) // it may be interrupted by now
	}
}

func (k *killer) kills(thread int, call uint32) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.rule == nil {
		return false
	}
	pid := processOf(thread)
	if pid == 0 || pid == os.Getpid() || k.dead[pid] || !k.rule(step{pid, call}) {
		return false
	}
	k.dead[pid] = true
	return unix.Kill(pid, unix.SIGKILL) == nil
}

func processOf(thread int) (pid int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread)) // it may have been killed
	_, rest, _ := strings.Cut(string(status), "\nTgid:")
	_, _ = fmt.Sscan(rest, &pid) // then there is none
	return pid
}

// during applies a rule while do runs, and returns the processes that it killed.
func (k *killer) during(rule func(step) bool, do func()) (killed map[int]bool) {
	k.mu.Lock()
	k.rule, k.dead = rule, map[int]bool{}
	k.mu.Unlock()
	defer func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.rule, killed = nil, k.dead
	}()
	do()
	return nil
}

// nth is the rule that kills at the nth of the steps that count.
func nth(n int, counts func(step) bool) func(step) bool {
	return func(s step) bool {
		if !counts(s) {
			return false
		}
		n--
		return n == 0
	}
}

package lease

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// robustList is the kernel's list of the futexes that a thread holds, with one entry.
type robustList struct {
	first, offset, pending uintptr
	entry                  uintptr
}

// showAlive keeps word set until stop is called or the process dies.
//
// The kernel clears a robust futex when its thread exits, before the process's
// descriptors are closed. So every lease has ended before another daemon can
// have the store's lock, and a holder needs no system call to know it.
func showAlive(word *atomic.Uint32) (stop func(), err error) {
	// The OOM killer may take a victim's private memory before it has exited.
	memory, err := unix.Mmap(-1, 0, pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, err
	}
	list := (*robustList)(unsafe.Pointer(&memory[0]))
	head, entry := uintptr(unsafe.Pointer(list)), uintptr(unsafe.Pointer(&list.entry))
	*list = robustList{first: entry, offset: uintptr(unsafe.Pointer(word)) - entry, entry: head}
	register := func(head uintptr) unix.Errno {
		_, _, errno := unix.RawSyscall(unix.SYS_SET_ROBUST_LIST, head, unsafe.Offsetof(list.entry), 0)
		return errno
	}

	started, stopped := make(chan unix.Errno), make(chan struct{})
	var thread sync.WaitGroup
	thread.Go(func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer unix.Munmap(memory) //nolint:errcheck // it is mapped
		word.Store(uint32(unix.Gettid()))
		started <- register(head)
		<-stopped
		word.Store(0)
		_ = register(0) // it worked before, or there is nothing to undo
	})
	stop = sync.OnceFunc(func() {
		close(stopped)
		thread.Wait()
	})
	if errno := <-started; errno != 0 {
		stop()
		return nil, fmt.Errorf("register a robust futex: %w", errno)
	}
	return stop, nil
}

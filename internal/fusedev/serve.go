package fusedev

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	// maxWorkers bounds the threads and buffers. Further requests wait in the kernel.
	maxWorkers = 128
	// maxIdle is low because the kernel wakes the waiting workers in turn, so each
	// finds the processor's cache cold.
	maxIdle = 4
)

// workers counts the goroutines that serve requests. Each reads one, answers
// it and reads the next, so that no request is handed from thread to thread.
type workers struct {
	all, idle atomic.Int32
	running   errgroup.Group
}

// Serve answers requests until the mount has ended and the last is done. It
// returns the first error in reading one.
func (c *Conn) Serve() error {
	defer c.close()
	c.hire()
	return c.workers.running.Wait()
}

func (c *Conn) hire() {
	if c.workers.all.Add(1) > maxWorkers {
		c.workers.all.Add(-1)
		return
	}
	c.workers.idle.Add(1)
	c.workers.running.Go(c.work)
}

func (c *Conn) work() error {
	defer c.workers.all.Add(-1)
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	var turn turn
	for {
		r, err := c.receive(buf)
		idle := c.workers.idle.Add(-1)
		if errors.Is(err, unix.ENODEV) { // which is how a mount ends
			return nil
		} else if err != nil {
			c.log.Error("cannot read a request", "error", err)
			return fmt.Errorf("read a request: %w", err)
		}
		// Any request may wait for the disk, and must not hold up the next.
		if idle == 0 {
			c.hire()
		}
		replied := c.handle(r)
		if !c.workers.rest() {
			return nil
		}
		turn.renew()
		if replied {
			c.poller.await(c.fd)
		}
	}
}

// rest counts the caller as idle, unless there are enough such.
func (w *workers) rest() bool {
	for {
		idle := w.idle.Load()
		if idle >= maxIdle {
			return false
		}
		if w.idle.CompareAndSwap(idle, idle+1) {
			return true
		}
	}
}

// handle reports whether it sent a reply.
func (c *Conn) handle(r request) bool {
	opcode := r.header().Opcode
	if opcode == opFsync && c.ahead.leave(view[fuse.FsyncIn](r.in)) {
		return false
	}
	reply := c.answer(r)
	if opcode == opWrite {
		if sync := c.predict(r); sync != nil {
			c.replyAndSync(r, reply, sync)
			return true
		}
	}
	c.send(reply)
	return len(reply) > 0
}

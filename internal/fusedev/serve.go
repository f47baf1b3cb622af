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
	// maxWorkers bounds the threads. Further requests wait in the kernel. It is high
	// because on a frozen file system every writer holds one, and reads must go on.
	maxWorkers = 4096
	// manyWorkers is the number past which each gives back the part of its buffer
	// that its request does not need.
	manyWorkers = 128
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

// ErrAborted means that the connection was ended through /sys/fs/fuse, and not
// by an unmount.
var ErrAborted = errors.New("the kernel's connection was aborted")

// Serve answers requests until the mount has ended and the last is done. It
// returns the first error in reading one.
func (c *Conn) Serve() error {
	defer c.close()
	c.repeatUnanswered()
	if err := c.startWorker(); err != nil {
		return errors.Join(err, c.workers.running.Wait())
	}
	return c.workers.running.Wait()
}

func (c *Conn) startWorker() error {
	if c.workers.all.Add(1) > maxWorkers {
		c.workers.all.Add(-1)
		return nil
	}
	buf, err := c.buffers.get()
	if err != nil {
		c.workers.all.Add(-1)
		return err
	}
	c.workers.idle.Add(1)
	c.workers.running.Go(func() error {
		defer c.workers.all.Add(-1)
		defer c.buffers.put(buf)
		return c.work(buf)
	})
	return nil
}

func (c *Conn) work(buf *buffer) error {
	var turn turn
	for {
		buf.fill()
		r, err := c.receive(buf)
		idle := c.workers.idle.Add(-1)
		switch {
		case errors.Is(err, unix.ENODEV): // which is how a mount ends
			return nil
		case errors.Is(err, unix.ECONNABORTED):
			return ErrAborted
		case err != nil:
			c.log.Error("cannot read a request", "error", err)
			return fmt.Errorf("read a request: %w", err)
		}
		c.gate.enter()
		// Any request may wait for the disk, and must not hold up the next.
		if idle == 0 {
			if err := c.startWorker(); err != nil {
				c.log.Warn("cannot start another worker", "error", err)
			}
		}
		if c.workers.all.Load() > manyWorkers {
			c.buffers.trim(buf, r)
		}
		replied := c.handle(buf, r)
		c.gate.leave()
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
func (c *Conn) handle(buf *buffer, r request) bool {
	opcode := r.header().Opcode
	if opcode == opFsync && c.ahead.leave(view[fuse.FsyncIn](r.in)) {
		return false
	}
	reply := c.answer(r)
	if opcode == opWrite {
		if sync := c.predict(r); sync != nil {
			c.replyAndSync(buf, r, reply, sync)
			return true
		}
	}
	c.send(reply)
	return len(reply) > 0
}

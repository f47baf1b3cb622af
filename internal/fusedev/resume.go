package fusedev

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// The names under which the keeper holds the connection.
const (
	deviceName = "fuse/device"
	initName   = "fuse/init"
)

const (
	// suspectTries is how often a request is repeated beside others. If servers
	// still die, it is repeated alone, so that the blame falls on the right one.
	suspectTries = 2
	// maxTries is how often it is repeated in all, before it is answered with EIO.
	maxTries = 5
)

// tries counts the servers that have repeated a request.
type tries struct{ request, count uint64 }

// unanswered is a request that an earlier server read, and left in a buffer.
type unanswered struct {
	request
	buf   *buffer
	tries *tries
}

// agreedInit returns the kernel's first request, with only the features that the
// reply accepted. Given that, any later release arrives at the same protocol.
func agreedInit(r request, reply []byte) []byte {
	var agreed fuse.InitOut
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&agreed)), unsafe.Sizeof(agreed)), reply[outHeaderSize:])
	saved := make([]byte, max(len(r.in), int(unsafe.Sizeof(fuse.InitIn{}))))
	copy(saved, r.in)
	in := view[fuse.InitIn](saved)
	in.Flags, in.Flags2 = in.Flags&agreed.Flags, in.Flags2&agreed.Flags2
	return saved[:len(r.in)]
}

// Resume is Mount for a server that follows another, which must be dead. Serve
// then starts with the requests that it left unanswered.
func Resume(fs fuse.RawFileSystem, o Options) (*Conn, error) {
	c, err := newConn(fs, o)
	if err != nil {
		return nil, err
	}
	if c.fd, err = o.Keeper.FD(deviceName); err == nil {
		err = c.repeatInit(o.Keeper.Value(initName))
	}
	if err == nil {
		err = c.findUnanswered()
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *Conn) repeatInit(saved []byte) error {
	if len(saved) < int(unsafe.Sizeof(fuse.InHeader{})) {
		return errors.New("the keeper lacks the kernel's first request")
	}
	reply := c.answer(request{in: saved, out: make([]byte, page)})
	if status := view[fuse.OutHeader](reply).Status; status != 0 {
		return fmt.Errorf("take up the protocol agreed with the kernel: %w", unix.Errno(-status))
	}
	return nil
}

func (c *Conn) findUnanswered() error {
	all, err := c.buffers.inherited()
	if err != nil {
		return err
	}
	c.inherited, c.unanswered = all, map[uint64]unanswered{}
	for _, buf := range all {
		if r := buf.leftSync(); c.Awaited(r.header().Unique) {
			c.unanswered[r.header().Unique] = unanswered{r, buf, &buf.notes().leftSyncTries}
		}
	}
	// A sync that was being left may be in two buffers, and is whole in the reader's.
	for _, buf := range all {
		length := int(view[fuse.InHeader](buf.mem[requestStart:]).Length)
		if length < int(unsafe.Sizeof(fuse.InHeader{})) || requestStart+length > 2*page+maxTransfer {
			continue
		}
		if r := buf.request(length); c.needsRepeat(buf, r) {
			c.unanswered[r.header().Unique] = unanswered{r, buf, &buf.notes().tries}
		}
	}
	return nil
}

func (c *Conn) needsRepeat(buf *buffer, r request) bool {
	switch r.header().Opcode {
	case opInterrupt:
		return false
	case opForget: // it lies in one page, so the kernel copied all of it or nothing
		return true
	case opBatchForget:
		return buf.notes().received == r.header().Unique
	}
	return c.Awaited(r.header().Unique)
}

// Awaited reports whether a request was read whole and not answered. It
// replies to an interrupt of the request that was never sent. The kernel ignores
// such a reply, but refuses it unless it is waiting for the request's own.
func (c *Conn) Awaited(number uint64) bool {
	const interruptBit = 1
	reply := make([]byte, outHeaderSize)
	*view[fuse.OutHeader](reply) = fuse.OutHeader{Length: uint32(outHeaderSize), Unique: number | interruptBit}
	_, err := unix.Write(c.fd, reply)
	return err == nil
}

// Repeated reports whether an earlier server had read the request with this
// number. It may have carried out all, part or none of it, but did not reply.
func (c *Conn) Repeated(number uint64) bool {
	_, repeated := c.unanswered[number]
	return repeated
}

// repeatUnanswered returns once the suspects are done, and the rest are started.
func (c *Conn) repeatUnanswered() {
	rest := map[*buffer][]unanswered{}
	for number, u := range c.unanswered {
		if u.tries.request != number {
			*u.tries = tries{request: number}
		}
		if u.tries.count >= suspectTries {
			c.repeat(u)
		} else {
			rest[u.buf] = append(rest[u.buf], u)
		}
	}
	// The memory of the others holds plaintext that this process has not locked.
	for _, buf := range c.inherited {
		if rest[buf] == nil {
			c.buffers.free(buf, 0)
			c.buffers.put(buf)
		}
	}
	for buf, requests := range rest {
		c.workers.running.Go(func() error {
			for _, u := range requests {
				c.repeat(u)
			}
			c.buffers.put(buf)
			return nil
		})
	}
}

func (c *Conn) repeat(u unanswered) {
	c.gate.enter()
	defer c.gate.leave()
	header := u.header()
	if header.Opcode == opForget || header.Opcode == opBatchForget {
		c.answer(u.request)
		return
	}
	// The dead server may have changed them without saying so.
	c.InvalidateAttributes(header.NodeId)
	if u.tries.count++; u.tries.count <= maxTries {
		c.send(c.answer(u.request))
		return
	}
	c.log.Error("a request was failed, because every server that took it died", "opcode", header.Opcode, "caller_pid", header.Pid, "tries", maxTries)
	c.send(u.reply(fuse.EIO, 0))
}

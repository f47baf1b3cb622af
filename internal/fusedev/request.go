package fusedev

import (
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// The requests that are answered here, by their numbers in linux/fuse.h. Reads,
// writes and syncs are a database's whole load, and go-fuse would allocate for each.
const (
	opForget      = 2
	opRead        = 15
	opWrite       = 16
	opFsync       = 20
	opInterrupt   = 36
	opBatchForget = 42
)

const (
	// maxTransfer is the most data in one read or write.
	maxTransfer = 1 << 20
	page        = 4096

	writeInSize   = int(unsafe.Sizeof(fuse.WriteIn{}))
	outHeaderSize = int(unsafe.Sizeof(fuse.OutHeader{}))
)

type request struct {
	in  []byte
	out []byte // room for the reply
}

func (r request) header() *fuse.InHeader { return view[fuse.InHeader](r.in) }

type message interface {
	fuse.InHeader | fuse.ReadIn | fuse.WriteIn | fuse.FsyncIn | fuse.OutHeader | fuse.WriteOut |
		fuse.ForgetIn | fuse.InitIn | fuse.InitOut | forgetOne
}

// view returns the start of b as a T.
func view[T message](b []byte) *T {
	var t T
	return (*T)(unsafe.Pointer(&b[:unsafe.Sizeof(t)][0]))
}

// receive waits for a request.
func (c *Conn) receive(buf *buffer) (request, error) {
	for {
		n, err := unix.Read(c.fd, buf.mem[requestStart:2*page+maxTransfer])
		// ENOENT: the request was withdrawn.
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT) {
			continue
		} else if err != nil {
			return request{}, err
		} else if n == 0 {
			return request{}, io.EOF
		}
		r := buf.request(n)
		buf.notes().received = r.header().Unique
		return r, nil
	}
}

// send passes a reply to the kernel, unless it is empty.
func (c *Conn) send(reply []byte) {
	if len(reply) == 0 {
		return
	}
	// The two errors mean that no one waits for it any longer.
	if _, err := unix.Write(c.fd, reply); err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENODEV) {
		c.log.Error("the kernel refused a reply", "error", err)
	}
}

// answer carries out a request, and returns the reply if it takes one.
func (c *Conn) answer(r request) (reply []byte) {
	defer func() {
		// As in go-fuse, a bug costs one request and not the database.
		if cause := recover(); cause != nil {
			c.logPanic(fmt.Sprint(cause))
			reply = r.reply(fuse.EIO, 0)
		}
	}()
	body := r.out[outHeaderSize:]
	switch r.header().Opcode {
	case opRead:
		return r.reply(c.read(view[fuse.ReadIn](r.in), body))
	case opWrite:
		n, status := c.fs.Write(nil, view[fuse.WriteIn](r.in), r.in[writeInSize:])
		*view[fuse.WriteOut](body) = fuse.WriteOut{Size: n}
		return r.reply(status, int(unsafe.Sizeof(fuse.WriteOut{})))
	case opFsync:
		return r.reply(c.fs.Fsync(nil, view[fuse.FsyncIn](r.in)), 0)
	case opForget, opBatchForget:
		c.forget(r)
		return nil
	case opInterrupt:
		// No request is ever given up half-way. This stops the kernel asking.
		return r.reply(fuse.ENOSYS, 0)
	}
	n, status := c.protocol.HandleRequest([][]byte{r.in}, [][]byte{r.out})
	if !status.Ok() {
		return r.reply(status, 0)
	}
	return r.out[:n]
}

func (c *Conn) logPanic(cause string) {
	c.log.Error("panic in a request", "cause", cause, "stack", string(debug.Stack()))
}

func (c *Conn) read(in *fuse.ReadIn, body []byte) (fuse.Status, int) {
	body = body[:in.Size]
	result, status := c.fs.Read(nil, in, body)
	if !status.Ok() {
		return status, 0
	}
	defer result.Done()
	data, status := result.Bytes(body)
	if unsafe.SliceData(data) != unsafe.SliceData(body) {
		copy(body, data)
	}
	return status, len(data)
}

// reply puts a header before the size bytes that follow it in r.out.
func (r request) reply(status fuse.Status, size int) []byte {
	if !status.Ok() {
		size = 0
	}
	size += outHeaderSize
	*view[fuse.OutHeader](r.out) = fuse.OutHeader{Length: uint32(size), Status: -int32(status), Unique: r.header().Unique}
	return r.out[:size]
}

package fusedev

import (
	"bytes"
	"encoding/binary"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// These tests play the kernel over a socket, to fix the order of events. Those
// of package fusefs use the real one.

// hooks is a file system whose writes succeed, and whose syncs are the test's.
type hooks struct {
	fuse.RawFileSystem
	fsync func() fuse.Status
	early earlyFunc
}

func (h *hooks) Write(_ <-chan struct{}, _ *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	return uint32(len(data)), fuse.OK
}

func (h *hooks) Read(_ <-chan struct{}, in *fuse.ReadIn, _ []byte) (fuse.ReadResult, fuse.Status) {
	if in.Offset > 0 {
		return nil, fuse.EIO
	}
	return &content, fuse.OK
}

func (h *hooks) Fsync(<-chan struct{}, *fuse.FsyncIn) fuse.Status { return h.fsync() }

func (h *hooks) PredictSync(*fuse.WriteIn) EarlySync {
	if h.early == nil {
		return nil
	}
	return h.early
}

type earlyFunc func()

func (f earlyFunc) Run() { f() }

type fixedResult []byte

var content = fixedResult("content")

func (r *fixedResult) Bytes([]byte) ([]byte, fuse.Status) { return *r, fuse.OK }
func (r *fixedResult) Size() int                          { return len(*r) }
func (r *fixedResult) Done()                              {}

type kernel struct {
	t    *testing.T
	fd   int
	conn *Conn
	buf  [page]byte
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func serve(t *testing.T, fs *hooks) *kernel {
	t.Helper()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	must(t, unix.SetsockoptTimeval(pair[0], unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 120}))
	fs.RawFileSystem = fuse.NewDefaultRawFileSystem()
	conn, err := newConn(fs, Options{Predictor: fs, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	conn.fd = pair[1]
	handshake, err := conn.buffers.get()
	must(t, err)
	conn.buffers.put(handshake)
	k := &kernel{t: t, fd: pair[0], conn: conn}
	done := make(chan error)
	go func() { done <- k.conn.Serve() }()
	t.Cleanup(func() {
		must(t, unix.Close(k.fd))
		if <-done == nil {
			t.Error("a device that failed was taken for an unmount")
		}
	})
	return k
}

func encode[T message](m T, payload string) []byte {
	b, _ := binary.Append(nil, binary.NativeEndian, m) // its size is fixed
	return append(b, payload...)
}

func write(id uint64) []byte {
	return encode(fuse.WriteIn{InHeader: fuse.InHeader{Opcode: opWrite, Unique: id}, Fh: 1}, "data")
}

func read(id, offset uint64) []byte {
	return encode(fuse.ReadIn{InHeader: fuse.InHeader{Opcode: opRead, Unique: id}, Offset: offset, Size: maxTransfer}, "")
}

func fsync(id, handle uint64) []byte {
	return encode(fuse.FsyncIn{InHeader: fuse.InHeader{Opcode: opFsync, Unique: id}, Fh: handle}, "")
}

func (k *kernel) send(request []byte) {
	if _, err := unix.Write(k.fd, request); err != nil {
		k.t.Fatal(err)
	}
}

func (k *kernel) next() (fuse.OutHeader, []byte) {
	for {
		n, err := unix.Read(k.fd, k.buf[:])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil || int(view[fuse.OutHeader](k.buf[:]).Length) != n {
			k.t.Fatalf("a reply of %d bytes: %v", n, err)
		}
		return *view[fuse.OutHeader](k.buf[:]), k.buf[outHeaderSize:n]
	}
}

func (k *kernel) expect(id uint64, status fuse.Status) []byte {
	header, body := k.next()
	if header.Unique != id || header.Status != -int32(status) || !status.Ok() && len(body) > 0 {
		k.t.Fatalf("the reply is %+v, want status %v for request %d", header, status, id)
	}
	return body
}

func TestReplies(t *testing.T) {
	k := serve(t, &hooks{fsync: func() fuse.Status { panic("a bug") }, early: func() { panic("another") }})
	k.send(fsync(1, 1))
	k.expect(1, fuse.EIO)
	k.send(read(2, 0))
	if got := k.expect(2, fuse.OK); !bytes.Equal(got, content) {
		t.Errorf("read %q", got)
	}
	k.send(read(3, 1))
	k.expect(3, fuse.EIO)
	k.send(write(4))
	if n := view[fuse.WriteOut](k.expect(4, fuse.OK)).Size; n != 4 {
		t.Errorf("wrote %d bytes of 4", n)
	}
	k.send(encode(fuse.InHeader{Opcode: opInterrupt, Unique: 5}, "12345678"))
	k.expect(5, fuse.ENOSYS)
}

func TestSlowRequestsHoldUpNoOther(t *testing.T) {
	const slow = 2 * manyWorkers
	started, finish := make(chan struct{}, slow), make(chan struct{})
	k := serve(t, &hooks{fsync: func() fuse.Status {
		started <- struct{}{}
		<-finish
		return fuse.OK
	}})
	t.Cleanup(func() { close(finish) })
	for id := range uint64(slow) {
		k.send(fsync(id, id))
		<-started
	}
	for range 3 {
		k.send(write(slow))
		k.expect(slow, fuse.OK)
	}
}

func TestASyncRequestIsAnsweredAfterTheEarlySyncByTheFileSystem(t *testing.T) {
	var ended atomic.Bool
	finish := make(chan struct{}, 1)
	k := serve(t, &hooks{
		early: func() { <-finish; ended.Store(true) },
		fsync: func() fuse.Status {
			if ended.Load() {
				return fuse.Status(unix.ENOSPC)
			}
			return fuse.OK
		},
	})
	t.Cleanup(func() { close(finish) })
	k.send(write(1))
	k.expect(1, fuse.OK)
	k.send(fsync(2, 1))
	for left := false; !left; time.Sleep(time.Millisecond) {
		k.conn.ahead.mu.Lock()
		left = k.conn.ahead.handles[1].left
		k.conn.ahead.mu.Unlock()
	}
	// Neither another handle's request nor a second of this one's is left to wait.
	for _, handle := range []uint64{2, 1} {
		k.send(fsync(3, handle))
		k.expect(3, fuse.OK)
	}
	finish <- struct{}{}
	k.expect(2, fuse.Status(unix.ENOSPC))
}

func TestPollingBacksOffAndRecovers(t *testing.T) {
	var b backoff
	polls := func(replies int, found bool) (n int) {
		for range replies {
			if !b.skip() {
				n++
				b.record(found)
			}
		}
		return n
	}
	if n := polls(100*maxPause, false); n > 110 {
		t.Errorf("%d polls in vain", n)
	}
	polls(maxPause+1, true)
	if n := polls(1, false) + polls(10, true); n != 11 {
		t.Errorf("%d polls in 11 replies with one miss", n)
	}
}

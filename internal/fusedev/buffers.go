package fusedev

import (
	"fmt"
	"os"
	"sync"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	// bufferSize has room for a request and then its reply, of which at most one is large.
	bufferSize = maxTransfer + 4*page
	// largestPage is the largest page size of the processors that tdefs runs on.
	largestPage  = 64 << 10
	bufferStride = maxTransfer + largestPage
	// requestStart puts a write's data on a page boundary.
	requestStart = page - writeInSize
	// spareTime is how long a buffer that no worker uses keeps its memory.
	spareTime = 2 * time.Second
)

// A buffer is one worker's part of the shared memory. The request stays in it
// unchanged until the next is read, so a successor finds it there.
type buffer struct {
	mem    []byte
	offset int64 // in the file
	filled bool
}

// notes lie at the start of a buffer.
type notes struct {
	// received is the number of the last request whose read is known to have returned.
	received uint64
	// leftSync is a request that another worker has left to this one.
	leftSync             fuse.FsyncIn
	tries, leftSyncTries tries
}

func (b *buffer) notes() *notes { return (*notes)(unsafe.Pointer(&b.mem[0])) }

// request returns the request of n bytes. The reply's data starts on a page.
func (b *buffer) request(n int) request {
	data := (requestStart + n + outHeaderSize + page - 1) &^ (page - 1)
	return request{in: b.mem[requestStart : requestStart+n], out: b.mem[data-outHeaderSize:]}
}

func (b *buffer) leftSync() request {
	in := &b.notes().leftSync
	return request{in: unsafe.Slice((*byte)(unsafe.Pointer(in)), unsafe.Sizeof(*in)), out: b.mem[page/2 : requestStart]}
}

// fill gives every page its memory before a read. If the kernel has to fault one
// in while the process is being killed, it fails the application's call with EIO.
func (b *buffer) fill() {
	if b.filled {
		return
	}
	for at := page / 2; at < len(b.mem); at += page {
		b.mem[at] = 0
	}
	b.filled = true
}

// buffers hands out the parts of a file in memory.
type buffers struct {
	file *os.File

	mu     sync.Mutex // guards the fields below
	all    []*buffer
	spare  []*buffer
	size   int64
	expiry *time.Timer // nil unless a spare buffer has memory
}

func (p *buffers) get() (*buffer, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.spare) - 1; last >= 0 {
		b := p.spare[last]
		p.spare = p.spare[:last]
		return b, nil
	}
	b := &buffer{offset: int64(len(p.all)) * bufferStride}
	var err error
	if end := b.offset + bufferStride; end > p.size {
		if err = p.file.Truncate(end); err == nil {
			p.size = end
		}
	}
	if err == nil {
		b.mem, err = unix.Mmap(int(p.file.Fd()), b.offset, bufferSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		return nil, fmt.Errorf("map a buffer for requests: %w", err)
	}
	p.all = append(p.all, b)
	return b, nil
}

// inherited gets every buffer that earlier servers had. It comes before any other get.
func (p *buffers) inherited() ([]*buffer, error) {
	info, err := p.file.Stat()
	if err != nil {
		return nil, err
	}
	p.size = info.Size()
	for range p.size / bufferStride {
		if _, err := p.get(); err != nil {
			return nil, err
		}
	}
	return p.all, nil
}

func (p *buffers) put(b *buffer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spare = append(p.spare, b)
	if p.expiry == nil {
		p.expiry = time.AfterFunc(spareTime, p.freeSpare)
	}
}

func (p *buffers) freeSpare() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.expiry = nil
	for _, b := range p.spare {
		p.free(b, 0)
	}
}

// trim frees the memory after a request and a small reply. A large one takes it back.
func (p *buffers) trim(b *buffer, r request) {
	p.free(b, int64(requestStart+len(r.in)+2*page)&^(page-1))
}

func (p *buffers) free(b *buffer, from int64) {
	b.filled = false
	const punch = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
	_ = unix.Fallocate(int(p.file.Fd()), punch, b.offset+from, bufferStride-from) // it only saves memory
}

// close needs the workers to be gone.
func (p *buffers) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range p.all {
		_ = unix.Munmap(b.mem) // it is mapped
	}
	p.all, p.spare = nil, nil
	_ = p.file.Close() // it is only memory
}

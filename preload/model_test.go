package preload_test

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

var (
	modelSeeds = flag.Int("model.seeds", 1, "runs of the model test for each libc")
	modelSteps = flag.Int("model.steps", 3000, "steps in each run")
)

const modelFileSize = 40 * block

type modelFile struct {
	content []byte
	// modified is the last modification time that anyone saw, and changed whether there was a write since.
	modified uint64
	changed  bool
}

func (f *modelFile) resize(size int64) {
	f.content = append(f.content, make([]byte, max(0, size-f.size()))...)[:size]
	f.changed = true
}

func (f *modelFile) write(offset int64, p []byte) {
	f.resize(max(f.size(), offset+int64(len(p))))
	copy(f.content[offset:], p)
}

func (f *modelFile) size() int64 { return int64(len(f.content)) }

func (f *modelFile) part(offset, length int64) []byte {
	return f.content[min(offset, f.size()):min(offset+length, f.size())]
}

type modelHandle struct {
	*agent
	fd       int64
	file     *modelFile
	writable bool
}

// A model mixes preloaded and ordinary processes on a few files, and knows what each must see.
type model struct {
	*rand.Rand
	t       *testing.T
	v       *testenv.Volume
	tools   toolchain
	agents  []*agent // the last is the ordinary one
	names   map[string]*modelFile
	handles []*modelHandle
}

func TestProcessesAgreeWithAModel(t *testing.T) {
	t.Parallel()
	for i, tc := range []toolchain{glibc, sanitized, musl} {
		for run := range *modelSeeds {
			seed := uint64(3*run + i)
			t.Run(fmt.Sprint(tc.name, "/", seed), func(t *testing.T) {
				t.Parallel()
				v := directVolume(t, testenv.CipherArgs([]string{"aes-256-xts", "aes-128-xts"}[seed%2])...)
				m := &model{Rand: rand.New(rand.NewPCG(seed, 1)), t: t, v: v, tools: tc, names: map[string]*modelFile{}}
				m.agents = []*agent{preloaded(t, tc), preloaded(t, tc), preloaded(t, tc), ordinary(t)}
				m.run()
			})
		}
	}
}

func (m *model) run() {
	for step := range *modelSteps {
		if step%1000 == 500 {
			m.rekey()
		}
		m.step()
	}
	if s := stats(m.t, m.v); s.DirectReads < int64(*modelSteps/100) || s.DirectWrites < int64(*modelSteps/100) {
		m.t.Errorf("too little went direct: %+v", s)
	}
	for _, a := range m.agents {
		_ = a.Kill() // it has no more to say
	}
	m.v.Unmount()
	m.v.Mount()
	for name, f := range m.names {
		wantContent(m.t, m.v.Path(name), f.content)
	}
}

func (m *model) name() string { return strconv.Itoa(m.IntN(3)) }

// span is mostly whole blocks, often whole cells, and otherwise anything.
func (m *model) span() (offset, length int64) {
	unit := []int64{block, block, block, 512, 16, 1}[m.IntN(6)]
	longest := []int64{block, 3 * block, 20 * block}[m.IntN(3)]
	return m.Int64N(modelFileSize/unit) * unit, (1 + m.Int64N(longest/unit)) * unit
}

func (m *model) step() {
	if len(m.handles) < 5 || m.IntN(40) == 0 {
		m.open()
		return
	}
	h := m.handles[m.IntN(len(m.handles))]
	switch roll := m.IntN(300); {
	case roll < 12 || roll < 40 && h.agent == m.agents[3]:
		h.do([]string{"close", "rawclose"}[m.IntN(2)], h.fd)
		m.handles = slices.DeleteFunc(m.handles, func(other *modelHandle) bool { return other == h })
	case roll < 15:
		m.handles = append(m.handles, &modelHandle{h.agent, h.do("dup", h.fd), h.file, h.writable})
	case roll < 17:
		m.renameOrUnlink()
	case roll < 20:
		h.do("fork")
		for range 8 {
			m.readOrWrite(h)
		}
		h.do("exit")
	case roll < 22:
		m.killWriter()
	case roll < 30:
		m.reshape(h)
	case roll < 34:
		m.throughKernelSize(h)
	default:
		m.readOrWrite(h)
	}
}

func (m *model) open() {
	name, a, flags := m.name(), m.agents[m.IntN(len(m.agents))], int64(unix.O_RDWR|unix.O_CREAT)
	if m.names[name] == nil {
		m.names[name] = &modelFile{changed: true}
	} else if m.IntN(6) == 0 {
		flags = unix.O_RDONLY
	}
	a.send([]string{"open", "rawopen"}[m.IntN(2)], m.v.Path(name), flags)
	m.handles = append(m.handles, &modelHandle{a, a.good("open", a.receive()).result, m.names[name], flags != unix.O_RDONLY})
}

func (m *model) renameOrUnlink() {
	from, to := m.name(), m.name()
	switch f := m.names[from]; {
	case f == nil:
		return
	case from == to:
		testenv.Must(m.t, os.Remove(m.v.Path(from)))
	default:
		testenv.Must(m.t, os.Rename(m.v.Path(from), m.v.Path(to)))
		m.names[to] = f
	}
	delete(m.names, from)
}

func (m *model) readOrWrite(h *modelHandle) {
	f := h.file
	offset, length := m.span()
	split := m.Int64N(length+1) &^ int64(15*m.IntN(2))
	switch roll := m.IntN(10); {
	case roll < 4 && h.writable:
		if roll == 0 && f.size() < 2*modelFileSize {
			offset = (f.size() + 15) &^ 15
		}
		seed := m.Int64N(1 << 30)
		if n := h.do([]string{"pwrite", "pwritev"}[m.IntN(2)], h.fd, offset, length, seed, split); n != length {
			m.t.Fatalf("wrote %d of %d bytes", n, length)
		}
		f.write(offset, pattern(length, seed))
	case roll < 8:
		h.wantRead([]string{"pread", "preadv"}[m.IntN(2)], f.part(offset, length), h.fd, offset, length, 0, split)
	case roll == 8:
		if size := h.do("seek", h.fd, 0, io.SeekEnd); size != f.size() || h.do("seek", h.fd, 0, io.SeekCurrent) != size {
			m.t.Fatalf("the end is at %d, want %d", size, f.size())
		}
	default:
		m.checkAttributes(f)
	}
}

// checkAttributes has every handle of a file compare its size and time with the stored file's.
func (m *model) checkAttributes(f *modelFile) {
	for _, h := range m.handles {
		if h.file != f {
			continue
		}
		r := h.good("stat", h.try("stat", h.fd))
		if r.result != f.size() || !f.changed && r.extra != f.modified {
			m.t.Fatalf("size %d and time %d, want %d and %d (changed: %v)", r.result, r.extra, f.size(), f.modified, f.changed)
		}
		f.modified, f.changed = r.extra, false
	}
	for name, named := range m.names {
		if named != f {
			continue
		}
		var stored unix.Stat_t
		testenv.Must(m.t, unix.Stat(m.v.Backing(name), &stored))
		data, err := os.Open(m.v.Backing(""))
		testenv.Must(m.t, err)
		cryptfile.ContentTime(&stored, int(data.Fd()), name)
		testenv.Must(m.t, data.Close())
		if uint64(stored.Mtim.Nano()) != f.modified {
			m.t.Fatalf("the mount shows the time %d, and the stored file has %d", f.modified, stored.Mtim.Nano())
		}
	}
}

func (m *model) reshape(h *modelHandle) {
	f := h.file
	offset, length := m.span()
	switch roll := m.IntN(5); {
	case roll == 0 || !h.writable:
		h.do("fdatasync", h.fd)
	case roll == 1:
		h.do("allocate", h.fd, offset, length, 0)
		f.resize(max(f.size(), offset+length))
	case roll == 2:
		h.do("allocate", h.fd, offset, length, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE)
		clear(f.part(offset, length))
		f.changed = true
	default:
		size := offset * int64(roll-3)
		h.do("truncate", h.fd, size)
		f.resize(size)
	}
}

// throughKernelSize makes a call that the kernel carries out by its own idea of the size.
func (m *model) throughKernelSize(h *modelHandle) {
	f := h.file
	_, length := m.span()
	offset := max(0, f.size()-length)
	switch roll := m.IntN(4); {
	case roll == 0 && h.writable:
		h.do("setflags", h.fd, unix.O_APPEND)
		h.do("write", h.fd, 0, length, 7)
		h.do("setflags", h.fd, 0)
		f.write(f.size(), pattern(length, 7))
	case roll == 1 || f.size() == 0 || !mapsUncachedFiles():
		h.wantRead("splice", f.part(offset, length), h.fd, offset, length)
	case roll == 2 && h.writable:
		f.write(offset, pattern(f.size()-offset, 9))
		h.do("map", h.fd, offset, f.size()-offset, 9)
		h.do("fsync", h.fd)
	default:
		h.wantRead("map", f.part(offset, length), h.fd, offset, f.size()-offset)
	}
}

// killWriter kills a holder while it rewrites a file's start with the bytes that are there already.
func (m *model) killWriter() {
	name := m.name()
	f := m.names[name]
	if f == nil {
		return
	}
	a := preloaded(m.t, m.tools)
	fd := a.open(m.v.Path(name), unix.O_RDWR)
	for range 5 {
		a.do("pwrite", fd, 0, modelFileSize, 5)
	}
	f.write(0, pattern(modelFileSize, 5))
	a.send("rewrite", "", fd, 0, modelFileSize, 5)
	time.Sleep(time.Duration(m.IntN(3000)) * time.Microsecond)
	_ = a.Kill() // it never ends by itself
}

func (m *model) rekey() {
	testenv.Tdefs(m.t, "key", "rotate", "--key-file", m.v.KeyFile, m.v.Store)
	testenv.Tdefs(m.t, "rekey", "--key-file", m.v.KeyFile, m.v.Store)
}

// mapsUncachedFiles reports whether the kernel is Linux 6.6 or later.
func mapsUncachedFiles() bool {
	var name unix.Utsname
	var major, minor int
	_ = unix.Uname(&name) // never fails
	_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	return major > 6 || major == 6 && minor >= 6
}

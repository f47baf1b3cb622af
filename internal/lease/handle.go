package lease

import (
	"errors"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"golang.org/x/sys/unix"
)

// Marks is what the next server must know of a handle.
type Marks uint8

const (
	pledged Marks = 1 << iota
	// withdrawn: it can never pledge again.
	withdrawn
	// mapped: pages in the kernel's cache may be in use through it.
	mapped
)

// Cached marks a handle that uses the kernel's cache. Its file is not lent while it is open.
const Cached = withdrawn | mapped

// A Handle is one open file that may ask for a lease. A nil Handle may not.
type Handle struct {
	file   *file
	access int
	keep   func(Marks)

	marks  Marks
	leased bool
}

// An Opening describes a handle.
type Opening struct {
	Node    uint64
	Content *cryptfile.File
	Flags   uint32
	Marks   Marks
	// Keep is told of new marks.
	Keep func(Marks)
}

// Open registers a new handle. When it returns, the kernel knows the file's size.
func (t *Table) Open(o Opening) *Handle {
	h := t.add(o)
	h.file.tellSize()
	return h
}

// Reopen registers a handle of an earlier server, whose holders may have extended the file.
func (t *Table) Reopen(o Opening) *Handle {
	h := t.add(o)
	h.file.change(func() { h.file.untold.Store(h.file.unpledged == 0) })
	return h
}

func (t *Table) add(o Opening) *Handle {
	t.mu.Lock()
	f := t.files[o.Node]
	if f == nil {
		f = &file{table: t, node: o.Node, content: o.Content, handles: map[*Handle]struct{}{}}
		t.files[o.Node] = f
	}
	f.users++
	first := f.users == 1
	t.mu.Unlock()
	if first {
		o.Content.KeepCached()
	}

	h := &Handle{file: f, access: int(o.Flags & unix.O_ACCMODE), keep: o.Keep, marks: o.Marks}
	f.change(func() {
		f.handles[h] = struct{}{}
		f.count(h, 1)
		if f.mapped > 0 && h.marks&pledged == 0 {
			f.mark(h, mapped, 0)
		}
	})
	return h
}

func (f *file) change(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
	f.update()
}

// Close must precede the release of the file.
func (h *Handle) Close() {
	if h == nil {
		return
	}
	f := h.file
	var last bool
	f.change(func() {
		delete(f.handles, h)
		f.count(h, -1)
		last = len(f.handles) == 0
	})
	if last {
		f.tellSize()
	}
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	if f.users--; f.users == 0 {
		delete(f.table.files, f.node)
	}
}

// FillsCache precedes a read for the kernel's cache, which is the only sign of a
// mapping. Any handle that has not pledged may be the one that maps those pages.
func (h *Handle) FillsCache() {
	if h == nil {
		return
	}
	f := h.file
	f.change(func() {
		f.mark(h, Cached, pledged)
		if f.mapped == f.unpledged {
			return
		}
		for other := range f.handles {
			if other.marks&pledged == 0 {
				f.mark(other, mapped, 0)
			}
		}
	})
}

// Request answers the library's ioctl, which the thread pid made. The errno is
// EAGAIN if a later request might be granted.
func (h *Handle) Request(pid uint32, payload []byte) unix.Errno {
	if h == nil {
		return unix.ENOTTY
	}
	r, err := parseRequest(payload)
	if err == nil {
		err = h.serve(r, pid)
	}
	if err == nil {
		return 0
	}
	return h.file.table.refuse(err)
}

func (h *Handle) serve(r request, pid uint32) (err error) {
	f := h.file
	f.change(func() {
		if (r.Operation == opPledge || r.Operation == opPledgeAndLease) && h.marks&withdrawn == 0 {
			f.mark(h, pledged, mapped)
		}
		switch r.Operation {
		case opLease, opPledgeAndLease:
			err = h.grant(r, pid)
		case opMap:
			f.mark(h, Cached, pledged)
		case opWithdraw:
			// The holder's flags may be about to change, so it must ask again.
			if h.leased {
				f.recall()
			}
			f.mark(h, withdrawn, pledged)
		}
	})
	if r.Operation == opMap || r.Operation == opWithdraw {
		f.tellSize()
	}
	return err
}

func (h *Handle) grant(r request, pid uint32) error {
	f, t := h.file, h.file.table
	if h.access == unix.O_ACCMODE { // open for ioctls alone
		return cryptfile.ErrNotLendable
	}
	if f.page != nil && f.page.state.Recalled() {
		f.recall()
	}
	if err := f.lend(h.access != unix.O_RDONLY); err != nil {
		return err
	}
	stored := -1
	key, err := f.content.Lend(f.page.state, func(fd int) (err error) {
		stored, err = t.reopen(fd, h.access)
		return err
	})
	defer clear(key)
	if stored >= 0 {
		defer unix.Close(stored) //nolint:errcheck // nothing was written through it here
	}
	if err == nil {
		err = t.deliver(r, pid, key, stored, f.page.fd, t.server.fd, t.counters.fd)
	}
	if err == nil {
		f.count(h, -1)
		h.leased = true
		f.count(h, 1)
	}
	return err
}

// refuse turns an error into an answer. It logs each reason once, since the
// only other sign is a slower database.
func (t *Table) refuse(err error) unix.Errno {
	errno, _ := errors.AsType[unix.Errno](err)
	switch {
	case errors.Is(err, cryptfile.ErrNotNow):
		return unix.EAGAIN
	case errors.Is(err, cryptfile.ErrNotLendable):
		return unix.EOPNOTSUPP
	}
	if _, logged := t.warned.LoadOrStore(errno, true); !logged {
		t.log.Warn("a process got no lease, and goes through the mount", "error", err)
	}
	switch errno {
	case unix.EINVAL, unix.EPROTO, unix.EPERM, unix.EOPNOTSUPP:
		return errno
	}
	return unix.EAGAIN
}

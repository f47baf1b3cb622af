package lease

import (
	"sync"
	"sync/atomic"

	"github.com/tdefs/tdefs/internal/cryptfile"
)

// A file is an open node, and its loan if it has one.
type file struct {
	table   *Table
	node    uint64
	content *cryptfile.File
	users   int // guarded by Table.mu
	lent    atomic.Bool

	// telling is held while the kernel is told the size. That may wait for a read
	// of the file, so mu is not held meanwhile. It is taken before mu.
	telling sync.Mutex
	// untold is set while holders may have extended the file since the kernel was told.
	untold atomic.Bool

	// mu guards the rest, and the handles' fields.
	mu      sync.Mutex
	handles map[*Handle]struct{}
	page    *page[cryptfile.Shared]
	// Of the handles, how many have not pledged, may be mapped, and have a lease.
	unpledged, mapped, leased int
}

// count adds a handle to the sums, or with -1 takes it out.
func (f *file) count(h *Handle, sign int) {
	if h.marks&pledged == 0 {
		f.unpledged += sign
	}
	if h.marks&mapped != 0 {
		f.mapped += sign
	}
	if h.leased {
		f.leased += sign
		f.table.leases.Add(int64(sign))
	}
}

func (f *file) mark(h *Handle, set, unset Marks) {
	if marks := h.marks&^unset | set; marks != h.marks {
		f.count(h, -1)
		h.marks = marks
		f.count(h, 1)
		h.keep(marks)
	}
}

// update brings the loan into line with the handles.
func (f *file) update() {
	switch {
	case f.page == nil:
	case f.leased == 0 || f.mapped > 0 || f.page.state.Recalled():
		f.recall()
	default:
		f.page.state.AllowGrowth(f.mayGrow())
	}
}

func (f *file) mayGrow() bool {
	may := f.unpledged == 0 && f.page.writable
	if may {
		f.untold.Store(true)
	}
	return may
}

// lend makes sure that there is a loan which the access allows. One that holders
// may write is never shown to a reader, who could damage the file through it.
func (f *file) lend(write bool) error {
	if f.page != nil && write && !f.page.writable {
		f.recall()
	}
	if f.page != nil && write == f.page.writable {
		return nil
	}
	if f.page != nil || f.mapped > 0 || !f.table.started.Load() || f.table.lent.Load() >= f.table.limit {
		return cryptfile.ErrNotNow
	}
	p, err := newPage[cryptfile.Shared](write)
	if err != nil {
		return err
	}
	if err := f.content.BeginLoan(p.state); err != nil {
		p.close()
		return err
	}
	f.page = p
	f.table.lent.Add(1)
	f.lent.Store(true)
	f.table.kernel.InvalidateAttributes(f.node)
	return nil
}

func (f *file) recall() {
	if f.page == nil {
		return
	}
	f.content.Recall()
	f.page.close()
	f.page = nil
	for h := range f.handles {
		h.leased = false
	}
	f.table.leases.Add(-int64(f.leased))
	f.leased = 0
	f.table.lent.Add(-1)
	// This also voids a reply that is on its way with the attributes from before the last write.
	f.table.kernel.InvalidateAttributes(f.node)
	f.lent.Store(false)
}

// tellSize follows an update that stopped the holders' extensions.
func (f *file) tellSize() {
	f.telling.Lock()
	defer f.telling.Unlock()
	var untold bool
	// If new handles have allowed extensions again, the update sets it again.
	f.change(func() { untold = f.untold.Swap(false) })
	if !untold {
		return
	}
	// Holders write whole cells, so any other size came through the kernel.
	var last [1]byte
	if size := f.content.Size(); size > 0 && size%cryptfile.TrailerSize == 0 {
		_, _ = f.content.ReadAt(last[:], size-1) // no read will be served from the page that gets it
		f.table.kernel.RaiseSize(f.node, size, last[0])
	}
}

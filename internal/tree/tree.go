// Package tree is a store's data directory while it is in use: which name leads
// to which inode, and the one open encrypted file of each.
//
// Every path is resolved beneath the directory's descriptor, following no link.
// A node holds one descriptor while it is open, lingers, has no name or is the
// directory last used, and otherwise none.
//
// Locks are taken in this order: lingering.closing, a cryptfile.File's own locks,
// Tree.names, Node.mu, Tree.mu.
package tree

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/keys"
	"golang.org/x/sys/unix"
)

// RootID is the id of the data directory's own node.
const RootID = 1

// Tree is safe for concurrent use.
type Tree struct {
	data      *os.File
	dataFD    int
	root      *Node
	keys      liveKeys
	log       *slog.Logger
	job       jobSlot
	freeing   freeing
	sweeper   sweeper
	spares    spares
	lingering lingering
	lastDir   lastDir
	burst     syncBurst
	memory    *memory // nil unless the tree outlasts its process

	// unsyncedSwap is set once a crash could bring back a file that a re-key replaced.
	unsyncedSwap atomic.Bool

	// backing and syncDir reach the disk; tests make them fail.
	backing func(*os.File) cryptfile.Backing
	syncDir func(fd int) error

	// OnChange, if set before use, is told of attributes that changed other than
	// at the caller's request.
	OnChange func(*Node)
	// AroundSwap, if set before use, is called before a re-key renames a copy into
	// the directory, and done afterwards. Neither may use the tree's names.
	AroundSwap func(dir *Node) (done func())

	// names is held for writing while a name is removed, moved or given another
	// inode, and for reading while a path is in use.
	names sync.RWMutex

	// mu guards the maps, lastID, and the fields of Node that say so.
	mu        sync.RWMutex
	byID      map[uint64]*Node
	byBacking map[inode]*Node
	// unnamed holds the nodes that are known by no name, and so by a descriptor.
	unnamed map[*Node]struct{}
	scan    scanState
	// numbers holds the inode numbers that differ from the backing inode's.
	numbers map[inode]uint64
	lastID  uint64
	rootDev uint64
}

// inode identifies a backing file.
type inode struct{ dev, ino uint64 }

func inodeOf(st *unix.Stat_t) inode { return inode{st.Dev, st.Ino} }

// New returns the tree of the data directory, which stays the caller's to close.
// The caller must hold the store's lock.
func New(data *os.File, set *keys.Set, log *slog.Logger) (*Tree, error) {
	t := &Tree{data: data, dataFD: int(data.Fd()), log: log, lastID: RootID, numbers: map[inode]uint64{}}
	t.unnamed, t.freeing.files = map[*Node]struct{}{}, map[*Node]*removal{}
	t.sweeper.interval, t.sweeper.due = sweepInterval, map[uint64]struct{}{}
	t.lingering.nodes = map[*Node]struct{}{}
	t.spares.pools = map[Template]*pool{}
	t.backing, t.syncDir = cryptfile.OS, unix.Fsync
	t.keys.set.Store(set)
	fd, err := t.beneath(nil, unix.O_PATH)
	if errors.Is(err, unix.ENOSYS) {
		return nil, errors.New("the kernel lacks openat2; tdefs needs Linux 5.6 or later")
	} else if err != nil {
		return nil, fmt.Errorf("open %s: %w", data.Name(), err)
	}
	defer closeFD(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return nil, fmt.Errorf("stat %s: %w", data.Name(), err)
	}
	t.root = &Node{id: RootID, backing: inodeOf(&st), kind: unix.S_IFDIR, lookups: 1}
	t.rootDev = st.Dev
	t.byID = map[uint64]*Node{RootID: t.root}
	t.byBacking = map[inode]*Node{t.root.backing: t.root}
	return t, nil
}

// Close ends a running job and closes every file that is still open. Nothing
// else may be under way.
func (t *Tree) Close() error {
	t.job.close()
	t.sweeper.close()
	t.burst.wait()
	t.lastDir.drop()
	t.CloseLingering()
	t.DropSpares()
	t.spares.working.Wait()
	t.names.Lock() // a new keeper may be asking for descriptors
	defer t.names.Unlock()
	clear(t.unnamed)
	var errs []error
	for _, n := range t.byID {
		if n.file != nil {
			if err := n.file.Unreported(); err != nil {
				t.log.Warn("a write or sync failed, and may not have been reported", "path", t.Path(n), "error", err)
			}
			errs = append(errs, n.file.Close())
			n.file = nil
		}
		n.unpin()
	}
	return errors.Join(append(errs, t.memory.close())...)
}

// Keys returns the keys in use.
func (t *Tree) Keys() *keys.Set { return t.keys.set.Load() }

// SetKeys replaces the keys. Files that get a header from now on use the
// set's current generation.
func (t *Tree) SetKeys(set *keys.Set) { t.keys.set.Store(set) }

// Statfs describes the backing file system.
func (t *Tree) Statfs(st *unix.Statfs_t) error {
	t.AwaitFreed()
	return unix.Fstatfs(t.dataFD, st)
}

// liveKeys lets open files follow SetKeys.
type liveKeys struct{ set atomic.Pointer[keys.Set] }

func (k *liveKeys) Volume() keys.ID               { return k.set.Load().Volume() }
func (k *liveKeys) Cipher() blockcipher.Algorithm { return k.set.Load().Cipher() }
func (k *liveKeys) Current() keys.ID              { return k.set.Load().Current() }
func (k *liveKeys) Key(id keys.ID) ([]byte, bool) { return k.set.Load().Key(id) }

// closeFD closes a descriptor that nothing was written through.
func closeFD(fd int) { _ = unix.Close(fd) }

package fusefs

import (
	"errors"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/keeper"
	"github.com/tdefs/tdefs/internal/shm"
	"github.com/tdefs/tdefs/internal/tree"
)

// A server that follows another repeats the requests that were left unanswered.
// The kernel has kept their directories and files locked meanwhile, so each finds
// either the state from before it or its own result. Most can simply be done
// again. This file has those that must recognise their result.

// keep makes the file system outlast its process, and takes up what an earlier one left.
func (fs *fileSystem) keep(link *keeper.Link) error {
	if link == nil {
		return nil
	}
	table, err := shm.Open(link, "handles")
	if err != nil {
		return err
	}
	fs.repeated = fs.conn.Repeated
	for _, r := range fs.records.load(table) {
		switch repeated := fs.repeated(r.id); {
		case r.kind == staleCache:
			fs.stale.add(r.id)
		case r.kind == exchange && repeated:
			fs.exchanges.sources[r.id] = r.node
		case r.kind == fileHandle && !repeated:
			fs.files.inherited[r.id] = r
		case r.kind == dirHandle && !repeated:
			fs.dirs.inherited[r.id] = r
		default:
			fs.records.remove(r.kind, r.id)
		}
	}
	return fs.tree.Keep(link, fs.repeated)
}

// madeBefore reports whether a name that could not be made is the request's own
// work. Otherwise it was put into the store from outside.
func (fs *fileSystem) madeBefore(in *fuse.InHeader, dirFD int, name string, err error) bool {
	var st unix.Stat_t
	return errors.Is(err, unix.EEXIST) && fs.repeated(in.Unique) &&
		unix.Fstatat(dirFD, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil && (st.Uid == in.Uid || self.Uid != 0) &&
		(st.Mode&unix.S_IFMT != unix.S_IFREG || st.Nlink == 1 && cryptfile.PlainSize(st.Size) == 0)
}

// linkedBefore reports whether a repeated link finds its name made, and if so
// fills st and counts a lookup.
func (fs *fileSystem) linkedBefore(in *fuse.InHeader, n, dir *tree.Node, name string, st *unix.Stat_t) bool {
	if !fs.repeated(in.Unique) {
		return false
	}
	found, err := fs.tree.Lookup(dir, name, st)
	if err == nil && found != n {
		fs.tree.Forget(found, 1)
	}
	return found == n
}

// unlessGoneBefore excuses a repeated removal or move that finds its name gone.
func (fs *fileSystem) unlessGoneBefore(in *fuse.InHeader, err error) error {
	if errors.Is(err, unix.ENOENT) && fs.repeated(in.Unique) {
		return nil
	}
	return err
}

// exchanges lists the requests to exchange two names that may be unanswered, with
// the node that had the first name. Done twice, such a request would undo itself.
type exchanges struct {
	mu      sync.Mutex
	sources map[uint64]uint64
}

// exchangedBefore must be asked before each exchange.
func (fs *fileSystem) exchangedBefore(request uint64, dir *tree.Node, name string) (bool, error) {
	source, err := fs.tree.Lookup(dir, name, new(unix.Stat_t))
	if err != nil {
		return false, err
	}
	defer fs.tree.Forget(source, 1)
	e := &fs.exchanges
	e.mu.Lock()
	defer e.mu.Unlock()
	if before, listed := e.sources[request]; listed {
		return before != source.ID(), nil
	}
	for earlier := range e.sources {
		if !fs.conn.Awaited(earlier) {
			delete(e.sources, earlier)
			fs.records.remove(exchange, earlier)
		}
	}
	e.sources[request] = source.ID()
	fs.records.put(record{recordKey: recordKey{exchange, request}, node: source.ID()})
	return false, nil
}

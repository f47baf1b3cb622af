package fusefs

import (
	"io"
	"maps"
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/tdefs/tdefs/internal/tree"
	"golang.org/x/sys/unix"
)

// maxBatch is the most that one getdents call reads.
const maxBatch = 32 << 10

// A listing reads a backing directory by its own offsets, so entries that come
// and go do not upset it.
//
// A re-key renames a copy over each file, and btrfs then moves the name to the
// directory's end, where a listing would meet it again. So before such a rename,
// each listing that is under way reads the rest of its directory.
type listing struct {
	fd int
	// entries are the last that were read, in the kernel's form, and start is
	// their offset. The descriptor's position is at their end.
	entries []byte
	start   uint64
	// complete is set if they reach to the directory's end.
	complete bool
}

// from returns some entries from an offset on, and none at the end.
func (l *listing) from(offset uint64, size uint32) ([]byte, error) {
	for l.complete && offset != 0 && l.start != offset && len(l.entries) > 0 {
		var entry fuse.DirEntry
		l.entries = l.entries[entry.Parse(l.entries):]
		l.start = entry.Off
	}
	if l.complete && offset != 0 && l.start == offset {
		return l.entries, nil
	}
	l.entries, l.start, l.complete = nil, offset, false
	if _, err := unix.Seek(l.fd, int64(offset), io.SeekStart); err != nil {
		return nil, err
	}
	_, err := l.readMore(min(int(size), maxBatch))
	return l.entries, err
}

func (l *listing) readMore(size int) (atEnd bool, err error) {
	have := len(l.entries)
	l.entries = slices.Grow(l.entries, size)
	n, err := unix.Getdents(l.fd, l.entries[have:have+size])
	if err != nil {
		return false, err
	}
	l.entries = l.entries[:have+n]
	return n == 0, nil
}

// finish reads the rest of a listing that is under way. If that fails, the
// listing goes on from the directory itself.
func (l *listing) finish() {
	for err := error(nil); len(l.entries) > 0 && !l.complete && err == nil; {
		l.complete, err = l.readMore(maxBatch)
	}
}

// holdListings implements tree.Tree.AroundSwap.
func (fs *fileSystem) holdListings(n *tree.Node) (done func()) {
	fs.dirs.mu.RLock()
	dirs := slices.DeleteFunc(slices.Collect(maps.Values(fs.dirs.open)), func(dir *openDir) bool { return dir.node != n })
	fs.dirs.mu.RUnlock()
	for _, dir := range dirs {
		dir.mu.Lock()
		dir.finish()
	}
	return func() {
		for _, dir := range dirs {
			dir.mu.Unlock()
		}
	}
}

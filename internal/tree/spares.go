package tree

import (
	"os"
	"sync"
	"time"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/keys"
	"golang.org/x/sys/unix"
)

// A new file's first write waits for its header to be synced. While a program
// makes file after file, spares are made ahead instead: files with a durable
// header and no name, which one link turns into the next new file.
//
// A spare is made with O_TMPFILE, in the directory and as the user that it is
// for, so it inherits what a plain create would. No walk or backup meets one,
// and the file system frees it when the daemon dies or after a crash.

const (
	// maxSpares and maxPools bound the descriptors and the space.
	maxSpares = 32
	maxPools  = 4
	// A pool ends when it has had no create for poolTimeout.
	poolTimeout = 2 * time.Second
	// Spares are made if minWritten of the last recentFiles files got content.
	// An empty file needs no header.
	recentFiles = 8
	minWritten  = 2
	// No spare is made on a file system with less free than this.
	minFreeBytes  = 64 << 20
	minFreeInodes = 1024
)

// A Template is all that a new file is made from, apart from its name.
type Template struct {
	Dir            *Node
	UID, GID, Mode uint32
}

type spare struct {
	file       *os.File
	generation keys.ID
	group      groupRule
}

// groupRule is what a directory contributes to the group of a file made in it.
type groupRule struct{ gid, setGID uint32 }

func groupRuleOf(dir *unix.Stat_t) groupRule { return groupRule{dir.Gid, dir.Mode & unix.S_ISGID} }

// A pool holds the spares of one Template. It is guarded by spares.mu.
type pool struct {
	ready   []spare
	creates int
	recent  [recentFiles]newFile
	// filling stays set after a failure, so that the pool makes no more.
	filling bool
	timeout *time.Timer
}

type newFile struct {
	node *Node
	file *cryptfile.File
}

type spares struct {
	mu      sync.Mutex
	pools   map[Template]*pool
	working sync.WaitGroup
}

// wanted is how many spares the pool should hold. It grows with the burst, so
// that few are left over at its end.
func (p *pool) wanted() int {
	written := 0
	for _, r := range p.recent {
		// A lease's holder writes past the node, and a later open past the file.
		if r.node != nil && (r.node.marks.content.Load() || r.file.Size() > 0) {
			written++
		}
	}
	if p.creates < recentFiles || written < minWritten {
		return 0
	}
	return min(p.creates/2, maxSpares)
}

// MakeFromSpare is Make of a regular file from a spare. Call WasSpare on the file
// when it is open. After an error the caller must make the file itself.
func (t *Tree) MakeFromSpare(like Template, name string, st *unix.Stat_t) (*Node, error) {
	s, ok := t.spares.take(like)
	if !ok {
		return nil, unix.EAGAIN
	}
	defer s.file.Close() //nolint:errcheck // it was synced
	// As a link, a scan hears of it: the generation may be retired this moment.
	return t.make(like.Dir, name, st, linked, func(dirFD int) error {
		if err := unix.Fstat(dirFD, st); err != nil {
			return err
		}
		if groupRuleOf(st) != s.group || t.keys.Current() != s.generation {
			return unix.EAGAIN
		}
		path := ProcPath(int(s.file.Fd()))
		if err := unix.UtimesNano(path, nil); err != nil {
			return err
		}
		return unix.Linkat(unix.AT_FDCWD, path, dirFD, name, unix.AT_SYMLINK_FOLLOW)
	})
}

func (s *spares) take(like Template) (first spare, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.pools[like]
	if p == nil || len(p.ready) == 0 || p.wanted() == 0 {
		return spare{}, false
	}
	first, p.ready = p.ready[0], p.ready[1:]
	return first, true
}

// Created tells the tree of a new file, so that it can make spares for the next.
// create is as for MakeUnnamed.
func (t *Tree) Created(like Template, n *Node, file *cryptfile.File, create func(dirFD int) (int, error)) {
	t.burst.syncs.Store(0)
	s := &t.spares
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.pools[like]
	if p == nil {
		if like.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 || len(s.pools) == maxPools && !s.dropSmallest() {
			return
		}
		p = &pool{timeout: time.AfterFunc(poolTimeout, func() { s.drop(like) })}
		s.pools[like] = p
	}
	p.timeout.Reset(poolTimeout)
	p.recent[p.creates%recentFiles] = newFile{n, file}
	p.creates++
	if wanted := p.wanted(); !p.filling && wanted > 0 && len(p.ready) <= wanted/2 {
		p.filling = true
		count := wanted - len(p.ready)
		s.working.Go(func() { t.fill(like, p, count, create) })
	}
}

// dropSmallest makes room for a pool, as when a program goes from directory to
// directory. A pool that is being filled stays. It needs spares.mu.
func (s *spares) dropSmallest() bool {
	var victim Template
	for like, p := range s.pools {
		if !p.filling && (victim.Dir == nil || len(p.ready) < len(s.pools[victim].ready)) {
			victim = like
		}
	}
	if victim.Dir != nil {
		left := s.remove(victim)
		s.working.Go(func() { closeSpares(left) })
	}
	return victim.Dir != nil
}

// remove ends a pool, and returns its spares for closing. It needs spares.mu.
func (s *spares) remove(like Template) []spare {
	p := s.pools[like]
	if p == nil {
		return nil
	}
	p.timeout.Stop()
	delete(s.pools, like)
	return p.ready
}

func (s *spares) drop(like Template) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if left := s.remove(like); len(left) > 0 {
		s.working.Go(func() { closeSpares(left) })
	}
}

// DropSpares frees the space of the spares, and reports whether there were any.
func (t *Tree) DropSpares() bool {
	var left []spare
	t.spares.mu.Lock()
	for like := range t.spares.pools {
		left = append(left, t.spares.remove(like)...)
	}
	t.spares.mu.Unlock()
	closeSpares(left)
	return len(left) > 0
}

func closeSpares(left []spare) {
	for _, s := range left {
		_ = s.file.Close() // it is not wanted
	}
}

func (t *Tree) fill(like Template, p *pool, count int, create func(dirFD int) (int, error)) {
	made, err := t.makeSpares(like.Dir, count, create)
	if err != nil {
		t.log.Debug("no spare headers", "path", t.Path(like.Dir), "error", err)
	}
	t.spares.mu.Lock()
	if err == nil && t.spares.pools[like] == p {
		p.ready, p.filling, made = append(p.ready, made...), false, nil
	}
	t.spares.mu.Unlock()
	closeSpares(made)
}

// makeSpares returns what it made even with an error.
func (t *Tree) makeSpares(dir *Node, count int, create func(dirFD int) (int, error)) (made []spare, err error) {
	var st unix.Stat_t
	t.names.RLock()
	dirFD, err := t.locate(dir, &st)
	t.names.RUnlock()
	if err != nil {
		return nil, err
	}
	defer closeFD(dirFD)
	if err := suitsSpares(dirFD); err != nil {
		return nil, err
	}
	generation := t.keys.Current()
	var files []cryptfile.Backing
	for range count {
		fd, err := create(dirFD)
		if err != nil {
			return made, err
		}
		file := os.NewFile(uintptr(fd), "")
		made, files = append(made, spare{file, generation, groupRuleOf(&st)}), append(files, t.backing(file))
	}
	return made, cryptfile.MakeSpares(files, &t.keys, generation)
}

func suitsSpares(dirFD int) error {
	var fs unix.Statfs_t
	switch err := unix.Fstatfs(dirFD, &fs); {
	case err != nil:
		return err
	case fs.Type != unix.EXT4_SUPER_MAGIC && fs.Type != unix.XFS_SUPER_MAGIC:
		// btrfs, for one, leaves out the sync of a file that has no name.
		return unix.EOPNOTSUPP
	case int64(fs.Bavail)*fs.Frsize < minFreeBytes || fs.Ffree < minFreeInodes:
		return unix.ENOSPC
	}
	return nil
}

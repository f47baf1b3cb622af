package tree

import (
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// maxDepth bounds the walk up a node's parents, which only a directory moved
// in the store, behind the mount's back, could make endless.
const maxDepth = 1 << 16

// ProcPath names what fd is open on, even if that has no name or is a link.
func ProcPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// beneath opens a path under the data directory. With O_PATH, a link at its
// end is opened itself.
func (t *Tree) beneath(parts []string, flags uint64) (int, error) {
	if len(parts) == 0 {
		parts = []string{"."}
	}
	dir := t.dataFD
	for {
		// A tree may be deeper than one path can spell.
		count, length := 1, len(parts[0])
		for count < len(parts) && length+1+len(parts[count]) < unix.PathMax {
			length += 1 + len(parts[count])
			count++
		}
		how := unix.OpenHow{
			Flags:   unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC,
			Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
		}
		if count == len(parts) {
			how.Flags = flags | unix.O_NOFOLLOW | unix.O_CLOEXEC
		}
		fd, err := unix.Openat2(dir, strings.Join(parts[:count], "/"), &how)
		if dir != t.dataFD {
			closeFD(dir)
		}
		if err != nil || count == len(parts) {
			return fd, err
		}
		dir, parts = fd, parts[count:]
	}
}

// partsOf spells the node's path, by its newest name. It needs Tree.mu.
func (t *Tree) partsOf(n *Node) (parts []string, named bool) {
	for n != t.root {
		if len(n.links) == 0 || len(parts) > maxDepth {
			return nil, false
		}
		name := n.links[len(n.links)-1]
		parts, n = append(parts, name.name), name.parent
	}
	slices.Reverse(parts)
	return parts, true
}

// Path returns one of the node's paths, for messages.
func (t *Tree) Path(n *Node) string {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if parts, named := t.partsOf(n); named {
		return path.Clean(strings.Join(parts, "/"))
	}
	return "(deleted)"
}

// locate returns a descriptor of the node's backing inode, good for what O_PATH
// allows, and fills st. It needs Tree.names. ESTALE makes the kernel look the name up again.
func (t *Tree) locate(n *Node, st *unix.Stat_t) (int, error) {
	fd, err := -1, error(unix.ESTALE)
	t.mu.RLock()
	want := n.backing
	parts, named := t.partsOf(n)
	switch {
	case named:
	case n.held:
		fd, err = unix.FcntlInt(uintptr(n.fd), unix.F_DUPFD_CLOEXEC, 0)
	case n.pin != nil:
		fd, err = unix.FcntlInt(uintptr(*n.pin), unix.F_DUPFD_CLOEXEC, 0)
	}
	t.mu.RUnlock()
	if named {
		fd, err = t.beneath(parts, unix.O_PATH)
	}
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR) {
		err = unix.ESTALE // the store was changed from outside
	}
	if err != nil {
		return -1, err
	}
	if err = unix.Fstat(fd, st); err == nil && (inodeOf(st) != want || st.Mode&unix.S_IFMT != n.kind) {
		err = unix.ESTALE
	}
	if err != nil {
		closeFD(fd)
		return -1, err
	}
	return fd, nil
}

// inDir calls do with a descriptor of the directory. It needs Tree.names.
func (t *Tree) inDir(dir *Node, do func(fd int) error) (err error) {
	if dir == t.root {
		return do(t.dataFD)
	}
	if t.lastDir.use(dir, func(fd int) { err = do(fd) }) {
		return err
	}
	var st unix.Stat_t
	fd, err := t.locate(dir, &st)
	if err != nil {
		return err
	}
	defer t.lastDir.keep(dir, fd)
	return do(fd)
}

// With calls do with an O_PATH descriptor of the node's backing inode, which no
// re-key replaces meanwhile. do must not use the node's open file.
func (t *Tree) With(n *Node, do func(fd int) error) error {
	t.names.RLock()
	defer t.names.RUnlock()
	var st unix.Stat_t
	fd, err := t.locate(n, &st)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	return do(fd)
}

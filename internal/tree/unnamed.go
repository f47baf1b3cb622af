package tree

import "golang.org/x/sys/unix"

// MakeUnnamed is Make for O_TMPFILE: create returns the new file's descriptor.
func (t *Tree) MakeUnnamed(dir *Node, st *unix.Stat_t, create func(dirFD int) (int, error)) (*Node, error) {
	t.AwaitThaw()
	t.names.RLock()
	defer t.names.RUnlock()
	var fd int
	err := t.inDir(dir, func(dirFD int) (err error) {
		fd, err = create(dirFD)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := unix.Fstat(fd, st); err != nil {
		closeFD(fd)
		return nil, err
	}
	t.mu.Lock()
	n := t.newNode(st)
	n.mappings.track()
	n.lookups, n.pin, n.scanned = 1, &fd, t.scan.number
	t.unnamed[n] = struct{}{}
	t.mu.Unlock()
	t.lend(n, fd)
	t.present(n, st)
	return n, nil
}

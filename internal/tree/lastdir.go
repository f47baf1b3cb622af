package tree

import (
	"os"
	"sync/atomic"
	"time"
)

// Requests for names come in runs in one directory, and finding that by its path
// is half the work of a lookup. So the last one found stays open for a moment.

// lastDirTime is how long. It bounds how late a move from outside is noticed.
const lastDirTime = time.Second

type lastDir struct{ atomic.Pointer[keptDir] }

type keptDir struct {
	node   *Node
	file   *os.File // O_PATH; its descriptor outlasts a Close while it is in use
	expiry *time.Timer
}

// use calls do, and reports so, if dir is the last directory and still open.
func (l *lastDir) use(dir *Node, do func(fd int)) bool {
	d := l.Load()
	if d == nil || d.node != dir {
		return false
	}
	conn, err := d.file.SyscallConn()
	return err == nil && conn.Control(func(fd uintptr) { do(int(fd)) }) == nil
}

// keep makes dir the last directory, and takes over its descriptor.
func (l *lastDir) keep(dir *Node, fd int) {
	file := os.NewFile(uintptr(fd), "")
	expiry := time.AfterFunc(lastDirTime, func() { _ = file.Close() }) // it is only a path
	l.Swap(&keptDir{dir, file, expiry}).close()
}

func (l *lastDir) drop() { l.Swap(nil).close() }

func (d *keptDir) close() {
	if d != nil {
		d.expiry.Stop()
		_ = d.file.Close() // it is only a path
	}
}

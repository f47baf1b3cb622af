package fusefs

import (
	"errors"
	"io"
	"log/slog"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/tdefs/tdefs/internal/tree"
	"golang.org/x/sys/unix"
)

func TestErrorsThatTheKernelWouldMisreadBecomeEIO(t *testing.T) {
	const enotsupp = unix.Errno(524)
	fs := newFileSystem(newTree(t), slog.New(slog.DiscardHandler))
	for err, want := range map[error]fuse.Status{
		unix.ENOSYS: fuse.EIO, enotsupp: fuse.EIO, io.ErrShortWrite: fuse.EIO, errors.Join(unix.ENOENT): fuse.ENOENT,
	} {
		if got := fs.status("sync", fs.tree.Node(tree.RootID), err); got != want {
			t.Errorf("%v is answered with %v, want %v", err, got, want)
		}
	}
}

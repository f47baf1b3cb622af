package fusefs

import (
	"log/slog"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/tree"
)

// A new server opens its inherited handles in the background. Here one is used
// and closed before the other has had its turn.
func TestEveryInheritedHandleHearsOfAFailedSync(t *testing.T) {
	fs := newFileSystem(newTree(t), slog.New(slog.DiscardHandler))
	n, err := fs.tree.Make(fs.tree.Node(tree.RootID), "shared", new(unix.Stat_t), func(dirFD int) error {
		return unix.Mknodat(dirFD, "shared", unix.S_IFREG|0o600, 0)
	})
	testenv.Must(t, err)
	handles := []uint64{2, 4}
	for _, id := range handles {
		fs.files.inherited[id] = record{recordKey: recordKey{fileHandle, id}, node: n.ID(), flags: unix.O_RDWR}
	}
	file, err := fs.tree.Open(n, false)
	testenv.Must(t, err)
	file.InheritFailure(false)
	fs.tree.Release(n)

	for _, id := range handles {
		if got := fs.Fsync(nil, &fuse.FsyncIn{Fh: id}); got != fuse.EIO {
			t.Errorf("the sync of handle %d gave %v, want EIO", id, got)
		}
		fs.Release(nil, &fuse.ReleaseIn{Fh: id})
	}
}

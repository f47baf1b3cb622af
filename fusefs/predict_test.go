package fusefs

import (
	"log/slog"
	"os"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/tree"
	"github.com/tdefs/tdefs/keys"
	"golang.org/x/sys/unix"
)

func TestCommitPattern(t *testing.T) {
	// w is a write, W one that starts a sync, d is fdatasync and f is fsync.
	for _, calls := range []string{
		"wdwdWdWdWd",
		"wdwddWddW",
		"wdwdWwwwdwdwdW",
		"wwdwwdwwdwwd",
		"wfwfwfwf",
		"wdwdWfwd",
	} {
		var p commitPattern
		for i, call := range calls {
			if call == 'd' || call == 'f' {
				p.synced(call == 'd')
			} else if got := p.wrote(); got != (call == 'W') {
				t.Errorf("after %s, a sync is predicted: %v", calls[:i+1], got)
			}
		}
	}
}

func newTree(t *testing.T) *tree.Tree {
	t.Helper()
	data, err := os.Open(t.TempDir())
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, data.Close()) })
	set, err := keys.NewSet(keys.ID{'v'}, blockcipher.AES256XTS, keys.ID{'g'}, map[keys.ID][]byte{{'g'}: make([]byte, 32)})
	testenv.Must(t, err)
	files, err := tree.New(data, set, slog.Default())
	testenv.Must(t, err)
	return files
}

// Only the open File would remember that the early sync failed.
func TestAnEarlySyncKeepsItsFileOpen(t *testing.T) {
	fs := newFileSystem(newTree(t), slog.Default())

	var out fuse.CreateOut
	in := fuse.CreateIn{Flags: unix.O_RDWR, Mode: 0o600}
	in.NodeId, in.Owner = tree.RootID, self
	if status := fs.Create(nil, &in, "log", &out); !status.Ok() {
		t.Fatal(status)
	}
	file, write := fs.files.get(out.Fh).file, &fuse.WriteIn{Fh: out.Fh}
	for range commitsToPredict {
		if fs.PredictSync(write) != nil {
			t.Fatal("a sync is predicted with no pattern")
		}
		fs.Fsync(nil, &fuse.FsyncIn{Fh: out.Fh, FsyncFlags: fsyncDataOnly})
	}
	sync := fs.PredictSync(write)
	fs.Release(nil, &fuse.ReleaseIn{Fh: out.Fh})
	fs.tree.CloseLingering()
	testenv.Must(t, file.Sync())
	sync.Run()
	if file.Sync() == nil {
		t.Error("the file is still open after the sync")
	}
}

package tree

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/keys"
	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s gave %v, want %v", what, got, want)
	}
}

// A faultyFile is a real backing file whose next sync can be made to fail.
type faultyFile struct {
	cryptfile.Backing
	nextSync error
	closed   bool
}

func (f *faultyFile) Sync(dataOnly bool) error {
	if err := f.nextSync; err != nil {
		f.nextSync = nil
		return err
	}
	return f.Backing.Sync(dataOnly)
}

func (f *faultyFile) Close() error {
	f.closed = true
	return f.Backing.Close()
}

type fixture struct {
	*Tree
	t       *testing.T
	staging *os.File
	opened  []*faultyFile // in order
}

func openDir(t *testing.T) *os.File {
	t.Helper()
	dir, err := os.Open(t.TempDir())
	must(t, err)
	t.Cleanup(func() { must(t, dir.Close()) })
	return dir
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	generation := keys.ID{'g'}
	set, err := keys.NewSet(keys.ID{'v'}, blockcipher.AES256XTS, generation, map[keys.ID][]byte{generation: bytes.Repeat([]byte{1}, 32)})
	must(t, err)
	f := &fixture{t: t, staging: openDir(t)}
	f.Tree, err = New(openDir(t), set, slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(func() { must(t, f.Close()) })
	f.backing = func(file *os.File) cryptfile.Backing {
		b := &faultyFile{Backing: cryptfile.OS(file)}
		f.opened = append(f.opened, b)
		return b
	}
	return f
}

const synced = "synced content"

// create makes the file "a" and leaves it open and synced.
func (f *fixture) create() (*Node, *cryptfile.File) {
	f.t.Helper()
	n, err := f.Make(f.root, "a", new(unix.Stat_t), func(dirFD int) error { return unix.Mknodat(dirFD, "a", unix.S_IFREG|0o600, 0) })
	must(f.t, err)
	file := f.open(n)
	must(f.t, write(file, synced))
	must(f.t, file.Sync())
	return n, file
}

func (f *fixture) open(n *Node) *cryptfile.File {
	f.t.Helper()
	file, err := f.Open(n, true)
	must(f.t, err)
	return file
}

// stored returns a reader of the inode that "a" leads to now, whatever happens to the name.
func (f *fixture) stored() func() []byte {
	f.t.Helper()
	file, err := os.Open(filepath.Join(f.data.Name(), "a"))
	must(f.t, err)
	f.t.Cleanup(func() { must(f.t, file.Close()) })
	return func() []byte {
		content, err := io.ReadAll(io.NewSectionReader(file, 0, 1<<20))
		must(f.t, err)
		return content
	}
}

func write(file *cryptfile.File, text string) error {
	_, err := file.WriteAt([]byte(text), 0)
	return err
}

func goOn(int64) error { return nil }

func TestUnsyncedSwapClosesTheFile(t *testing.T) {
	f := newFixture(t)
	n, file := f.create()
	old := f.stored()
	before := old()
	f.syncDir = func(int) error { return unix.ENOSPC }
	wantErr(t, "the rewrite", f.Rewrite(n, f.staging, goOn), unix.EIO)
	fresh := f.stored()
	copied := fresh()

	// A later handle fares no better than the one that was open.
	for range 2 {
		_, err := file.ReadAt(make([]byte, 1), 0)
		wantErr(t, "a read", err, unix.EIO)
		wantErr(t, "a write", write(file, "lost"), unix.EIO)
		wantErr(t, "a punch", file.Punch(0, 4), unix.EIO)
		wantErr(t, "a truncation", f.Truncate(n, 1), unix.EIO)
		wantErr(t, "a sync", file.Watch().Sync(true), unix.EIO)
		f.Release(n)
		file = f.open(n)
	}
	if !bytes.Equal(old(), before) || !bytes.Equal(fresh(), copied) {
		t.Error("a backing file changed after the swap")
	}
}

// A crash could bring back the old file, so its generation must not be pruned.
func TestUnsyncedSwapFailsAFullScan(t *testing.T) {
	f := newFixture(t)
	n, _ := f.create()
	must(t, f.Rewrite(n, f.staging, goOn))
	must(t, f.Scan(&finder{f: f}))

	f.syncDir = func(int) error { return unix.EIO }
	wantErr(t, "the rewrite", f.Rewrite(n, f.staging, goOn), unix.EIO)
	wantErr(t, "the scan", f.Scan(&finder{f: f}), unix.EIO)
}

func TestUnreportedFailureStopsASwap(t *testing.T) {
	f := newFixture(t)
	n, file := f.create()
	old := f.stored()
	wantErr(t, "the rewrite", f.Rewrite(n, f.staging, func(int64) error {
		f.opened[0].nextSync = unix.EIO
		return write(file, "unsynced")
	}), unix.EIO)

	// The disk works again and the file is closed, but no application has heard.
	f.Release(n)
	wantErr(t, "the next rewrite", f.Rewrite(n, f.staging, goOn), unix.EIO)
	if !bytes.Equal(f.stored()(), old()) {
		t.Error("the file was swapped")
	}
	if left, err := os.ReadDir(f.staging.Name()); err != nil || len(left) > 0 {
		t.Errorf("staging holds %v, %v", left, err)
	}

	wantErr(t, "the application's sync", f.open(n).Watch().Sync(true), unix.EIO)
	must(t, f.Rewrite(n, f.staging, goOn))
}

// The kernel keeps the old size and pages if a truncation fails.
func TestShrinkThatTookEffectSucceeds(t *testing.T) {
	f := newFixture(t)
	n, file := f.create()
	handle := file.Watch()
	f.opened[0].nextSync = unix.ENOSPC
	if err := f.Truncate(n, 3); err != nil || file.Size() != 3 {
		t.Errorf("the truncation gave %v and left %d bytes", err, file.Size())
	}
	wantErr(t, "the next sync", handle.Sync(true), unix.ENOSPC)
	must(t, handle.Sync(true))
}

// Such a file may be the one that filled the disk.
func TestFailureDoesNotKeepAnUnnamedFile(t *testing.T) {
	f := newFixture(t)
	n, err := f.MakeUnnamed(f.root, new(unix.Stat_t), func(dirFD int) (int, error) {
		// As O_TMPFILE leaves it, which not every file system has.
		fd, err := unix.Openat(dirFD, "gone", unix.O_CREAT|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
		return fd, errors.Join(err, unix.Unlinkat(dirFD, "gone", 0))
	})
	must(t, err)
	file := f.open(n)
	f.opened[0].nextSync = unix.ENOSPC
	wantErr(t, "the write", write(file, "too much"), unix.ENOSPC)
	f.Release(n)
	f.Forget(n, 1)
	if !f.opened[0].closed || f.Node(n.ID()) != nil {
		t.Error("the file keeps its space until the unmount")
	}
}

package fusefs_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"golang.org/x/sys/unix"
)

func TestRenameFlags(t *testing.T) {
	v := testenv.MountedVolume(t)
	rename := func(from, to string, flags uint) error {
		return unix.Renameat2(unix.AT_FDCWD, v.Path(from), unix.AT_FDCWD, v.Path(to), flags)
	}
	must(t, os.Mkdir(v.Path("a"), 0o755))
	must(t, os.WriteFile(v.Path("a/inner"), []byte("inner"), 0o644))
	must(t, os.WriteFile(v.Path("b"), []byte("b"), 0o644))
	wantError(t, "RENAME_NOREPLACE", rename("b", "a/inner", unix.RENAME_NOREPLACE), unix.EEXIST)
	must(t, rename("a", "b", unix.RENAME_EXCHANGE))
	must(t, rename("a", "b/outer", unix.RENAME_NOREPLACE))
	for range 2 {
		wantContent(t, v.Path("b/inner"), []byte("inner"))
		wantContent(t, v.Path("b/outer"), []byte("b"))
		remount(v)
	}
}

func TestAFileThatIsBeingReplacedCanAlwaysBeOpened(t *testing.T) {
	v := testenv.MountedVolume(t)
	must(t, os.WriteFile(v.Path("f"), []byte("whole"), 0o644))
	done := make(chan struct{})
	var reader sync.WaitGroup
	defer reader.Wait()
	defer close(done)
	reader.Go(func() {
		for {
			if got, err := os.ReadFile(v.Path("f")); err != nil || string(got) != "whole" {
				t.Errorf("read %q, %v", got, err)
				return
			}
			select {
			case <-done:
				return
			default:
			}
		}
	})
	for range 200 {
		must(t, os.WriteFile(v.Path("new"), []byte("whole"), 0o644))
		must(t, os.Rename(v.Path("new"), v.Path("f")))
	}
}

func TestAnOpenFileOutlivesItsName(t *testing.T) {
	v := testenv.MountedVolume(t)
	for name, lose := range map[string]func(path string) error{
		"renamed":  func(path string) error { return os.Rename(path, v.Path("elsewhere")) },
		"unlinked": os.Remove,
		"replaced": func(path string) error { return os.Rename(v.Path("other"), path) },
	} {
		must(t, os.WriteFile(v.Path("other"), nil, 0o644))
		f := open(t, v.Path(name), os.O_RDWR|os.O_CREATE)
		writeAt(t, f, []byte("before"), 0)
		must(t, lose(f.Name()))
		writeAt(t, f, []byte(" and after!"), 6)
		must(t, f.Truncate(16))
		must(t, f.Chmod(0o600))
		must(t, f.Sync())
		if info, err := f.Stat(); err != nil || info.Size() != 16 || info.Mode() != 0o600 {
			t.Errorf("%s: fstat = %v, %v", name, info, err)
		}
		must(t, unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
		wantContent(t, fmt.Sprintf("/proc/self/fd/%d", f.Fd()), []byte("before and after"))
	}
}

func TestHardLinksShareOneFile(t *testing.T) {
	v := testenv.MountedVolume(t)
	must(t, os.Mkdir(v.Path("d"), 0o755))
	must(t, os.WriteFile(v.Path("a"), []byte("one"), 0o644))
	must(t, os.Link(v.Path("a"), v.Path("d/b")))
	remount(v)
	// The daemon has not seen the second name when the first goes.
	f := open(t, v.Path("a"), os.O_RDWR)
	number := stat(t, v.Path("a")).Ino
	must(t, os.Remove(v.Path("a")))
	writeAt(t, f, []byte(" two"), 3)
	wantContent(t, v.Path("d/b"), []byte("one two"))
	if st := stat(t, v.Path("d/b")); st.Ino != number || st.Nlink != 1 {
		t.Errorf("inode %d with %d links, want %d with 1", st.Ino, st.Nlink, number)
	}
}

func TestSocketsAndFIFOs(t *testing.T) {
	v := testenv.MountedVolume(t)
	listener, err := net.Listen("unix", v.Path("socket"))
	must(t, err)
	defer func() { must(t, listener.Close()) }()
	client, err := net.Dial("unix", v.Path("socket"))
	must(t, err)
	must(t, client.Close())

	must(t, unix.Mkfifo(v.Path("fifo"), 0o600))
	fifo := open(t, v.Path("fifo"), os.O_RDWR)
	_, err = fifo.WriteString("ping")
	must(t, err)
	got := make([]byte, 4)
	if _, err := io.ReadFull(fifo, got); err != nil || string(got) != "ping" {
		t.Errorf("read %q, %v", got, err)
	}
	wantError(t, "a device", unix.Mknod(v.Path("null"), unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))), unix.EPERM)
}

func TestATreeDeeperThanAPath(t *testing.T) {
	v := testenv.MountedVolume(t)
	root, err := os.OpenRoot(v.Dir)
	must(t, err)
	defer func() { must(t, root.Close()) }()
	deep := strings.Repeat(strings.Repeat("d", 255)+"/", 40)
	must(t, root.MkdirAll(deep, 0o755))
	must(t, root.WriteFile(deep+"f", []byte("deep"), 0o644))
	if got, err := root.ReadFile(deep + "f"); err != nil || string(got) != "deep" {
		t.Errorf("read %q, %v", got, err)
	}
	must(t, root.RemoveAll(deep[:255]))
}

func TestAHundredThousandFilesNeedFewDescriptors(t *testing.T) {
	const dirs, perDir = 100, 1000
	// Made in the store and in memory, to save time: an empty file has no header.
	memory := testenv.TempDir(t)
	testenv.NeedRoot(t)
	must(t, unix.Mount("tmpfs", memory, "tmpfs", 0, "nr_inodes=200k"))
	v := testenv.NewVolumeAt(t, memory+"/store")
	for d := range dirs {
		must(t, os.Mkdir(v.Backing(fmt.Sprint(d)), 0o755))
		for f := range perDir {
			must(t, unix.Mknod(v.Backing(fmt.Sprintf("%d/%d", d, f)), unix.S_IFREG|0o644, 0))
		}
	}
	v.Mount()
	must(t, unix.Prlimit(v.Pid(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 256, Max: 256}, nil))
	numbers := map[uint64]bool{}
	for d := range dirs {
		entries, err := os.ReadDir(v.Path(fmt.Sprint(d)))
		must(t, err)
		for i, entry := range entries {
			path := v.Path(fmt.Sprintf("%d/%s", d, entry.Name()))
			numbers[stat(t, path).Ino] = true
			if i%100 == 0 {
				must(t, os.WriteFile(path, []byte("x"), 0))
			}
		}
	}
	if len(numbers) != dirs*perDir {
		t.Errorf("found %d distinct files, want %d", len(numbers), dirs*perDir)
	}
}

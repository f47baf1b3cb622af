package fusefs_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"golang.org/x/sys/unix"
)

// useUnlinked tries all that a descriptor allows, directly and through /proc.
func useUnlinked(fd int, newName string, saw *transcript) {
	self := fmt.Sprint("/proc/self/fd/", fd)
	state := func() string {
		var st unix.Statx_t
		err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &st)
		return fmt.Sprintf("mode %o, owner %d, %d links, %d bytes, %v", st.Mode, st.Uid, st.Nlink, st.Size, err)
	}
	saw.note("%s: %s", newName[len(newName)-12:], state())
	saw.note("fchmod: %v, %s", unix.Fchmod(fd, 0o640), state())
	saw.note("chmod: %v, %s", unix.Chmod(self, 0o604), state())
	saw.note("chown: %v, %s", unix.Fchownat(fd, "", 7, 8, unix.AT_EMPTY_PATH), state())
	saw.note("utimes: %v", unix.UtimesNano(self, []unix.Timespec{{Sec: 1}, {Sec: 2}}))
	saw.note("truncate: %v, %s", unix.Truncate(self, 4), state())
	saw.note("fsync: %v", unix.Fsync(fd))
	for range 2 { // the second time, the file has been closed once
		if again, err := os.OpenFile(self, os.O_WRONLY|os.O_APPEND, 0); err == nil {
			_, err = again.WriteString("+more")
			saw.note("append: %v, %v, %v", err, unix.Fadvise(int(again.Fd()), 0, 0, unix.FADV_DONTNEED), again.Close())
		}
		content, err := os.ReadFile(self)
		saw.note("reopen: %q, failed %t, %s", content, err != nil, state())
	}
	entries, err := os.ReadDir(self)
	saw.note("list: %d, failed %t", len(entries), err != nil)
	saw.note("mkdirat: %v", unix.Mkdirat(fd, "inner", 0o700))
	target := make([]byte, 20)
	_, err = unix.Readlinkat(fd, "", target)
	saw.note("readlink: %q, %v", target, err)
	saw.note("link: %v, %s", unix.Linkat(fd, "", unix.AT_FDCWD, newName, unix.AT_EMPTY_PATH), state())
}

func TestUnlinkedFilesWorkThroughEveryDescriptor(t *testing.T) {
	likeExt4(t, func(dir string, saw *transcript) {
		path, cases := dir+"/f", 0
		use := func(what string, flags int, lose func() error) {
			fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o600)
			must(t, err)
			defer func() { must(t, unix.Close(fd)) }()
			must(t, lose())
			cases++
			useUnlinked(fd, fmt.Sprintf("%s/%12s", dir, fmt.Sprint(what, cases)), saw)
		}
		remove := func() error { return os.Remove(path) }
		for _, flags := range []int{unix.O_PATH, unix.O_RDONLY, unix.O_WRONLY, unix.O_RDWR} {
			must(t, os.WriteFile(path, []byte("content"), 0o644))
			use("removed", flags, remove)
			must(t, os.WriteFile(path, []byte("content"), 0o644))
			must(t, os.WriteFile(path+"2", []byte("another"), 0o644))
			use("replaced", flags, func() error { return os.Rename(path+"2", path) })
			must(t, os.Link(path, path+"2"))
			use("one of two", flags, remove)
			must(t, os.Remove(path+"2"))
		}
		must(t, os.Symlink("nowhere", path))
		use("symlink", unix.O_PATH|unix.O_NOFOLLOW, remove)
		for _, flags := range []int{unix.O_PATH, unix.O_RDONLY} {
			must(t, os.Mkdir(path, 0o755))
			use("directory", flags, remove)
		}
		must(t, os.Mkdir(path, 0o755))
		use("tmpfile", unix.O_TMPFILE|unix.O_RDWR, func() error { return nil })
	})
}

func TestAnUnlinkedFileCostsOneDescriptor(t *testing.T) {
	const files, others = 300, 100
	v := testenv.MountedVolume(t)
	descriptors := func() int {
		entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", v.Pid()))
		must(t, err)
		return len(entries)
	}
	var held []*os.File
	for i := range files {
		if i%2 == 0 {
			held = append(held, open(t, v.Dir, os.O_RDWR|unix.O_TMPFILE))
			continue
		}
		held = append(held, open(t, v.Path("f"), os.O_RDWR|os.O_CREATE))
		must(t, os.Remove(v.Path("f")))
	}
	if n := descriptors(); n < files || n > files+others {
		t.Errorf("the daemon holds %d descriptors for %d files", n, files)
	}
	for _, f := range held {
		must(t, f.Close())
	}
	testenv.Eventually(t, "the closing of the files", func() bool { return descriptors() <= others })
}

func TestSpaceIsFreeAfterUnlink(t *testing.T) {
	likeExt4(t, func(dir string, saw *transcript) {
		for range 10 {
			fd, err := unix.Open(dir+"/large", unix.O_CREAT|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
			must(t, err)
			saw.note("reserving most of the disk: %v", unix.Fallocate(fd, 0, 0, 70<<20))
			must(t, unix.Close(fd))
			must(t, os.Remove(dir+"/large"))
		}
	})
}

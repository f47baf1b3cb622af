package fusefs_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"golang.org/x/sys/unix"
)

func TestNewFilesBelongToTheCaller(t *testing.T) {
	testenv.NeedRoot(t)
	v := testenv.MountedVolume(t)
	must(t, os.Chmod(v.Dir, 0o755))
	// Only a supplementary group, which the daemon's thread lacks, lets the user in.
	for name, mode := range map[string]uint32{"plain": 0o770, "setgid": 0o2770} {
		must(t, os.Mkdir(v.Path(name), 0o700))
		must(t, os.Chown(v.Path(name), 0, 4003))
		must(t, unix.Chmod(v.Path(name), mode))
		shellAs(t, syscall.Credential{Uid: 4001, Gid: 4002, Groups: []uint32{4003}}, v.Path(name),
			"umask 027; echo x >file; mkdir dir; ln -s file link; mkfifo fifo")
	}
	for dir, group := range map[string]uint32{"plain/": 4002, "setgid/": 4003} {
		for name, mode := range map[string]uint32{"file": 0o640, "dir": 0o750, "link": 0o777, "fifo": 0o640} {
			for _, path := range []string{v.Path(dir + name), v.Backing(dir + name)} {
				if st := stat(t, path); st.Uid != 4001 || st.Gid != group || st.Mode&0o777 != mode {
					t.Errorf("%s is %d:%d %o, want 4001:%d %o", path, st.Uid, st.Gid, st.Mode, group, mode)
				}
			}
		}
	}
}

func TestAUsersChangeClearsSetIDBits(t *testing.T) {
	testenv.NeedRoot(t)
	v := testenv.MountedVolume(t)
	must(t, os.Chmod(v.Dir, 0o755))
	for _, script := range []string{"echo x >>f", ": >f", "truncate -s 1 f", "fallocate -l 9000 f"} {
		must(t, os.WriteFile(v.Path("f"), []byte("program"), 0o777))
		must(t, unix.Chmod(v.Path("f"), 0o6777))
		writeAt(t, open(t, v.Path("f"), os.O_WRONLY), []byte("root"), 0)
		if mode := stat(t, v.Path("f")).Mode & 0o7777; mode != 0o6777 {
			t.Errorf("root's write left mode %o", mode)
		}
		shellAs(t, syscall.Credential{Uid: 4001, Gid: 4001}, v.Dir, script)
		for _, path := range []string{v.Path("f"), v.Backing("f")} {
			if mode := stat(t, path).Mode & 0o7777; mode != 0o777 {
				t.Errorf("%q left mode %o on %s", script, mode, path)
			}
		}
	}
	must(t, unix.Chmod(v.Path("f"), 0o6777))
	must(t, os.Chown(v.Path("f"), 4001, -1))
	if st := stat(t, v.Path("f")); st.Mode&0o7777 != 0o777 || st.Uid != 4001 || st.Gid != 0 {
		t.Errorf("chown left %d:%d %o", st.Uid, st.Gid, st.Mode)
	}
}

func TestModesAndTimes(t *testing.T) {
	v := testenv.MountedVolume(t)
	then := time.Date(1960, 2, 3, 4, 5, 6, 7, time.UTC)
	must(t, os.WriteFile(v.Path("f"), nil, 0o644))
	must(t, os.Chtimes(v.Path("f"), then, then))
	must(t, os.Chmod(v.Path("f"), 0))
	must(t, os.Symlink("f", v.Path("link")))
	must(t, unix.Lutimes(v.Path("link"), []unix.Timeval{{Sec: 5}, {Sec: 5}}))
	remount(v)
	if st := stat(t, v.Path("f")); st.Mode != unix.S_IFREG || st.Mtim.Sec != then.Unix() {
		t.Errorf("mode %o, modified %v", st.Mode, st.Mtim)
	}
	if st := stat(t, v.Path("link")); st.Mtim.Sec != 5 {
		t.Errorf("the link was modified %v", st.Mtim)
	}
	must(t, os.Chmod(v.Path("f"), 0o600))
	open(t, v.Path("f"), os.O_WRONLY|os.O_TRUNC)
	if stat(t, v.Path("f")).Mtim.Sec == then.Unix() {
		t.Error("O_TRUNC left the modification time")
	}
}

func TestStatfsAndExtendedAttributes(t *testing.T) {
	v := testenv.MountedVolume(t)
	var mounted, backing unix.Statfs_t
	must(t, unix.Statfs(v.Dir, &mounted))
	must(t, unix.Statfs(v.Store, &backing))
	if mounted.Bsize != backing.Bsize || mounted.Namelen != backing.Namelen || mounted.Blocks == 0 {
		t.Errorf("statfs = %+v on top of %+v", mounted, backing)
	}
	if want := int64(unix.ST_NOSUID | unix.ST_NODEV); mounted.Flags&want != want {
		t.Errorf("mount flags %#x lack nosuid or nodev", mounted.Flags)
	}
	wantError(t, "setxattr", unix.Setxattr(v.Dir, "user.secret", []byte("x"), 0), unix.ENOTSUP)
}

func TestLocksHoldBetweenProcesses(t *testing.T) {
	v := testenv.MountedVolume(t)
	sqlite, flock := testenv.NeedProgram(t, "sqlite3"), testenv.NeedProgram(t, "flock")
	testenv.Run(t, sqlite, v.Path("db"), "create table t(x)")
	f := open(t, v.Path("db"), os.O_RDWR)
	for _, held := range []bool{true, false} {
		record, whole := unix.Flock_t{Type: unix.F_UNLCK}, unix.LOCK_UN
		if held {
			record.Type, whole = unix.F_WRLCK, unix.LOCK_EX
		}
		must(t, unix.FcntlFlock(f.Fd(), unix.F_SETLK, &record))
		must(t, unix.Flock(int(f.Fd()), whole))
		if r := testenv.Try(t, sqlite, v.Path("db"), "insert into t values (1)"); r.Code != 0 != held {
			t.Errorf("record lock held: %v; the other process: %d %s", held, r.Code, r.Output())
		}
		if r := testenv.Try(t, flock, "-n", v.Path("db"), "true"); r.Code != 0 != held {
			t.Errorf("flock held: %v; the other process: %d %s", held, r.Code, r.Output())
		}
	}
}

func TestChildrenDoNotInheritTheDevice(t *testing.T) {
	v := testenv.MountedVolume(t)
	links, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", v.Pid()))
	must(t, err)
	at := slices.IndexFunc(links, func(link string) bool {
		target, _ := os.Readlink(link)
		return target == "/dev/fuse"
	})
	if at < 0 {
		testenv.NeedRoot(t) // only root may look at the daemon's descriptors
		t.Fatalf("none of %q is /dev/fuse", links)
	}
	info, err := os.ReadFile(strings.Replace(links[at], "/fd/", "/fdinfo/", 1))
	must(t, err)
	var position, flags int
	if _, err := fmt.Sscanf(string(info), "pos: %d\nflags: %o", &position, &flags); err != nil || flags&unix.O_CLOEXEC == 0 {
		t.Errorf("flags %o, %v", flags, err)
	}
}

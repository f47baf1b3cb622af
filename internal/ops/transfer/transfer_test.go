package transfer

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/failure"
)

func TestRandomTreesComeBackTheSame(t *testing.T) {
	dir := scratch(t)
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		k := newTask(t, operations[seed%2], dir, dir)
		var files []string
		for i := range 200 {
			name := fmt.Sprintf("d%d/d%d/f%d", random.IntN(12), random.IntN(12), i)
			if i > 0 && random.IntN(4) == 0 {
				must(t, os.MkdirAll(filepath.Dir(filepath.Join(k.Plain, name)), 0o755))
				must(t, os.Link(filepath.Join(k.Plain, files[random.IntN(i)]), filepath.Join(k.Plain, name)))
			} else {
				// Sizes around every boundary, from a cell to the window that verification reads.
				put(t, k.Plain, name, noise(uint64(i), max(0, 1<<random.IntN(21)+random.IntN(35)-17)))
			}
			files = append(files, name)
		}
		want := plainState(t, k.Plain)
		o := Options{batchFiles: 1 + random.IntN(300)}
		must(t, k.run(o))
		k.checkDone(t, want)
		out := task{Op: "export", Plain: k.Plain + ".out", Store: k.Store}
		must(t, out.run(o))
		out.checkDone(t, want)
		must(t, errors.Join(os.RemoveAll(k.Plain), os.RemoveAll(k.Store), os.RemoveAll(out.Plain)))
	}
}

func TestHolesAndAccessTimesAreKept(t *testing.T) {
	dir := testenv.LoopFS(t, loopfs.Ext4, 64<<20, "-b4096").Dir
	k := newTask(t, "import", dir, dir)
	put(t, k.Plain, "sparse", []byte("head"))
	path, atime := filepath.Join(k.Plain, "sparse"), time.Unix(1e9, 5)
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	_, err = f.WriteAt([]byte("middle"), 1<<39)
	must(t, errors.Join(err, f.Truncate(1<<40), f.Close(), os.Chtimes(path, atime, time.Time{})))

	out := task{Op: "export", Plain: k.Plain + ".out", Store: k.Store}
	must(t, errors.Join(k.run(Options{}), out.run(Options{})))
	for _, root := range []string{k.Plain, k.data(), out.Plain} {
		var st unix.Stat_t
		must(t, unix.Stat(filepath.Join(root, "sparse"), &st))
		if st.Size < 1<<40 || st.Blocks*512 > 32<<10 || st.Atim.Nano() != atime.UnixNano() {
			t.Errorf("in %s: size %d, %d blocks, access time %v", root, st.Size, st.Blocks, st.Atim)
		}
	}
	f, err = os.Open(filepath.Join(out.Plain, "sparse"))
	must(t, err)
	defer release(f)
	got := make([]byte, 8)
	if _, err := f.ReadAt(got, 1<<39-1); string(got) != "\x00middle\x00" {
		t.Errorf("read %q, %v", got, err)
	}
}

func TestPathLongerThanPathMax(t *testing.T) {
	scratchDir := scratch(t)
	k := newTask(t, "move", scratchDir, scratchDir)
	must(t, os.Mkdir(k.Plain, 0o700))
	deep := strings.Repeat(strings.Repeat("d", 250)+"/", 20)
	root, err := os.OpenRoot(k.Plain)
	must(t, err)
	defer release(root)
	must(t, errors.Join(root.MkdirAll(deep, 0o700), root.WriteFile(deep+"file", []byte("deep"), 0o600)))
	must(t, k.run(Options{}))
	k.Op = "export"
	must(t, k.run(Options{}))
	if got, err := root.ReadFile(deep + "file"); string(got) != "deep" {
		t.Errorf("read %q, %v", got, err)
	}
}

func TestWarnings(t *testing.T) {
	dir := testenv.LoopFS(t, loopfs.Ext4, 32<<20).Dir
	k, _ := readyTask(t, "move", dir, dir)
	in := func(name string) string { return filepath.Join(k.Plain, name) }
	put(t, dir, "wal/segment", []byte("outside"))
	put(t, k.Plain, pidFile, []byte("2147483647\n"))
	must(t, errors.Join(
		os.Symlink(dir+"/wal", in("pg_wal")), os.Symlink("../../wal", in("base/up")), os.Symlink(in("base"), in("self")),
		os.Link(in("pair"), dir+"/third"), unix.Setxattr(in("PG_VERSION"), "user.note", []byte("x"), 0),
	))
	var warnings []string
	must(t, k.run(Options{Warn: func(w string) { warnings = append(warnings, w) }}))
	all := strings.Join(warnings, "\n")
	want := []string{
		"pg_wal leads out of the tree", "base/up leads out of the tree", "only if the volume is mounted on " + k.Plain,
		"pair has a hard link from outside", "PG_VERSION (user.note) are not kept", "stale postmaster.pid",
	}
	for _, words := range want {
		if !strings.Contains(all, words) || len(warnings) != len(want) {
			t.Fatalf("want %d warnings, one with %q, and got\n%s", len(want), words, all)
		}
	}
	if !exists(dir+"/wal/segment") || !exists(dir+"/third") {
		t.Error("the move reached outside its tree")
	}
}

func TestFileSystemRootsKeepTheirLostAndFound(t *testing.T) {
	disk := testenv.LoopFS(t, loopfs.Ext4, 32<<20)
	k := newTask(t, "move", disk.Dir, scratch(t))
	k.Plain = disk.Dir
	put(t, k.Plain, "file", []byte("content"))
	want := plainState(t, k.Plain)
	must(t, k.run(Options{}))
	if exists(filepath.Join(k.data(), lostAndFound)) {
		t.Error("lost+found was imported, and would stop initdb")
	}
	k.Op = "export"
	must(t, k.run(Options{}))
	want.check(t, "export", plainState(t, k.Plain))
}

// Each refusal must come before anything has changed on either side.
func TestRefusals(t *testing.T) {
	for name, c := range map[string]struct {
		op      string
		code    failure.Code
		words   string
		prepare func(*testing.T, *task, *Options)
	}{
		"a store that holds data": {"move", 1, "is not empty", func(t *testing.T, k *task, _ *Options) {
			put(t, k.data(), "other", nil)
		}},
		"a directory that holds data": {"export", 1, "is not empty", func(t *testing.T, k *task, _ *Options) {
			put(t, k.Plain, "other", nil)
		}},
		"a store inside the source": {"move", 1, "lies inside", func(_ *testing.T, k *task, _ *Options) {
			k.Plain = filepath.Dir(k.Store)
		}},
		"a source inside the store": {"move", 1, "lies inside", func(_ *testing.T, k *task, _ *Options) {
			k.Plain = k.data()
		}},
		"an export into the store": {"export", 1, "lies inside", func(_ *testing.T, k *task, _ *Options) {
			k.Plain = filepath.Join(k.data(), "out")
		}},
		"a live pid": {"import", 4, "seems to be running", func(t *testing.T, k *task, _ *Options) {
			put(t, k.Plain, "base/"+pidFile, fmt.Appendf(nil, "%d\r\n", os.Getpid()))
		}},
		"a file open for writing": {"move", 4, "open for writing", func(t *testing.T, k *task, _ *Options) {
			f, err := os.OpenFile(filepath.Join(k.Plain, "base/1/large"), os.O_RDWR, 0)
			must(t, err)
			t.Cleanup(func() { release(f) })
		}},
		"the key in the source": {"move", 1, "unlocks the volume", func(_ *testing.T, k *task, o *Options) {
			o.Secrets = []string{"", filepath.Join(k.Plain, "pair")}
		}},
		"another file system in the source": {"move", 1, "another file system", func(t *testing.T, k *task, _ *Options) {
			point := filepath.Join(k.Plain, "empty")
			must(t, unix.Mount("tmpfs", point, "tmpfs", 0, ""))
			t.Cleanup(func() { must(t, unix.Unmount(point, 0)) })
		}},
		"another user's link in the path": {"move", 1, "another user", func(t *testing.T, k *task, _ *Options) {
			must(t, errors.Join(os.Symlink(k.Plain, k.Plain+".link"), os.Lchown(k.Plain+".link", 1000, 1000)))
			k.Plain += ".link/base"
		}},
		"a name that tdefs needs": {"export", 1, "needs for itself", func(t *testing.T, k *task, _ *Options) {
			put(t, k.data(), exportJournal, nil)
			must(t, os.Mkdir(k.Plain, 0o700))
		}},
		"a directory in use": {"move", 4, "in use", func(t *testing.T, k *task, _ *Options) {
			f, err := os.Open(k.Plain)
			must(t, err)
			t.Cleanup(func() { release(f) })
			must(t, unix.Flock(int(f.Fd()), unix.LOCK_SH))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.NeedRoot(t)
			dir := scratch(t)
			k, _ := readyTask(t, c.op, dir, dir)
			var o Options
			c.prepare(t, &k, &o)
			before := plainState(t, dir)
			refused(t, k.run(o), c.code, c.words)
			before.check(t, "after the refusal", plainState(t, dir))
		})
	}
}

func TestOwnLinksInThePathAreFollowed(t *testing.T) {
	dir := scratch(t)
	k, want := readyTask(t, "import", dir, dir)
	must(t, errors.Join(os.Symlink(k.Plain+"/base", dir+"/absolute"), os.Symlink("absolute/..", dir+"/relative")))
	t.Chdir(dir)
	must(t, task{Op: "import", Plain: "./relative/", Store: k.Store}.run(Options{}))
	k.checkDone(t, want)
}

func TestExportNamesADamagedFile(t *testing.T) {
	dir := scratch(t)
	k, want := readyTask(t, "export", dir, dir)
	put(t, k.data(), "base/dropped-in", []byte("plain text"))
	refused(t, k.run(Options{}), failure.Damage, "base/dropped-in")
	must(t, os.Remove(filepath.Join(k.data(), "base/dropped-in")))
	must(t, k.run(Options{}))
	want["base"] = storedState(t, k)["base"] // the test has changed its time
	k.checkDone(t, want)
}

func TestWithoutRoot(t *testing.T) {
	testenv.NeedRoot(t)
	const user = 54321
	dir := scratch(t)
	k, _ := readyTask(t, "move", dir, dir)
	giveAway := func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Lchown(path, user, user))
	}
	must(t, filepath.WalkDir(dir, giveAway))
	run := func() testenv.Result {
		cmd := k.command(t)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
		return testenv.TryCommand(t, cmd)
	}

	must(t, os.Chown(filepath.Join(k.Plain, "pair"), 0, 0))
	if r := run(); r.Code != 1 || !strings.Contains(r.Stderr, "cannot keep the owner") {
		t.Fatalf("got %+v", r)
	}
	must(t, os.Chown(filepath.Join(k.Plain, "pair"), user, user))
	want := plainState(t, k.Plain)
	for _, k.Op = range []string{"move", "export"} {
		if r := run(); r.Code != 0 {
			t.Fatalf("%s: %+v", k.Op, r)
		}
		k.checkDone(t, want)
	}
}

// syncfs never reaches a FUSE daemon, so here each file and directory is synced by itself.
func TestToAndFromAnotherMount(t *testing.T) {
	testenv.NeedFUSE(t)
	dir := scratch(t)
	other := testenv.NewVolumeAt(t, filepath.Join(dir, "other"))
	other.Mount()
	out, want := readyTask(t, "export", dir, dir)
	out.Plain = other.Path("tree")
	out.interrupt(t, "published", 6)
	must(t, out.run(Options{}))
	out.checkDone(t, want)

	back := newTask(t, "move", dir, dir)
	back.Plain = out.Plain
	back.interrupt(t, "source deleted", 6)
	must(t, back.run(Options{}))
	back.checkDone(t, want)
}

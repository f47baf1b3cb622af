package transfer

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

const childVariable = "TDEFS_TEST_TRANSFER"

var (
	must     = testenv.Must
	testKeys = func() *keys.Set {
		set, err := keys.NewSet(keys.ID{1}, blockcipher.AES256XTS, keys.ID{2}, map[keys.ID][]byte{{2}: bytes.Repeat([]byte{7}, 32)})
		if err != nil {
			panic(err)
		}
		return set
	}()
)

func TestMain(m *testing.M) {
	if spec := os.Getenv(childVariable); spec != "" {
		runChild(spec)
	}
	testenv.Main(m)
}

// A task is one command, which a test runs in its own process or in a child.
type task struct {
	Op           string // import, move or export
	Plain, Store string
	KillAt       int64 // the child kills itself after this many steps
}

func (k task) run(o Options) (err error) {
	store, err := store.Open(k.Store)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	if o.batchFiles == 0 {
		o.batchFiles = 3
	}
	if k.Op == "export" {
		if err = store.LockReadOnly(); err == nil {
			_, err = Export(context.Background(), store, testKeys, k.Plain, o)
		}
	} else if err = store.LockForImport(); err == nil {
		_, err = bringIn(context.Background(), k.Plain, store, testKeys, o, k.Op == "move")
	}
	return err
}

func runChild(spec string) {
	var k task
	err := json.Unmarshal([]byte(spec), &k)
	if err == nil {
		var steps atomic.Int64
		err = k.run(Options{afterStep: func(string) {
			if steps.Add(1) == k.KillAt {
				_ = unix.Kill(os.Getpid(), unix.SIGKILL)
				select {}
			}
		}})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(int(failure.CodeOf(err)))
}

func (k task) command(t *testing.T) *exec.Cmd {
	spec, err := json.Marshal(k)
	must(t, err)
	cmd := exec.Command("/proc/self/exe") // which any user can run, wherever it lies
	cmd.Dir = "/"
	cmd.Env = append(os.Environ(), childVariable+"="+string(spec))
	return cmd
}

// killedAt runs the task in a child, and reports whether it got far enough to be killed.
func (k task) killedAt(t *testing.T, step int64) bool {
	t.Helper()
	k.KillAt = step
	r := testenv.TryCommand(t, k.command(t))
	if r.Code > 0 {
		t.Fatalf("%s, to be killed at step %d, failed: %s", k.Op, step, r.Output())
	}
	return r.Code < 0
}

// interrupt cancels the task at the nth step of a kind.
func (k task) interrupt(t *testing.T, step string, n int64) {
	t.Helper()
	store, err := store.Open(k.Store)
	must(t, err)
	defer func() { must(t, store.Close()) }()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	o := Options{batchFiles: 1, afterStep: nth(step, n, cancel)}
	if k.Op == "export" {
		_, err = Export(ctx, store, testKeys, k.Plain, o)
	} else {
		_, err = bringIn(ctx, k.Plain, store, testKeys, o, k.Op == "move")
	}
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("%s was not interrupted: %v", k.Op, err)
	}
}

// nth returns a hook that acts at the nth step of a kind.
func nth(step string, n int64, act func()) func(string) {
	var seen atomic.Int64
	return func(name string) {
		if name == step && seen.Add(1) == n {
			act()
		}
	}
}

func (k task) data() string { return filepath.Join(k.Store, store.DataName) }

// newTask makes an empty store, and names a plain directory that does not exist yet.
func newTask(t *testing.T, op, plainParent, storeParent string) task {
	t.Helper()
	name := fmt.Sprint(rand.Uint64())
	k := task{Op: op, Plain: filepath.Join(plainParent, "plain"+name), Store: filepath.Join(storeParent, "store"+name)}
	must(t, store.Create(k.Store, nil, func(path string) (keys.ID, error) {
		return testKeys.Volume(), os.WriteFile(path, []byte("{}"), 0o600)
	}))
	return k
}

// readyTask is newTask with the sample tree in its source.
func readyTask(t *testing.T, op, plainParent, storeParent string) (task, state) {
	t.Helper()
	k := newTask(t, "move", plainParent, storeParent)
	makeSample(t, k.Plain)
	want := plainState(t, k.Plain)
	if op == "export" {
		must(t, k.run(Options{batchFiles: batchFiles}))
		must(t, os.Remove(k.Plain))
	}
	k.Op = op
	return k, want
}

// scratch returns a directory in memory if it can, where no other test's writes slow the syncs.
func scratch(t *testing.T) string {
	dir := testenv.TempDir(t)
	if os.Geteuid() == 0 {
		_ = unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755") // the disk will do otherwise
	}
	return dir
}

func noise(seed uint64, size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(b) // never fails
	return b
}

func put(t *testing.T, root, name string, content []byte) {
	t.Helper()
	path := filepath.Join(root, name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, content, 0o600))
}

// makeSample builds a small tree with one of everything.
func makeSample(t *testing.T, root string) {
	t.Helper()
	in := func(name string) string { return filepath.Join(root, name) }
	for name, size := range map[string]int{
		controlFile: 8192, "PG_VERSION": 3, "base/1/empty": 0, "base/1/odd": 5001, "base/1/large": compareSize + 17,
		"base/2/linked": 20_000, "base/2/new\nline \xff": 16, "frozen/file": 100, "pair": 9,
	} {
		put(t, root, name, noise(uint64(size), size))
	}
	sparse, err := os.Create(in("base/2/sparse"))
	must(t, err)
	_, err = sparse.WriteAt(noise(1, 8192), 64<<10)
	must(t, errors.Join(err, sparse.Truncate(160<<10+5), sparse.Close()))
	must(t, errors.Join(
		os.Link(in("base/2/linked"), in("base/1/linked")), os.Link(in("base/2/linked"), in("linked")),
		os.Link(in("pair"), in("global/pair")),
		os.Symlink("base/1", in("symlink")), os.Link(in("symlink"), in("global/symlink")),
		unix.Mkfifo(in("fifo"), 0o640), os.MkdirAll(in("empty/nested"), 0o750),
	))
	clock := time.Date(2020, 1, 2, 3, 4, 5, 6, time.UTC)
	must(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		clock = clock.Add(time.Hour + 1)
		if err == nil && os.Geteuid() == 0 {
			err = os.Lchown(path, 1000+len(filepath.Base(path))%3, 2000)
		}
		stamp := unix.NsecToTimespec(clock.UnixNano())
		return errors.Join(err, unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW))
	}))
	must(t, errors.Join(unix.Chmod(in("base/1/odd"), 0o6750), unix.Chmod(in("frozen/file"), 0o400), unix.Chmod(root, 0o750)))
	if os.Geteuid() == 0 { // anyone else could not clean up
		must(t, unix.Chmod(in("frozen"), 0o2555))
	}
}

// A node is all that a transfer must keep of a name.
type node struct {
	content   string // type, and digest or target
	attrs     string
	firstName string // of its inode
}

// A state describes a tree by its paths.
type state map[string]node

func plainState(t *testing.T, root string) state {
	t.Helper()
	return readState(t, root, os.ReadFile)
}

func storedState(t *testing.T, k task) state {
	t.Helper()
	return readState(t, k.data(), func(path string) ([]byte, error) {
		backing, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer release(backing)
		f, err := cryptfile.Open(cryptfile.OS(backing), testKeys)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		content := make([]byte, f.Size())
		return content, readFull(f, content, 0)
	})
}

func readState(t *testing.T, root string, read func(string) ([]byte, error)) state {
	t.Helper()
	s, names := state{}, map[uint64]string{}
	must(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		name, _ := filepath.Rel(root, path)
		switch {
		case name == "." && errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil:
			return err
		case name == exportJournal+stagingSuffix:
			s[name] = node{}
			return fs.SkipDir
		}
		st := info.Sys().(*syscall.Stat_t)
		if names[st.Ino] == "" {
			names[st.Ino] = name
		}
		var content []byte
		if info.Mode().IsRegular() {
			content, err = read(path)
		} else if target, err := os.Readlink(path); err == nil {
			content = []byte(target)
		}
		s[name] = node{
			content:   fmt.Sprintf("%v %d %x", info.Mode().Type(), len(content), sha256.Sum256(content)),
			attrs:     fmt.Sprintf("%o %d:%d %v", st.Mode, st.Uid, st.Gid, st.Mtim),
			firstName: names[st.Ino],
		}
		return err
	}))
	return s
}

func (want state) check(t *testing.T, what string, got state) {
	t.Helper()
	all := maps.Clone(want)
	maps.Copy(all, got)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if got[name] != want[name] {
			t.Fatalf("%s: %q is\n%+v, want\n%+v", what, name, got[name], want[name])
		}
	}
}

// checkDone checks both sides of a finished task, and that it left nothing of its own.
func (k task) checkDone(t *testing.T, want state) {
	t.Helper()
	want.check(t, "store", storedState(t, k))
	if k.Op == "move" {
		state{".": want["."]}.check(t, "emptied source", plainState(t, k.Plain))
	} else {
		want.check(t, "plain directory", plainState(t, k.Plain))
	}
	if left, _ := filepath.Glob(filepath.Join(k.Store, "import*")); len(left) > 0 {
		t.Fatalf("left behind: %v", left)
	}
}

// refused checks an error's exit code and wording, and that it has a hint.
func refused(t *testing.T, err error, code failure.Code, words string) {
	t.Helper()
	if failure.CodeOf(err) != code || !strings.Contains(err.Error(), words) || failure.HintOf(err) == "" {
		t.Fatalf("got %v (code %d, hint %q), want code %d and %q", err, failure.CodeOf(err), failure.HintOf(err), code, words)
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

package restarttest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestWhatIsOpenComesThrough(t *testing.T) {
	eachReplacement(t, func(t *testing.T, replace func(*rig)) {
		r := newRig(t, "--metrics", "127.0.0.1:0")
		must(t, unix.Mkdir(r.Path("dir"), 0o755))
		const names = 300
		for i := range names {
			must(t, unix.Mkfifo(r.Path(fmt.Sprintf("dir/%0200d", i)), 0o600))
		}
		listing := open(t, r.Path("dir"), unix.O_RDONLY)
		first, err := listing.Readdirnames(10)
		must(t, err)

		locked := open(t, r.Path("locked"), unix.O_RDWR|unix.O_CREAT)
		must(t, errors.Join(locked.Truncate(8192), unix.Flock(int(locked.Fd()), unix.LOCK_EX)))
		mapped, err := unix.Mmap(int(locked.Fd()), 0, 8192, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		must(t, err)
		defer unix.Munmap(mapped) //nolint:errcheck // it is mapped
		copy(mapped, "before")

		must(t, os.WriteFile(r.Path("gone"), []byte("content"), 0o644))
		must(t, unix.Mkdir(r.Path("gone-dir"), 0o755))
		nameless := []*os.File{
			open(t, r.Path("gone"), unix.O_PATH), open(t, r.Path("gone-dir"), unix.O_PATH), open(t, r.Dir, unix.O_TMPFILE|unix.O_RDWR),
		}
		must(t, errors.Join(unix.Unlink(r.Path("gone")), unix.Rmdir(r.Path("gone-dir"))))
		var want []string
		for _, file := range nameless {
			want = append(want, describe(file))
		}
		check := heldFiles(r)

		replace(r)

		check("afterwards")
		for i, file := range nameless {
			if got := describe(file); got != want[i] {
				t.Errorf("%s is %s, and was %s", file.Name(), got, want[i])
			}
		}
		rest, err := listing.Readdirnames(0)
		must(t, err)
		if all := append(first, rest...); len(all) != names || len(slices.Compact(slices.Sorted(slices.Values(all)))) != names {
			t.Errorf("the listing has %d names, or one twice", len(all))
		}
		other := open(t, locked.Name(), unix.O_RDONLY)
		if err := unix.Flock(int(other.Fd()), unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			t.Errorf("a second lock: %v", err)
		}
		copy(mapped[4096:], "after")
		must(t, unix.Msync(mapped, unix.MS_SYNC))
		content := make([]byte, 8192)
		if _, err := open(t, locked.Name(), unix.O_RDONLY|unix.O_DIRECT).Read(content); err != nil || !bytes.Equal(content, mapped) {
			t.Errorf("the file differs from its mapping: %v", err)
		}
		if inUse, err := r.store.InUse(); !inUse {
			t.Errorf("the store is not locked: %v", err)
		}
		status := r.status()
		page := scrape(t, status.Metrics)
		if !strings.Contains(page, fmt.Sprintf("\ntdefs_restarts_total %d\n", status.Restarts)) ||
			!strings.Contains(page, fmt.Sprintf("\ntdefs_reloads_total %d\n", status.Reloads)) || status.Restarts+status.Reloads == 0 {
			t.Errorf("the metrics do not count %+v", status)
		}
	})
}

func scrape(t *testing.T, address string) string {
	response, err := http.Get("http://" + address + "/metrics")
	must(t, err)
	page, err := io.ReadAll(response.Body)
	must(t, errors.Join(err, response.Body.Close()))
	return string(page)
}

func TestARekeyComesThrough(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var files []*os.File
	for i := range 2 {
		files = append(files, open(t, r.Path(fmt.Sprint(i)), unix.O_RDWR|unix.O_CREAT))
		_, err := files[i].Write(bytes.Repeat([]byte{byte(i + 1)}, 100_000))
		must(t, err)
	}
	state := func() (all string) {
		for _, file := range files {
			var st unix.Statx_t
			must(t, unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_INO, &st))
			all += fmt.Sprintln(st.Ino, describe(file))
		}
		return all
	}
	want := state()
	tdefs := func(command ...string) string {
		return testenv.Run(t, r.Binary, append(command, "--key-file", r.KeyFile, r.Store)...)
	}
	changesTheStore := []uint32{unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_FSYNC, unix.SYS_SENDMSG, unix.SYS_UNLINKAT}
	for n := 1; ; n++ {
		server := r.status().PID
		killed := r.during(nth(n, func(s step) bool { return s.pid == server && slices.Contains(changesTheStore, s.call) }), func() { tdefs("rekey") })
		if got := state(); got != want {
			t.Fatalf("killed at step %d:\n%swant\n%s", n, got, want)
		}
		if len(killed) == 0 {
			t.Logf("%d steps", n-1)
			break
		}
	}
	// At this rate it takes two seconds, unless it is held up for good.
	slow := testenv.Start(t, exec.Command(r.Binary, "rekey", "--rate", "100K", "--key-file", r.KeyFile, r.Store))
	testenv.Eventually(t, "the copy", func() bool {
		copies, _ := os.ReadDir(filepath.Join(r.Store, "staging")) // it is not there at first
		return len(copies) > 0 || !slow.Running()
	})
	r.reload()
	must(t, slow.Wait(testenv.Timeout))
	// With the old keys gone, the files can be read only if the keeper has the new one.
	tdefs("key", "prune")
	r.kill(r.status().PID)
	if got := state(); got != want {
		t.Errorf("after the prune:\n%swant\n%s", got, want)
	}
}

// failingRig returns a volume whose disk takes no more blocks while full is in
// force, though its file system has room: a sparse image on a tmpfs.
func failingRig(t *testing.T) (r *rig, full func(do func())) {
	testenv.NeedLoop(t, loopfs.Ext4)
	memory := testenv.TempDir(t)
	must(t, unix.Mount("tmpfs", memory, "tmpfs", 0, "size=48m"))
	disk, err := loopfs.New(memory, loopfs.Ext4, 256<<20, "-O", "^has_journal", "-b", "4096")
	must(t, err)
	t.Cleanup(func() { must(t, disk.Close()) })
	return newRigAt(t, disk.Dir), func(do func()) {
		ballast := filepath.Join(memory, "ballast")
		if err := os.WriteFile(ballast, make([]byte, 48<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
			t.Fatalf("filling the tmpfs: %v", err)
		}
		do()
		must(t, os.Remove(ballast))
	}
}

func dirtyFile(r *rig) *os.File {
	file := open(r.t, r.Path("file"), unix.O_RDWR|unix.O_CREAT)
	_, err := file.Write(make([]byte, 1<<20))
	must(r.t, err)
	return file
}

func expectOneFailure(t *testing.T, file *os.File) {
	t.Helper()
	if first, second := file.Sync(), file.Sync(); first == nil || second != nil {
		t.Errorf("the next two syncs returned %v and %v", first, second)
	}
}

func TestAFailedSyncIsNotForgotten(t *testing.T) {
	eachReplacement(t, func(t *testing.T, replace func(*rig)) {
		r, full := failingRig(t)
		file := dirtyFile(r)
		other := open(t, file.Name(), unix.O_RDWR)
		full(func() {
			if other.Sync() == nil {
				t.Fatal("the disk did not fail")
			}
		})
		replace(r)
		expectOneFailure(t, file)
	})
}

func TestAFailureThatOnlyTheDeadServerSawIsReported(t *testing.T) {
	t.Parallel()
	r, full := failingRig(t)
	file := dirtyFile(r)
	// This takes the kernel's one report, as a server would that died before it could act on it.
	full(func() {
		backing := open(t, r.Backing("file"), unix.O_RDONLY)
		if backing.Sync() == nil {
			t.Fatal("the disk did not fail")
		}
		must(t, backing.Close())
	})
	r.kill(r.status().PID)
	expectOneFailure(t, file)
}

func TestSystemdHearsOfANewKeeper(t *testing.T) {
	address := filepath.Join(testenv.TempDir(t), "notify")
	socket, err := net.ListenPacket("unixgram", address)
	must(t, err)
	defer socket.Close() //nolint:errcheck // only read
	must(t, socket.SetReadDeadline(time.Now().Add(testenv.Timeout)))
	t.Setenv("NOTIFY_SOCKET", address)
	v := testenv.MountedVolume(t)
	testenv.KillProcess(t, v.Daemon().KeeperPID)
	message := make([]byte, 4096)
	var n int
	for range 2 {
		n, _, err = socket.ReadFrom(message)
		must(t, err)
	}
	daemon := v.Daemon()
	if want := fmt.Sprintf("MAINPID=%d\n", daemon.KeeperPID); string(message[:n]) != want {
		t.Errorf("got %q, want %q", message[:n], want)
	}
	must(t, unix.Kill(daemon.KeeperPID, unix.SIGTERM))
	testenv.Eventually(t, "the unmount", func() bool { return !testenv.Mounted(t, v.Dir) })
}

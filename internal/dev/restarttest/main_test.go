package restarttest

import (
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/daemon"
	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/dev/fusemount"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/store"
)

func TestMain(m *testing.M) {
	if slices.Contains(os.Args, daemon.ServerCommand) {
		os.Exit(1) // one test hands a mount to this program
	}
	testenv.Main(m)
}

var must = testenv.Must

// A rig is a volume mounted in the background, under a killer.
type rig struct {
	*testenv.Volume
	*killer
	t     *testing.T
	store *store.Store
	group int
}

func newRig(t *testing.T, flags ...string) *rig {
	// Syncing a file system that other tests are writing to would take most of the time.
	return newRigAt(t, testenv.LoopFS(t, "ext4", 64<<20).Dir, flags...)
}

func newRigAt(t *testing.T, dir string, flags ...string) *rig {
	testenv.NeedRoot(t)
	testenv.NeedFUSE(t)
	r := &rig{t: t, Volume: testenv.NewVolumeAt(t, filepath.Join(dir, "store"))}
	cmd := exec.Command(r.Binary, append(append([]string{"mount", "--key-file", r.KeyFile}, flags...), r.Store, r.Dir)...)
	var err error
	r.killer = watch(t, func() { err = cmd.Run() })
	must(t, err)
	r.store, err = store.Open(r.Store)
	must(t, err)
	r.group, err = unix.Getpgid(r.status().PID)
	must(t, err)
	t.Cleanup(func() {
		must(t, fusemount.KillGroup(r.group))
		must(t, r.store.Close())
		if log := r.log(); t.Failed() {
			t.Log(log[max(0, len(log)-4000):])
		}
	})
	return r
}

func (r *rig) log() string {
	log, _ := os.ReadFile(filepath.Join(r.Store, "tdefs.log")) // the disk may have failed
	return string(log)
}

// status waits until the mount has two processes, neither of them among the dead.
func (r *rig) status(dead ...map[int]bool) (status control.Status) {
	r.t.Helper()
	testenv.Eventually(r.t, "a whole pair", func() bool {
		var err error
		status, err = control.Get[control.Status](r.t.Context(), control.NewClient(r.store.Dir()), "/status")
		must(r.t, err)
		return status.KeeperPID != 0 && (len(dead) == 0 || !dead[0][status.PID] && !dead[0][status.KeeperPID])
	})
	return status
}

func (r *rig) kill(pid int) {
	r.t.Helper()
	testenv.KillProcess(r.t, pid)
	r.status(map[int]bool{pid: true})
}

func (r *rig) reload() { testenv.Run(r.t, r.Binary, "reload", r.Dir) }

// replacements are the ways in which a mount gets a new server. After the first,
// all state has passed through a new keeper too.
var replacements = map[string]func(*rig){
	"kill":              func(r *rig) { r.kill(r.status().PID) },
	"reload":            (*rig).reload,
	"keeper, server":    func(r *rig) { r.kill(r.status().KeeperPID); r.kill(r.status().PID) },
	"reload, then kill": func(r *rig) { r.reload(); r.kill(r.status().PID) },
}

func eachReplacement(t *testing.T, test func(t *testing.T, replace func(*rig))) {
	t.Parallel()
	for name, replace := range replacements {
		t.Run(name, func(t *testing.T) { test(t, replace) })
	}
}

// expectNoLeak waits until neither process has a deleted file of the store open,
// which takes exact counts of the kernel's lookups and handles.
func (r *rig) expectNoLeak() {
	r.t.Helper()
	status := r.status()
	testenv.Eventually(r.t, "the deleted files to be closed", func() bool {
		for _, pid := range []int{status.PID, status.KeeperPID} {
			links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // the pattern is well formed
			for _, link := range links {
				// The files that are made ahead have never had a name, and nobody else holds them.
				target, _ := os.Readlink(link) // it may have been closed
				if strings.Contains(target, "/store/data/") && (pid == status.KeeperPID || !strings.Contains(target, "/#")) {
					return false
				}
			}
		}
		return true
	})
}

// open returns a descriptor that is closed, at the latest, when the test ends.
func open(t *testing.T, path string, flags int) *os.File {
	t.Helper()
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o644)
	must(t, err)
	file := os.NewFile(uintptr(fd), path)
	t.Cleanup(func() { _ = file.Close() })
	return file
}

// describe asks the server about what a descriptor leads to. No path is involved,
// so the kernel cannot make up for a lost node by looking it up again.
func describe(file *os.File) string {
	var st unix.Statx_t
	if err := unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &st); err != nil {
		return err.Error()
	}
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return fmt.Sprintf("mode %o, %d links", st.Mode, st.Nlink)
	}
	fd, err := unix.Open(fmt.Sprintf("/proc/self/fd/%d", file.Fd()), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err.Error()
	}
	defer unix.Close(fd)                           //nolint:errcheck // only read
	_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED) // only advice
	content := make([]byte, st.Size+1)
	n, err := unix.Read(fd, content)
	return fmt.Sprintf("mode %o, %d links, %d bytes, sum %08x, %v", st.Mode, st.Nlink, st.Size, crc32.ChecksumIEEE(content[:max(n, 0)]), err)
}

package csi_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/csirig"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/mount"
)

// newCgroup makes a cgroup for the test, and ends what is left in it.
func newCgroup(t testing.TB) string {
	table, err := mount.ReadTable()
	testenv.Must(t, err)
	i := slices.IndexFunc(table, func(m mount.Entry) bool { return m.Type == "cgroup2" })
	if i < 0 {
		testenv.Missing(t, "cgroup v2 is not mounted")
	}
	dir, err := os.MkdirTemp(table[i].Point, "tdefs-test-")
	testenv.Must(t, err)
	t.Cleanup(func() {
		killCgroup(t, dir)
		testenv.Eventually(t, "the cgroup to empty", func() bool { return unix.Rmdir(dir) == nil })
	})
	return dir
}

func killCgroup(t testing.TB, dir string) {
	testenv.Must(t, os.WriteFile(dir+"/cgroup.kill", []byte("1"), 0))
}

// A pod is a driver in a cgroup and a mount namespace of its own, run from an
// image, beside a process that stands for the node's init.
type pod struct {
	*csirig.Driver
	t             testing.TB
	cgroup, image string
	mounts        string // the cgroup of the mounts
	init          int
}

func newPod(t testing.TB) *pod {
	p := &pod{Driver: csirig.New(t), t: t, cgroup: newCgroup(t), mounts: newCgroup(t)}
	testenv.Must(t, unix.Mount(p.Dir, p.Dir, "", unix.MS_BIND, ""))
	testenv.Must(t, unix.Mount("", p.Dir, "", unix.MS_SHARED, ""))
	init := exec.Command("sleep", "infinity")
	init.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP}
	p.init = testenv.Start(t, init).Pid()
	p.Flags = append(p.Flags, "--host-pid", strconv.Itoa(p.init), "--host-cgroup", p.mounts)
	return p
}

// start runs an image whose tdefs differs from that of any other release.
func (p *pod) start(release string) {
	p.image = testenv.TempDir(p.t)
	p.Program = p.image + "/tdefs-csi"
	testenv.Run(p.t, "sh", "-ec", `cp "$1" "$2" "$3"; echo "$4" >>"$3/tdefs"`, "sh", csirig.Binary(p.t), testenv.Binary(p.t), p.image, release)
	cgroup, err := os.Open(p.cgroup)
	testenv.Must(p.t, err)
	defer cgroup.Close() //nolint:errcheck // only a handle
	p.Attributes = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS, UseCgroupFD: true, CgroupFD: int(cgroup.Fd())}
	p.Start()
}

// delete ends the pod as a container runtime does.
func (p *pod) delete() {
	killCgroup(p.t, p.cgroup)
	p.Kill()
	testenv.Must(p.t, os.RemoveAll(p.image))
	p.cgroup = newCgroup(p.t)
}

func TestAMountOutlivesTheDriversPod(t *testing.T) {
	p := newPod(t)
	p.start("1")
	c := p.Published("db")
	reader := c.ForPod("reader")
	reader.ReadOnly = true
	testenv.Must(t, reader.Publish())
	if err := os.WriteFile(reader.Target+"/file", nil, 0o600); !errors.Is(err, unix.EROFS) {
		t.Errorf("outside the driver's namespace, a write to a read-only mount: %v", err)
	}
	for _, kind := range []string{"mnt", "net", "ipc", "uts", "cgroup"} {
		ns := func(pid int) string { return testenv.Run(t, "readlink", fmt.Sprintf("/proc/%d/ns/%s", pid, kind)) }
		if got, want := ns(c.Daemon().PID), ns(p.init); got != want {
			t.Errorf("the daemon is in %s, and the node in %s", got, want)
		}
		if ns(p.Process.Pid()) == ns(p.init) {
			t.Errorf("the driver itself has entered the node's %s namespace", kind)
		}
	}
	open, err := os.Create(c.Target + "/row")
	testenv.Must(t, err)
	defer open.Close() //nolint:errcheck // closed below unless the test fails
	write := func() {
		t.Helper()
		_, err := open.WriteAt([]byte(row), 0)
		testenv.Must(t, errors.Join(err, open.Sync()))
	}

	p.delete()
	write()
	p.start("2")
	testenv.Eventually(t, "the upgrade of the mount", func() bool {
		write()
		return strings.Contains(p.Log(), "upgraded") || strings.Contains(p.Log(), "old program")
	})
	if program := testenv.Run(t, "tail", "-c2", fmt.Sprintf("/proc/%d/exe", c.Daemon().PID)); program != "2\n" {
		t.Errorf("release %q serves the mount", program)
	}
	p.delete()
	write()
	testenv.Must(t, open.Close())
	p.start("2")
	checkRow(t, reader.Target)
	testenv.Must(t, errors.Join(c.Unpublish(), reader.Unpublish(), c.Delete()))
	checkNothingLeft(t, p.Driver)
}

func TestADriverWhoseMountsWouldDieRefusesToStart(t *testing.T) {
	d := csirig.New(t)
	d.Flags = []string{"--host-pid", strconv.Itoa(os.Getpid()), "--host-cgroup", d.Dir + "/none"}
	if r := testenv.TryCommand(t, d.Command()); r.Code != 2 || !strings.Contains(r.Stderr, "hostPID") {
		t.Errorf("exit code %d\n%s", r.Code, r.Stderr)
	}
}

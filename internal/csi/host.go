package csi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/volume"
)

// Host is the world outside the driver's container. Mounts are served from
// there, because a container's end takes four things from its processes: its
// cgroup is killed, so is its PID namespace, its root file system goes, and its
// mount namespace no longer tells the node's. A process cannot leave a PID
// namespace, so the pod must share the node's.
type Host struct {
	PID     int    // a process in the namespaces that mounts are to run in
	Cgroup  string // the cgroup v2 directory that they are to run in, as that process sees it
	Program string // the tdefs that is to serve them
}

const hostNamespaces = unix.CLONE_NEWNS | unix.CLONE_NEWCGROUP | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS

// A launcher runs the host's copy of tdefs on the host.
type launcher struct {
	Host
	installed string
}

// prepare checks that mounts would outlive the container, and installs the program.
func (h Host) prepare(volumes *volume.Root) (launcher, error) {
	l := launcher{h, filepath.Join(volumes.Dir, ".bin", "tdefs")}
	host := filepath.Join("/proc", strconv.Itoa(h.PID))
	if sameFile(host+"/ns/mnt", "/proc/self/ns/mnt") {
		return l, failure.New(failure.Usage, "process %d is in the driver's own container, so mounts would end with it", h.PID).
			WithHint("give the pod hostPID: true")
	}
	for _, dir := range []string{volumes.Dir, volumes.MountDir} {
		if !sameFile(dir, host+"/root"+dir) {
			return l, failure.New(failure.Usage, "%s is not the same directory for the driver and for process %d", dir, h.PID).
				WithHint("the container must be privileged, and have it as a hostPath at that same path, with Bidirectional propagation")
		}
	}
	if err := l.install(); err != nil {
		return l, fmt.Errorf("cannot install %s: %w", l.installed, err)
	}
	// What cannot work should stop the driver's pod, not the first database's.
	return l, l.run(context.Background(), "--version")
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// install replaces the host's copy if it differs. A running daemon keeps the old one.
func (l launcher) install() error {
	program, err := os.ReadFile(l.Program)
	if err != nil {
		return err
	}
	if present, _ := os.ReadFile(l.installed); bytes.Equal(present, program) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(l.installed), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(l.installed+".new", program, 0o700); err != nil {
		return err
	}
	return os.Rename(l.installed+".new", l.installed)
}

// start starts cmd as the host's tdefs. A child has the namespaces of the thread
// that forks it, so one thread enters the host's.
func (l launcher) start(cmd *exec.Cmd) error {
	cmd.Path, cmd.Args[0], cmd.Dir = l.installed, l.installed, "/"
	return onSpareThread(func() error { return l.startFromThisThread(cmd) })
}

// onSpareThread calls f on a thread that ends afterwards. The main thread will
// not do: it cannot end, and /proc/self and "kubectl exec" go by its namespaces.
func onSpareThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			done <- f()
			return
		}
		defer runtime.UnlockOSThread()
		done <- onSpareThread(f)
	}()
	return <-done
}

func (l launcher) startFromThisThread(cmd *exec.Cmd) error {
	host, err := unix.PidfdOpen(l.PID, 0)
	if err != nil {
		return fmt.Errorf("cannot find process %d: %w", l.PID, err)
	}
	defer unix.Close(host) //nolint:errcheck // only a handle
	// Threads share their root directory, which changes with the mount namespace.
	if err = unix.Unshare(unix.CLONE_FS); err == nil {
		err = unix.Setns(host, hostNamespaces)
	}
	if err != nil {
		return fmt.Errorf("cannot enter the namespaces of process %d: %w", l.PID, err)
	}
	cgroup, err := l.openCgroup()
	if err != nil {
		return failure.WithHint(err, "the node needs cgroup v2")
	}
	defer cgroup.Close() //nolint:errcheck // only a handle
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(cgroup.Fd())
	return cmd.Start()
}

func (l launcher) openCgroup() (*os.File, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(filepath.Dir(l.Cgroup), &st); err != nil || st.Type != unix.CGROUP2_SUPER_MAGIC {
		return nil, errors.Join(fmt.Errorf("%s is not in a cgroup v2 file system", l.Cgroup), err)
	}
	if err := os.MkdirAll(l.Cgroup, 0o755); err != nil {
		return nil, err
	}
	return os.Open(l.Cgroup)
}

func (l launcher) run(ctx context.Context, args ...string) error {
	var output bytes.Buffer
	cmd := exec.CommandContext(ctx, l.installed, args...)
	cmd.Stdout, cmd.Stderr = &output, &output
	err := l.start(cmd)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return fmt.Errorf("cannot run %s on the node: %w: %s", l.installed, err, bytes.TrimSpace(output.Bytes()))
	}
	return nil
}

// upgrade hands each mount that an older program serves to the installed one,
// one at a time. If that fails, the old one carries on.
func (l launcher) upgrade(ctx context.Context, volumes *volume.Root) {
	active, err := volumes.Active()
	if err != nil {
		volumes.Logger.Warn("cannot look for mounts to upgrade", "error", err)
	}
	for _, v := range active {
		unlock, err := v.Lock(ctx)
		if err != nil {
			return
		}
		if status, err := v.Daemon(ctx); err == nil && !sameFile(fmt.Sprintf("/proc/%d/exe", status.PID), l.installed) {
			if err := l.run(context.WithoutCancel(ctx), "reload", v.Point); err != nil {
				volumes.Logger.Warn("the mount keeps its old program", "volume", v.Name, "error", err)
			} else {
				volumes.Logger.Info("upgraded", "volume", v.Name, "from", status.Version)
			}
		}
		unlock()
	}
}

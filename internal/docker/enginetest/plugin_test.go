package enginetest

import (
	"crypto/rand"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/mount"
)

func (s sandbox) root() string    { return s.path("stores") }
func (s sandbox) keyFile() string { return s.path("keys/default.key") }

func (s sandbox) makeKey() {
	testenv.Must(s.t, os.MkdirAll(s.path("keys"), 0o700))
	testenv.Must(s.t, os.WriteFile(s.keyFile(), []byte(rand.Text() + rand.Text())[:32], 0o600))
}

func (s sandbox) withoutKey(body func()) {
	testenv.Must(s.t, os.Rename(s.keyFile(), s.path("hidden.key")))
	body()
	testenv.Must(s.t, os.Rename(s.path("hidden.key"), s.keyFile()))
}

func (s sandbox) serviceSocket() string { return "/run/docker/plugins/" + s.name() + ".sock" }

// startService starts the plugin as a host service, and returns a function that kills it.
func (s sandbox) startService() (kill func()) {
	service := testenv.Start(s.t, s.logTo("plugin.log", exec.Command("tdefs", "docker-plugin",
		"--key-file", s.keyFile(), "--root", s.root(), "--socket", s.serviceSocket())))
	testenv.Eventually(s.t, "the plugin to listen", func() bool {
		if !service.Running() {
			s.t.Fatal("the plugin ended")
		}
		return listenerOf(s.serviceSocket()) == service.Pid()
	})
	return func() { testenv.Must(s.t, service.Kill()) }
}

// install runs the script that installs the managed plugin.
func (s sandbox) install(args ...string) testenv.Result {
	return testenv.Try(s.t, "bash", append([]string{s.path("packaging/install-plugin.sh"),
		"--host", s.dockerHost(), "--name", s.name(), "--binary", s.path("bin/tdefs")}, args...)...)
}

func (s sandbox) mustInstall(args ...string) {
	s.t.Helper()
	if r := s.install(args...); r.Code != 0 {
		s.t.Fatalf("install-plugin.sh: exit code %d\n%s", r.Code, r.Output())
	}
}

// killManaged kills the managed plugin, and waits for the engine to start it again.
func (e *engine) killManaged() {
	socket := filepath.Join("/run/docker/plugins", e.do("plugin", "inspect", "--format", "{{.ID}}", e.name()), "tdefs.sock")
	pid := listenerOf(socket)
	if pid == 0 {
		e.t.Fatalf("nothing listens on %s", socket)
	}
	testenv.Must(e.t, syscall.Kill(pid, syscall.SIGKILL))
	testenv.Eventually(e.t, "a new plugin process", func() bool {
		now := listenerOf(socket)
		return now != 0 && now != pid && e.try("volume", "inspect", "pgdata").Code == 0
	})
}

// dropPropagationOnce makes certain what a dockerd that starts after a crash
// does by chance: it clears up after the old plugin so late that it unmounts
// the directory which the new one is about to share with the host.
func (e *engine) dropPropagationOnce() {
	e.t.Helper()
	testenv.Must(e.t, os.Rename(e.path("bin/runc"), e.path("bin/runc.real")))
	testenv.Must(e.t, os.WriteFile(e.path("bin/runc"), []byte(`#!/bin/bash
sandbox=${0%/bin/runc}
if [[ " $* " == *" create "* && ! -e $sandbox/dropped ]]; then
	: >"$sandbox/dropped"
	umount --lazy "$sandbox"/engine/plugins/*/propagated-mount # dockerd may have been first
fi
exec "$0.real" "$@"
`), 0o700))
}

// listenerOf returns the process that listens on a socket, or 0.
func listenerOf(socket string) int {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return 0
	}
	defer conn.Close() //nolint:errcheck // nothing was sent
	pid := 0
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}

// mountpoint returns where the host sees the volume pgdata, or "".
func (s sandbox) mountpoint() string {
	table, err := mount.ReadTable()
	testenv.Must(s.t, err)
	i := slices.IndexFunc(table, func(m mount.Entry) bool { return m.IsTdefs() && strings.HasSuffix(m.Source, "pgdata") })
	if i < 0 {
		return ""
	}
	return table[i].Point
}

// checkGuard tries to write in the directory beneath the volume's mount.
func (s sandbox) checkGuard() {
	s.t.Helper()
	parent, name := filepath.Split(s.mountpoint())
	bare, err := unix.OpenTree(unix.AT_FDCWD, parent, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	testenv.Must(s.t, err)
	defer unix.Close(bare) //nolint:errcheck // only a path
	if err := unix.Mkdirat(bare, name+"/plaintext", 0o700); !errors.Is(err, unix.EPERM) {
		s.t.Fatalf("writing in the bare mount point gave %v, want EPERM", err)
	}
}

func (s sandbox) awaitUnmount() {
	s.t.Helper()
	testenv.Eventually(s.t, "the volume to be unmounted", func() bool { return s.mountpoint() == "" })
}

// checkSecrecy removes the container, and looks for its rows in all that is left.
func (db *database) checkSecrecy() {
	db.t.Helper()
	if len(testenv.FindMarker(db.t, filepath.Join(db.mountpoint(), "pg_wal"), marker)) == 0 {
		db.t.Fatal("the search finds no row even through the mount")
	}
	db.do("stop", "--time", "240", db.container)
	db.awaitUnmount()
	for _, dir := range []string{db.root(), db.path("engine")} {
		if found := testenv.FindMarker(db.t, dir, marker); len(found) > 0 {
			db.t.Errorf("rows in the clear under %s: %q", dir, found)
		}
	}
	db.do("rm", db.container)
}

// checkRemoval removes the volume, which must leave nothing.
func (e *engine) checkRemoval(volume string) {
	e.t.Helper()
	e.do("volume", "rm", volume)
	testenv.Eventually(e.t, "the store to be gone", func() bool {
		left, err := os.ReadDir(e.root())
		return err == nil && len(left) == 0
	})
}

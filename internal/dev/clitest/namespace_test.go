package clitest

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/child"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// The tests in this file must not be parallel: a new namespace copies every
// mount, and so keeps other tests' daemons alive.

// namespace is a private mount namespace, in which a test may cover parts of
// the host's tree.
type namespace struct {
	t      *testing.T
	holder *child.Process
}

func newNamespace(t *testing.T) namespace {
	testenv.NeedRoot(t)
	testenv.NeedFUSE(t)
	ready := filepath.Join(testenv.TempDir(t), "ready")
	holder := testenv.Start(t, exec.Command(testenv.NeedProgram(t, "unshare"), "--mount", "--propagation", "private",
		"sh", "-c", `: >"$0"; exec sleep 3600`, ready))
	testenv.Eventually(t, "the namespace", func() bool {
		_, err := os.Stat(ready)
		return err == nil
	})
	return namespace{t, holder}
}

// want runs a command in the namespace, checks its exit code, and returns its output.
func (n namespace) want(code int, command ...string) string {
	n.t.Helper()
	args := slices.Concat([]string{"--mount", "--target", strconv.Itoa(n.holder.Pid()), "--"}, command)
	r := testenv.Try(n.t, testenv.NeedProgram(n.t, "nsenter"), args...)
	if r.Code != code {
		n.t.Fatalf("%q: exit code %d, want %d\n%s", command, r.Code, code, r.Output())
	}
	return r.Output()
}

func contains(t *testing.T, text, want string) {
	t.Helper()
	if !strings.Contains(text, want) {
		t.Fatalf("want %q in:\n%s", want, text)
	}
}

func TestOrdinaryUser(t *testing.T) {
	tdefs, home, devices := testenv.Binary(t), testenv.TempDir(t), testenv.TempDir(t)
	ns := newNamespace(t)
	ns.want(0, "mount", "-t", "tmpfs", "tmpfs", devices)
	ns.want(0, "mknod", "-m", "0600", devices+"/fuse", "c", "10", "229")
	ns.want(0, "mount", "--bind", devices+"/fuse", "/dev/fuse")
	testenv.Must(t, os.Chown(home, 65534, 65534))
	user := func(code int, command ...string) string {
		t.Helper()
		return ns.want(code, append([]string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}, command...)...)
	}
	key, store, point := home+"/key", home+"/a store,\\with\nodd name", home+"/mount, point"
	user(0, "sh", "-c", `head -c 32 /dev/urandom >"$0"; mkdir "$1"`, key, point)
	contains(t, user(1, tdefs, "init", "--key-file", key, "--owner", "root", store), "only root can give")
	user(0, tdefs, "init", "--key-file", key, store)
	mount := []string{tdefs, "mount", "--key-file", key, store, point}

	contains(t, user(1, mount...), "may not open /dev/fuse")
	ns.want(0, "chmod", "0666", devices+"/fuse")
	contains(t, user(1, tdefs, "mount", "--key-file", key, store, testenv.TempDir(t)), "no write access")
	if output := user(0, mount...); strings.Contains(output, "immutable") {
		t.Errorf("an ordinary user is told of the immutable flag:\n%s", output)
	}
	user(0, "cp", key, point+"/file")
	user(4, mount...)
	contains(t, user(0, tdefs, "status", point), "mounted, alive")
	contains(t, user(4, "sh", "-c", `exec 3<"$1/file"; "$0" unmount "$1" 3<&-; exit`, tdefs, point), "in use by sh")
	user(0, tdefs, "unmount", point)

	// A dead mount is cleared through fusermount3 too.
	user(0, mount...)
	_, pid, _ := strings.Cut(user(0, tdefs, "status", store), "pid ")
	pid, _, _ = strings.Cut(pid, ",")
	server, err := strconv.Atoi(pid)
	testenv.Must(t, err)
	// An ordinary user's mount is reloaded and restarted like root's.
	testenv.KillProcess(t, server)
	user(0, "cmp", key, point+"/file")
	user(0, tdefs, "reload", point)
	_, pid, _ = strings.Cut(user(0, tdefs, "status", store), "pid ")
	pid, _, _ = strings.Cut(pid, ",")
	server, err = strconv.Atoi(pid)
	testenv.Must(t, err)
	testenv.KillDaemon(t, server)
	user(0, tdefs, "run", "--key-file", key, store, point, "--", "cmp", key, point+"/file")

	// Root may unmount what it may not enter.
	user(0, mount...)
	ns.want(0, tdefs, "unmount", point)
	user(0, "flock", "--nonblock", store, "true")
}

func TestFstab(t *testing.T) {
	testenv.NeedProgram(t, "mount.fuse")
	dir := testenv.TempDir(t)
	v := testenv.NewVolumeAt(t, dir+"/the store")
	ns := newNamespace(t)
	// mount.fuse looks for tdefs in the shell's default PATH, where this is first.
	ns.want(0, "mount", "--bind", filepath.Dir(v.Binary), "/usr/local/sbin")
	mount := func(code int, options string, args ...string) string {
		t.Helper()
		line := strings.Join([]string{dir + `/the\040store`, v.Dir, "fuse.tdefs", options, "0 0\n"}, " ")
		testenv.Must(t, os.WriteFile(dir+"/fstab", []byte(line), 0o644))
		path := "PATH=/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin"
		return ns.want(code, slices.Concat([]string{"env", path, "mount", "--no-mtab", "--fstab", dir + "/fstab"}, args)...)
	}

	contains(t, mount(2, "keyfile="+v.KeyFile, v.Dir), `unknown mount option "keyfile"`)
	mount(3, "key-file="+testenv.NewKeyFile(t), v.Dir)

	options := "defaults,nofail,x-systemd.before=postgresql.service,key-file=" + v.KeyFile
	mount(0, options, "--all")
	mount(0, options, "--all") // mount(8) must see that it is mounted already
	contains(t, ns.want(0, "findmnt", "-no", "OPTIONS", v.Dir), "rw,nosuid,nodev")
	ns.want(0, "cp", v.KeyFile, v.Path("file"))
	ns.want(0, "umount", "--no-mtab", v.Dir)
	ns.want(0, "flock", v.Store, "true")

	mount(0, `ro,log-file=`+dir+`/log,key-command="cat\040`+v.KeyFile+`\040#,comma"`, v.Dir)
	ns.want(0, "cmp", v.KeyFile, v.Path("file"))
	contains(t, ns.want(1, "touch", v.Path("new")), "touch")
	ns.want(0, v.Binary, "unmount", v.Dir)
}

func TestUnmountNamesTheNamespaceThatKeepsTheMount(t *testing.T) {
	v := testenv.MountedVolume(t)
	ns := newNamespace(t)
	r := testenv.TryTdefs(t, "unmount", v.Dir)
	if r.Code != 4 {
		t.Fatalf("exit code %d, want 4\n%s", r.Code, r.Output())
	}
	contains(t, r.Stderr, "in the namespace of ")
	contains(t, r.Stderr, "(pid "+strconv.Itoa(ns.holder.Pid())+")")
	contains(t, testenv.Tdefs(t, "status", v.Store), "not in this namespace")
	testenv.Must(t, ns.holder.Kill())
	testenv.Must(t, v.Wait())
}

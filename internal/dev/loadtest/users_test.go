package loadtest

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// user is a user id with no account, and the group of the same number.
type user uint32

const alice, bob user = 61001, 61002

func (u user) String() string { return strconv.Itoa(int(u)) }

func (u user) shell(dir, script string) *exec.Cmd {
	cmd := exec.Command("/bin/sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, []string{"LC_ALL=C", "PATH=/usr/bin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(u), Gid: uint32(u)}}
	return cmd
}

func (u user) run(t *testing.T, dir, script string) string {
	t.Helper()
	return testenv.RunCommand(t, u.shell(dir, script))
}

// refused checks that a script fails for lack of permission, and for no other reason.
func (u user) refused(t *testing.T, dir, script string) {
	t.Helper()
	r := testenv.TryCommand(t, u.shell(dir, script))
	if r.Code == 0 || !strings.Contains(r.Stderr, "Permission denied") && !strings.Contains(r.Stderr, "Operation not permitted") {
		t.Errorf("%s: exit code %d, want a refusal:\n%s", script, r.Code, r.Output())
	}
}

// sharedVolume returns a root mount in which, as in /tmp, anyone may make files.
func sharedVolume(t *testing.T) *testenv.Volume {
	testenv.NeedRoot(t)
	v := testenv.MountedVolume(t)
	testenv.Must(t, os.Chmod(v.Dir, 0o777|os.ModeSticky))
	return v
}

func TestOneUserCannotReachAnothersFiles(t *testing.T) {
	v := sharedVolume(t)
	// Alice reads her files, so that the kernel has them cached when Bob asks.
	alice.run(t, v.Dir, `mkdir -m 700 private; echo row >private/table; echo row >secret; chmod 600 secret
		echo row >public; mkdir open; echo row >sealed; chmod 000 sealed; cat private/table secret public`)
	list := func() string {
		return testenv.Run(t, "find", v.Backing(""), "-mindepth", "1", "-printf", `%p %m %U %G %s %n %T@\n`)
	}
	before := list()

	for _, script := range []string{
		"cat secret", "cat sealed", "cat private/table", "ls private", "stat private/table",
		"echo x >>public", "echo x >public", "truncate -s 0 public", "fallocate -p -l 4 public",
		"chmod 666 secret", "chown 61002 secret", "chgrp 61002 secret", "touch -d 2001-01-01 public",
		"rm -f secret", "mv secret mine", "mv private mine", "rmdir open",
		"touch open/new", "mkdir open/new", "ln -s x open/new", "ln private/table mine",
		"mknod disk b 7 0",
		"ls " + v.Store, "cat " + v.Store + "/keyring.json", "cat " + v.Backing("public"),
	} {
		bob.refused(t, v.Dir, script)
	}
	if after := list(); after != before {
		t.Errorf("the store changed from:\n%sto:\n%s", before, after)
	}
	if got := bob.run(t, v.Dir, "cat public"); got != "row\n" {
		t.Errorf("a public file reads %q", got)
	}
	v.Unmount()
}

func TestAUserCannotLeaveTheVolume(t *testing.T) {
	outside, unchanged := outsideTree(t)
	v := sharedVolume(t)
	bob.run(t, v.Dir, "ln -s "+outside+" dir; ln -s "+outside+"/file file; ln -s "+v.Store+" store; ln -s ../keyring.json up")
	for _, script := range []string{"cat file", "echo x >file", "touch dir/new", "mv dir/file mine", "chmod 666 file", "chown 61002 file", "cat store/keyring.json"} {
		bob.refused(t, v.Dir, script)
	}
	// These reach the daemon, and must act on the link itself.
	bob.run(t, v.Dir, "chown -h 61002:61002 file dir; touch -h -d 2001-01-01 file dir; ln -P file again; test -L again; test ! -e up; test ! -e ../keyring.json")
	unchanged()

	// A set-id program on the mount gives its user nothing.
	testenv.Run(t, "install", "-m", "6755", "/usr/bin/id", v.Path("id"))
	if got := bob.run(t, v.Dir, "./id -u; ./id -g"); got != "61002\n61002\n" {
		t.Errorf("a set-id program ran as %q", got)
	}
	v.Unmount()
}

// A daemon that switched its whole process to each caller would refuse these,
// or make them under the wrong owner.
func TestUsersCreateFilesSideBySide(t *testing.T) {
	v := sharedVolume(t)
	const script = `umask 077; mkdir $(id -u); cd $(id -u); i=0
		while [ $i -lt 300 ]; do echo row >$i; read row <$i; i=$((i+1)); done`
	users := []user{0, alice, bob}
	var waits []func()
	for _, u := range users {
		cmd := u.shell(v.Dir, script)
		cmd.Stderr = t.Output()
		process := testenv.Start(t, cmd)
		waits = append(waits, func() { testenv.Must(t, process.Wait(testenv.Timeout)) })
	}
	for i, u := range users {
		waits[i]()
		if owners := testenv.Run(t, "find", v.Backing(u.String()), "-printf", "%U:%G "); owners != strings.Repeat(u.String()+":"+u.String()+" ", 301) {
			t.Errorf("the files of user %s belong to %s", u, owners)
		}
	}
	v.Unmount()
}

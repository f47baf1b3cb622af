package docker_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// apart runs a command where its mounts reach no one else. The namespace holds
// a copy of every mount, so these tests must not be parallel.
func apart(t *testing.T) []string {
	return []string{testenv.NeedProgram(t, "unshare"), "--mount", "--propagation", "private"}
}

func TestAMountThatTheEngineCannotSeeIsRefused(t *testing.T) {
	p := newPlugin(t)
	p.wrapper = apart(t)
	p.start()
	p.create("db")
	p.refuses("cannot see the plugin's mounts", "Mount", request{Name: "db", ID: "a"})
	equal(t, "the state", p.status("db")["state"], "unmounted")
	if left, err := os.ReadDir(p.mounts); err != nil || len(left) > 0 {
		t.Errorf("the mount directory holds %v, %v", left, err)
	}
}

func TestAManagedPluginEndsIfItsMountsWouldNotPropagate(t *testing.T) {
	p := newPlugin(t)
	command := slices.Concat(apart(t), []string{testenv.Binary(t)}, p.args("--managed", "--key-file", p.keyFile))
	r := testenv.Try(t, command[0], command[1:]...)
	if r.Code != 1 || !strings.Contains(r.Stderr, "would not reach the host") {
		t.Errorf("exit code %d\n%s", r.Code, r.Output())
	}
	if _, err := os.Lstat(p.socket); !os.IsNotExist(err) {
		t.Errorf("its socket: %v", err)
	}
}

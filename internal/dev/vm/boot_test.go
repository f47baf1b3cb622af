//go:build guest

package vm

import (
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// TestGuestRig checks what the other scenarios rest on.
func TestGuestRig(t *testing.T) {
	g := Boot(t, Options{TPM: true})
	if release := g.Run("uname -r"); !strings.HasPrefix(release, g.Kernel+".") {
		t.Errorf("booted Linux %s, want %s", release, g.Kernel)
	}
	if r := g.Try("echo out; echo err >&2; false; echo not reached"); r != (testenv.Result{Stdout: "out\n", Stderr: "err\n", Code: 1}) {
		t.Errorf("a failing script gave %+v", r)
	}
	g.Put(testenv.Binary(t), "/usr/local/bin/tdefs")
	g.Run(`tdefs --version
		test -e /sys/fs/cgroup/cgroup.controllers
		echo synced | systemd-creds encrypt --with-key=tpm2 - /root/sealed
		sync
		echo lost >/root/unsynced`)
	g.CutPower()
	g.Start()
	if got := g.Run("systemd-creds decrypt /root/sealed -; cat /root/unsynced || true"); got != "synced\n" {
		t.Errorf("after a power cut the files hold %q, want only the synced one", got)
	}
	g.PowerOff()
}

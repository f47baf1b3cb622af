package packaging

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// TestMain lets the test binary start the sandbox, when it is run under that name.
func TestMain(m *testing.M) {
	if os.Args[0] == "sandbox" {
		fmt.Fprintln(os.Stderr, "sandbox:", enterSandbox(os.Args[1]))
		os.Exit(1)
	}
	testenv.Main(m)
}

// sandboxStart gives the sandbox a system that it may change, in which the
// machine's own volumes and services cannot be seen.
const sandboxStart = `
set -euo pipefail
mount --make-rprivate /
mount -t proc proc /proc
mkdir layers
mount -t tmpfs tmpfs layers
for dir in etc usr var; do
	mkdir -p layers/$dir/upper layers/$dir/work
	mount -t overlay overlay -o lowerdir=/$dir,upperdir=layers/$dir/upper,workdir=layers/$dir/work /$dir
done
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs tmpfs /dev/shm
for dir in /etc/tdefs /var/lib/tdefs; do
	mkdir -p $dir private$dir
	mount --bind private$dir $dir
done
set -x
`

// inSandbox runs a bash script as root in dir. All that it does to the system,
// and every process that it starts, ends with it.
func inSandbox(t *testing.T, dir, script string) testenv.Result {
	t.Helper()
	testenv.NeedRoot(t)
	testenv.NeedFUSE(t)
	self, err := os.Executable()
	testenv.Must(t, err)
	file := filepath.Join(dir, "script.sh")
	testenv.Must(t, os.WriteFile(file, []byte(sandboxStart+script), 0o644))

	return testenv.TryCommand(t, &exec.Cmd{
		Path: self, Args: []string{"sandbox", file}, Dir: dir,
		Env: []string{"LC_ALL=C.UTF-8", "HOME=" + dir, "PATH=/usr/sbin:/usr/bin:/sbin:/bin"},
		SysProcAttr: &syscall.SysProcAttr{
			Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC,
		},
	})
}

// enterSandbox becomes the script.
func enterSandbox(script string) error {
	if os.Getpid() != 1 {
		return fmt.Errorf("not in new namespaces, so %s would change the machine", script)
	}
	return syscall.Exec("/bin/bash", []string{"bash", script}, os.Environ())
}

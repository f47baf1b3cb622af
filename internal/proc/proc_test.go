package proc

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestReadStat(t *testing.T) {
	const name = "a) R 1 (\nb" // it imitates the fields that follow it
	program := filepath.Join(t.TempDir(), name)
	if err := os.Symlink("/bin/true", program); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(program)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	pid := cmd.Process.Pid
	var err error = unix.EINTR
	for errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
	}
	stat, err := ReadStat(pid)
	if err != nil || stat.Name != name || stat.State != Zombie || stat.Parent != os.Getpid() || stat.Started == 0 {
		t.Errorf("got %+v, %v", stat, err)
	}
	if !slices.Contains(IDs(), pid) {
		t.Errorf("%d is not listed", pid)
	}
	if err := cmd.Wait(); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadStat(pid); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a process that is gone: %v", err)
	}
}

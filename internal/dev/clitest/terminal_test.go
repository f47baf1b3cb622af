package clitest

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func openTerminal(t *testing.T) (keyboard, terminal *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	testenv.Must(t, err)
	testenv.Must(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	testenv.Must(t, err)
	terminal, err = os.OpenFile("/dev/pts/"+strconv.Itoa(int(number)), os.O_RDWR|unix.O_NOCTTY, 0)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, errors.Join(terminal.Close(), keyboard.Close())) })
	return keyboard, terminal
}

func TestCtrlCReachesTheCommandAndSparesTheMount(t *testing.T) {
	testenv.NeedFUSE(t)
	v := testenv.NewVolume(t)
	started := filepath.Join(testenv.TempDir(t), "started")
	keyboard, terminal := openTerminal(t)
	// env, because a test that a script started in the background ignores SIGINT.
	cmd := exec.Command("env", "--default-signal=INT", v.Binary, "run", "--key-file", v.KeyFile, v.Store, v.Dir, "--",
		"sh", "-c", `trap 'echo clean >"$0"; exit 9' INT; : >"$1"; while :; do sleep 0.1; done`, v.Path("shutdown"), started)
	cmd.Stdin = terminal
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	testenv.Must(t, cmd.Start())
	watchdog := time.AfterFunc(testenv.Timeout, func() { _ = unix.Kill(-cmd.Process.Pid, unix.SIGKILL) })
	defer watchdog.Stop()
	testenv.Eventually(t, "the command to start", func() bool {
		_, err := os.Stat(started)
		return err == nil
	})
	_, err := keyboard.WriteString("\x03")
	testenv.Must(t, err)
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 9 || testenv.Mounted(t, v.Dir) {
		t.Fatalf("run ended with %v; still mounted: %t", err, testenv.Mounted(t, v.Dir))
	}
	contains(t, testenv.Tdefs(t, "run", "--key-file", v.KeyFile, v.Store, v.Dir, "--", "cat", v.Path("shutdown")), "clean")
}

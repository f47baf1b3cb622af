package keysource

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// converse runs tdefs on a terminal of its own. The dialogue alternates between
// a prompt to wait for and what to type then. It returns the exit code and all
// that the terminal showed, and checks that the echo is on again.
func converse(t *testing.T, args []string, dialogue ...string) (int, string) {
	t.Helper()
	cmd := exec.Command(testenv.Binary(t), args...)
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	testenv.Must(t, err)
	master := os.NewFile(uintptr(fd), "master")
	defer master.Close() //nolint:errcheck // scratch
	testenv.Must(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	testenv.Must(t, err)
	tty, err := os.OpenFile(fmt.Sprintf("/dev/pts/%d", n), os.O_RDWR|unix.O_NOCTTY, 0)
	testenv.Must(t, err)
	defer tty.Close() //nolint:errcheck // scratch
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	process := testenv.Start(t, cmd)

	var screen string
	testenv.Must(t, master.SetReadDeadline(time.Now().Add(testenv.Timeout)))
	await := func(text string) {
		for buffer := make([]byte, 4096); !strings.Contains(screen, text); {
			n, err := master.Read(buffer)
			if screen += string(buffer[:n]); err != nil {
				t.Fatalf("waiting for %q in %q: %v", text, screen, err)
			}
		}
	}
	for i := 0; i < len(dialogue); i += 2 {
		await(dialogue[i])
		_, err := master.WriteString(dialogue[i+1])
		testenv.Must(t, err)
	}
	if err := process.Wait(testenv.Timeout); process.Running() {
		t.Fatal(err)
	}
	fmt.Fprint(tty, "(the end)")
	await("(the end)")
	if settings, err := unix.IoctlGetTermios(fd, unix.TCGETS); err != nil || settings.Lflag&unix.ECHO == 0 {
		t.Errorf("the echo is left off: %v", err)
	}
	return cmd.ProcessState.ExitCode(), screen
}

func TestPrompts(t *testing.T) {
	store := filepath.Join(t.TempDir(), "store")
	create, change := []string{"init", store}, []string{"key", "change", store}
	ask := `stty -echo <&%R; printf %s "%p" >&%R; read -r key <&%R; echo "$key"`
	for _, c := range []struct {
		args, dialogue []string
		code           int
		text           string
	}{
		{create, []string{"New passphrase", "\n"}, 1, "empty"},
		{create, []string{"New passphrase", "\x04"}, 1, "empty"},
		{create, []string{"New passphrase", "hunter2\n", "Repeat", "hunter3\n"}, 1, "differ"},
		{create, []string{"New passphrase", "hunter2\n", "Repeat", "hunter2\r"}, 0, ""},
		{change, []string{"Passphrase for", "hunter\x03"}, 1, "interrupted"},
		{change, []string{"Passphrase for", "hunter3\n"}, 3, "wrong secret"},
		{append(change, "--new-key-command", ask), []string{"Passphrase for", "hunter2\n", "New passphrase", hexKey + "\n"}, 0, "Changed"},
		{append(change, "--key-command", ask), []string{"Passphrase for", "\x03"}, 1, "key command failed"},
		{append(change, "--key-file", file(t, hexKey)), []string{"New passphrase", "hunter4\n", "Repeat", "hunter4\n"}, 0, "Changed"},
		{append(change, "--passphrase-file", file(t, "hunter4\n"), "--recovery"), nil, 0, "Write this recovery key down"},
	} {
		code, screen := converse(t, c.args, c.dialogue...)
		if code != c.code || !strings.Contains(screen, c.text) || strings.Contains(screen, "hunter") || strings.Contains(screen, hexKey) {
			t.Fatalf("%q with %q: exit code %d\n%s", c.args, c.dialogue, code, screen)
		}
	}
}

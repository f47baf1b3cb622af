package keysource

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestPlaceholdersStayOneWordOfText(t *testing.T) {
	work := t.TempDir()
	t.Chdir(work)
	dir := filepath.Join(work, "a  b'c\"d $(touch x) `touch x`;* \\ %p\ne")
	s := shell{request: request{keyring: filepath.Join(dir, "keyring.json")}, timeout: testenv.Timeout}
	for words, want := range map[string]string{
		`%d`:                        dir,
		`"%d"`:                      dir,
		`'%d'`:                      dir,
		`%d/key`:                    dir + "/key",
		`"it's %d"`:                 "it's " + dir,
		`'"'%d\'%d`:                 `"` + dir + "'" + dir,
		`"\"%d"`:                    `"` + dir,
		`'\'%d`:                     `\` + dir,
		`"$(printf '%s' %d)"`:       dir,
		`"$(printf '%s' "%d")"`:     dir,
		`%p`:                        withoutControls("Passphrase for " + s.keyring + ": "),
		`%R`:                        "-1",
		`'100%% %%d %s %064x'%`:     "100% %d %s %064x%",
		`"$TDEFS_KEY_DIR" "$(cat)"`: dir + "><",
	} {
		out, err := s.run(t.Context(), "command", "printf '<%s>' "+words, nil)
		if err != nil || string(out) != "<"+want+">" {
			t.Errorf("%s gave %q, %v", words, out, err)
		}
	}
	if entries, _ := os.ReadDir(work); len(entries) > 0 {
		t.Errorf("the directory's name was run: %v", entries)
	}
}

func TestKeyCommand(t *testing.T) {
	dir := filepath.Dir(file(t, strings.ToUpper(hexKey)+"\r\n"))
	keyring := keyringAt(t, filepath.Join(dir, "keyring.json"), Source{KeyCommand: "echo chatter >&2; cat %d/secret"})
	testenv.Must(t, try(t, Source{KeyFile: file(t, hexKey)}, keyring))

	for command, text := range map[string]string{
		"echo token expired >&2; echo log in >&2; exit 7":   "failed (exit status 7): token expired; log in",
		"echo " + hexKey + "; false":                        "exit status 1",
		"set -x; echo " + hexKey + "; false":                "echo [hidden]",
		"printf %4070s >&2; echo " + hexKey + " >&2; false": "...",
		"tdefs-no-such-program":                             "not found",
		"true":                                              "empty",
		"echo key=" + hexKey:                                "expected 64 hex digits",
		"printf " + hexKey[:32]:                             "32 hex digits",
		"yes":                                               "limit of 64 KiB",
		"echo " + hexKey[1:] + "0":                          "wrong secret",
	} {
		wantError(t, try(t, Source{KeyCommand: command}, keyring), text)
	}
}

func TestHungCommandTimesOut(t *testing.T) {
	keyring := keyringOf(t, Source{KeyFile: file(t, hexKey)})
	wantError(t, try(t, Source{KeyCommand: "exec sleep 600", Timeout: 50 * time.Millisecond}, keyring), "timed out after 50ms")
}

// pidIn waits for a command to write its process id to a file.
func pidIn(t *testing.T, path string) (pid int) {
	t.Helper()
	testenv.Eventually(t, "the process id", func() bool {
		data, _ := os.ReadFile(path)
		line, whole := strings.CutSuffix(string(data), "\n")
		pid, _ = strconv.Atoi(line)
		return whole && pid > 0
	})
	return pid
}

func TestStoppedCommandLeavesNoChild(t *testing.T) {
	keyring := keyringOf(t, Source{KeyFile: file(t, hexKey)})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan error, 1)
	go func() {
		_, err := Source{KeyCommand: `(sleep 600 & echo $! > %d/pid; wait) | cat`, Timeout: testenv.Timeout}.Unlock(ctx, keyring)
		done <- err
	}()
	pid := pidIn(t, filepath.Join(filepath.Dir(keyring.Path()), "pid"))
	cancel()
	wantError(t, <-done, "failed")
	testenv.Eventually(t, "the grandchild's end", func() bool {
		stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
		return err != nil || !strings.Contains(string(stat), "(sleep)") || strings.Contains(string(stat), ") Z ")
	})
}

func TestCommandMayLeaveAnAgentRunning(t *testing.T) {
	keyring := keyringOf(t, Source{KeyFile: file(t, hexKey)})
	err := try(t, Source{KeyCommand: "sleep 600 & echo $! > %d/pid; echo " + hexKey}, keyring)
	testenv.Must(t, syscall.Kill(pidIn(t, filepath.Join(filepath.Dir(keyring.Path()), "pid")), syscall.SIGKILL))
	testenv.Must(t, err)
}

package clitest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// TestScripts runs the transcripts. Each starts with the key files "key" and
// "wrong", and an empty directory "mnt". They touch mounts only through exec:
// a descriptor of this process would leak into other scripts' forks, and make
// the mount busy.
func TestScripts(t *testing.T) {
	testenv.NeedFUSE(t)
	testenv.NeedLoop(t, loopfs.Ext4)
	testenv.NeedProgram(t, "chattr")
	bin := filepath.Dir(testenv.Binary(t))
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		WorkdirRoot:         testenv.TempDir(t),
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", bin+":"+env.Getenv("PATH")+":/usr/sbin:/sbin")
			env.Setenv("XDG_STATE_HOME", filepath.Join(env.WorkDir, "state"))
			env.Setenv("TDEFS_SYSLOG", os.Getenv("TDEFS_SYSLOG"))
			env.Setenv("LC_ALL", "C")
			env.Setenv("NEWLINE", "\n")
			env.Setenv("REVERSE", "\u202e")
			env.Setenv("NOT_UTF8", "\xff")
			return errors.Join(
				os.WriteFile(filepath.Join(env.WorkDir, "key"), []byte(strings.Repeat("5a", 32)), 0o600),
				os.WriteFile(filepath.Join(env.WorkDir, "wrong"), []byte(strings.Repeat("c3", 32)), 0o600),
				os.Mkdir(filepath.Join(env.WorkDir, "mnt"), 0o755),
			)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": exits, "eventually": eventually, "daemon": findDaemon, "signal": signalDaemon, "killgroup": killGroup,
			"get": get, "disk": disk, "cutpower": cutPower, "json": jsonField,
		},
	})
}

// exits CODE PROGRAM ARGUMENT... runs a program that must exit with that code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code, err := 0, ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

// [!] eventually PROGRAM ARGUMENT... runs a program until it succeeds, or fails.
func eventually(ts *testscript.TestScript, negated bool, args []string) {
	for deadline := time.Now().Add(testenv.Timeout); (ts.Exec(args[0], args[1:]...) != nil) != negated; {
		if time.Now().After(deadline) {
			ts.Fatalf("gave up waiting")
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// daemon PATH sets $PID, $KEEPER and $METRICS to those of a volume's daemon.
func findDaemon(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(ts.Exec("tdefs", "status", "--quick", "--json", args[0]))
	var report struct {
		Daemon struct {
			PID     int
			Keeper  int `json:"keeper_pid"`
			Metrics string
		}
	}
	ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &report))
	if report.Daemon.PID <= 1 {
		ts.Fatalf("no daemon")
	}
	ts.Setenv("PID", strconv.Itoa(report.Daemon.PID))
	ts.Setenv("KEEPER", strconv.Itoa(report.Daemon.Keeper))
	ts.Setenv("METRICS", report.Daemon.Metrics)
}

// signal NAME PID sends a signal. After KILL it waits until the process is gone.
func signalDaemon(ts *testscript.TestScript, _ bool, args []string) {
	pid, err := strconv.Atoi(args[1])
	ts.Check(err)
	pidfd, err := unix.PidfdOpen(pid, 0)
	ts.Check(err)
	defer unix.Close(pidfd) //nolint:errcheck // nothing to flush
	ts.Check(unix.PidfdSendSignal(pidfd, unix.SignalNum("SIG"+args[0]), nil, 0))
	for args[0] == "KILL" {
		if _, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
			ts.Check(err)
			return
		}
	}
}

// killgroup PID kills all processes of a background daemon, given one of them.
func killGroup(ts *testscript.TestScript, _ bool, args []string) {
	pid, err := strconv.Atoi(args[0])
	ts.Check(err)
	ts.Check(testenv.KillGroupOf(pid))
}

// get PATH STATUS asks $METRICS until it answers with that status, and prints the body.
func get(ts *testscript.TestScript, _ bool, args []string) {
	for deadline := time.Now().Add(testenv.Timeout); ; time.Sleep(100 * time.Millisecond) {
		response, err := http.Get("http://" + ts.Getenv("METRICS") + args[0])
		ts.Check(err)
		body, err := io.ReadAll(response.Body)
		ts.Check(errors.Join(err, response.Body.Close()))
		if strconv.Itoa(response.StatusCode) == args[1] {
			fmt.Fprintf(ts.Stdout(), "%s", body)
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("%s: %s", response.Status, body)
		}
	}
}

// json FIELD VALUE checks a field, such as total.files, of the JSON on stdout.
func jsonField(ts *testscript.TestScript, _ bool, args []string) {
	value := json.RawMessage(ts.ReadFile("stdout"))
	for name := range strings.SplitSeq(args[0], ".") {
		if i, err := strconv.Atoi(name); err == nil {
			var list []json.RawMessage
			ts.Check(json.Unmarshal(value, &list))
			if i >= len(list) {
				ts.Fatalf("%s: the list has %d items", args[0], len(list))
			}
			value = list[i]
			continue
		}
		var object map[string]json.RawMessage
		ts.Check(json.Unmarshal(value, &object))
		value = object[name]
	}
	if got := strings.Trim(string(value), `"`); got != args[1] {
		ts.Fatalf("%s is %q, want %q", args[0], got, args[1])
	}
}

var disks sync.Map // of *loopfs.FS, by directory

// disk [MKFS_ARGUMENT...] sets $DISK to a small, fresh ext4 file system of the script's own.
func disk(ts *testscript.TestScript, _ bool, args []string) {
	fs, err := loopfs.New(ts.MkAbs("."), loopfs.Ext4, 32<<20, args...)
	ts.Check(err)
	disks.Store(fs.Dir, fs)
	ts.Defer(func() { ts.Check(fs.Close()) })
	ts.Setenv("DISK", fs.Dir)
}

// cutpower makes all I/O on $DISK fail.
func cutPower(ts *testscript.TestScript, _ bool, _ []string) {
	fs, _ := disks.Load(ts.Getenv("DISK"))
	ts.Check(fs.(*loopfs.FS).PowerCut())
}

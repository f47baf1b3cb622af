package keylog_test

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/keylog"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// ownSyslog returns a socket that tdefs takes for the host's syslog.
func ownSyslog(t *testing.T) *net.UnixConn {
	path := filepath.Join(testenv.TempDir(t), "syslog")
	socket, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path})
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, socket.Close()) })
	t.Setenv("TDEFS_SYSLOG", path)
	return socket
}

func receive(t *testing.T, socket *net.UnixConn) (priority string, r keylog.Record) {
	t.Helper()
	message := make([]byte, 8<<10)
	testenv.Must(t, socket.SetReadDeadline(time.Now().Add(testenv.Timeout)))
	n, err := socket.Read(message)
	testenv.Must(t, err)
	header, body, _ := strings.Cut(string(message[:n]), "]: ")
	testenv.Must(t, json.Unmarshal([]byte(body), &r))
	return header[:len("<85>")], r
}

// stored waits for a count of records, since a slow disk delays no command.
func stored(t *testing.T, store string, count int) (records []keylog.Record) {
	t.Helper()
	testenv.Eventually(t, "the records", func() bool {
		records = nil
		testenv.Must(t, json.Unmarshal([]byte(testenv.Tdefs(t, "key", "log", "--json", store)), &records))
		return len(records) >= count
	})
	return records
}

func summary(r keylog.Record) string {
	return strings.TrimSpace(fmt.Sprintf("%s: %s %q %s%s", r.Command, r.Event, r.Slot, r.By, r.Reason))
}

func export(t *testing.T, v *testenv.Volume) testenv.Result {
	t.Helper()
	r := testenv.TryTdefs(t, "export", "--key-file", v.KeyFile, v.Store, filepath.Join(testenv.TempDir(t), "out"))
	if r.Code != 0 {
		t.Fatalf("exit code %d\n%s", r.Code, r.Output())
	}
	return r
}

func TestEveryUseIsRecorded(t *testing.T) {
	testenv.NeedFUSE(t)
	syslog := ownSyslog(t)
	const sudoUser, name = "eve\n\u202e\"}", `a "b" %s`
	t.Setenv("SUDO_USER", sudoUser)
	v := testenv.NewVolume(t)
	var sent []keylog.Record
	expect := func(want ...string) {
		t.Helper()
		for _, line := range want {
			priority, r := receive(t, syslog)
			if summary(r) != line || r.OK != (r.Reason == "") || r.OK != (priority == "<85>") {
				t.Fatalf("got %s %+v, want %s", priority, r, line)
			}
			sent = append(sent, r)
		}
	}
	run := func(command string, args []string, want ...string) {
		t.Helper()
		testenv.TryTdefs(t, append(strings.Fields(command), args...)...)
		for _, line := range want {
			expect(command + ": " + line)
		}
	}
	const unlock = `unlock "default"`
	own := func(args ...string) []string { return append(args, "--key-file", v.KeyFile, v.Store) }
	other, backup := testenv.NewKeyFile(t), filepath.Join(t.TempDir(), "backup")

	expect(`init: create "default"`)
	run("key add", own("--name", name, "--new-key-file", other), unlock, fmt.Sprintf("add-slot %q default", name))
	run("export", []string{"--key-file", other, v.Store, t.TempDir()}, fmt.Sprintf("unlock %q", name))
	run("key change", own("--name", name, "--new-key-file", other), unlock, fmt.Sprintf("change-slot %q default", name))
	run("key remove", own("--name", name), unlock, fmt.Sprintf("remove-slot %q default", name))
	run("check", []string{"--key-file", other, v.Store}, `unlock "" wrong secret`)
	run("key rotate", []string{"--key-command", "echo hunter2 >&2; false", v.Store}, `unlock "" error`)
	// As mount(8) calls it for a line of /etc/fstab.
	t.Cleanup(func() { testenv.TryTdefs(t, "unmount", v.Dir) })
	testenv.Tdefs(t, v.Store, v.Dir, "-o", "rw,key-file="+v.KeyFile)
	expect("mount: " + unlock)
	run("rekey", own(), unlock, `rotate "default"`)
	run("key prune", own(), unlock, `prune "default"`)
	run("key backup", []string{v.Store, backup})
	run("key restore", own(backup), unlock, `restore "default"`)

	records := stored(t, v.Store, len(sent))
	slices.SortStableFunc(records, func(a, b keylog.Record) int { return a.Time.Compare(b.Time) })
	if !slices.Equal(records, sent) {
		t.Errorf("the store has\n%+v\nand syslog got\n%+v", records, sent)
	}
	host, _ := os.Hostname()
	if r := records[0]; r.Host != host || r.User == "" || r.UID != os.Getuid() || r.Store != v.Store || r.LoginUser != sudoUser && r.SudoUser != sudoUser {
		t.Errorf("the first record is %+v", r)
	}
	file, err := os.ReadFile(filepath.Join(v.Store, keylog.Name))
	testenv.Must(t, err)
	key, err := os.ReadFile(v.KeyFile)
	testenv.Must(t, err)
	for text, lines := range map[string]int{string(file): len(sent), testenv.Tdefs(t, "key", "log", v.Store): len(sent) + 1} {
		if strings.Count(text, "\n") != lines || strings.Contains(text, "hunter2") || strings.Contains(text, string(key[:32])) || strings.Contains(text, "\u202e") {
			t.Errorf("want %d lines with no secret and no raw control character:\n%s", lines, text)
		}
	}

	testenv.Tdefs(t, "unmount", v.Dir)
	run("mount", append(own("--read-only", "--log-file", filepath.Join(t.TempDir(), "log")), v.Dir), unlock)
	if got := stored(t, v.Store, 0); len(got) != len(records) {
		t.Error("a read-only mount wrote to the store")
	}
}

func TestStuckSyslogBlocksNothing(t *testing.T) {
	v := testenv.NewVolume(t)
	syslog := ownSyslog(t)
	// Fill its queue. One sender alone could run out of buffer first.
	for full := false; !full; {
		fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_DGRAM|syscall.SOCK_NONBLOCK|syscall.SOCK_CLOEXEC, 0)
		testenv.Must(t, err)
		full = syscall.Sendto(fd, []byte("x"), 0, &syscall.SockaddrUnix{Name: syslog.LocalAddr().String()}) != nil
		testenv.Must(t, syscall.Close(fd))
	}
	if r := export(t, v); !strings.Contains(r.Stderr, "not recorded in syslog") {
		t.Errorf("no warning: %s", r.Stderr)
	}
	stored(t, v.Store, 2)
}

func TestTroubledDiskBlocksNothing(t *testing.T) {
	fsfreeze := testenv.NeedProgram(t, "fsfreeze")
	disk := testenv.LoopFS(t, loopfs.Ext4, 16<<20, "-m", "0")
	v := testenv.NewVolumeAt(t, filepath.Join(disk.Dir, "store"))
	stored(t, v.Store, 1)
	syslog := ownSyslog(t)
	unlock := func(warning string) {
		t.Helper()
		if r := export(t, v); !strings.Contains(r.Stderr, warning) {
			t.Errorf("want a warning with %q: %s", warning, r.Stderr)
		}
		if _, r := receive(t, syslog); !r.OK {
			t.Errorf("syslog got %+v", r)
		}
	}

	testenv.Run(t, "mount", "-o", "remount,ro", disk.Dir)
	unlock("read-only file system")
	testenv.Run(t, "mount", "-o", "remount,rw", disk.Dir)

	func() {
		testenv.Run(t, fsfreeze, "--freeze", disk.Dir)
		defer testenv.Run(t, fsfreeze, "--unfreeze", disk.Dir)
		// A process that waits for the thaw cannot be killed, so the test must not wait for it.
		cmd := exec.Command(testenv.Binary(t), "export", "--key-file", v.KeyFile, v.Store, t.TempDir())
		testenv.Must(t, testenv.Start(t, cmd).Wait(testenv.Timeout))
		receive(t, syslog)
	}()
	stored(t, v.Store, 2)

	// The log must need a new block.
	testenv.Must(t, os.Truncate(filepath.Join(v.Store, keylog.Name), 64<<10))
	for i := range 3 {
		testenv.Try(t, "dd", "if=/dev/zero", fmt.Sprintf("of=%s/ballast%d", disk.Dir, i), "bs=1k", "conv=fsync")
	}
	unlock("no space left")
}

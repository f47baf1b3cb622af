package restarttest

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/store"
)

// heldFiles returns a check that an open file and an unlinked one still work.
func heldFiles(r *rig) (check func(when string)) {
	named, unlinked := open(r.t, r.Path("named"), unix.O_RDWR|unix.O_CREAT), open(r.t, r.Path("unlinked"), unix.O_RDWR|unix.O_CREAT)
	must(r.t, unix.Unlink(unlinked.Name()))
	return func(when string) {
		r.t.Helper()
		for _, file := range []*os.File{named, unlinked} {
			before := describe(file)
			_, err := file.WriteString("more")
			if after := describe(file); err != nil || after == before || !strings.HasSuffix(after, "<nil>") {
				r.t.Fatalf("%s: %s: %v, %s", when, file.Name(), err, after)
			}
		}
	}
}

// betweenProcesses picks the steps at which a handover moves on.
func betweenProcesses(s step) bool {
	return s.call == unix.SYS_SENDMSG || s.call == unix.SYS_RECVMSG || s.call == unix.SYS_EXIT_GROUP
}

func TestAKillAtEachStepOfAHandover(t *testing.T) {
	t.Parallel()
	type victim func(before control.Status, s step) bool
	oldServer := func(before control.Status, s step) bool { return s.pid == before.PID }
	keeper := func(before control.Status, s step) bool { return s.pid == before.KeeperPID }
	newcomer := func(before control.Status, s step) bool { return !oldServer(before, s) && !keeper(before, s) }
	reload := func(r *rig, _ control.Status) { testenv.Try(r.t, r.Binary, "reload", r.Dir) }
	for name, c := range map[string]struct {
		change func(*rig, control.Status)
		victim victim
	}{
		"old server in a reload":  {reload, oldServer},
		"keeper in a reload":      {reload, keeper},
		"new server in a reload":  {reload, newcomer},
		"new server after a kill": {func(r *rig, before control.Status) { r.kill(before.PID) }, newcomer},
		"new keeper after a kill": {func(r *rig, before control.Status) { r.kill(before.KeeperPID) }, newcomer},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			check := heldFiles(r)
			for n := 1; ; n++ {
				before := r.status()
				killed := r.during(nth(n, func(s step) bool { return betweenProcesses(s) && c.victim(before, s) }), func() { c.change(r, before) })
				r.status(killed)
				check(fmt.Sprint("killed at step ", n))
				if len(killed) == 0 {
					if t.Logf("%d steps", n-1); n == 1 {
						t.Error("nothing was killed")
					}
					break
				}
			}
			r.kill(r.status().PID)
			check("at the end")
		})
	}
}

func TestBothProcessesRunTheNewProgram(t *testing.T) {
	t.Parallel()
	v := testenv.NewVolume(t)
	v.Mount("--metrics", "127.0.0.1:0")
	before := v.Daemon()
	upgrade := filepath.Join(testenv.TempDir(t), "tdefs")
	testenv.Run(t, "cp", v.Binary, upgrade)
	testenv.Run(t, upgrade, "reload", v.Dir)
	must(t, os.Remove(upgrade))
	testenv.KillProcess(t, v.Pid())
	after := v.Daemon()
	for _, pid := range []int{after.PID, after.KeeperPID} {
		program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)) // the comparison fails then
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
		if program != upgrade+" (deleted)" || string(name) != "tdefs\n" {
			t.Errorf("process %d, named %q, runs %s", pid, name, program)
		}
	}
	if after.KeeperPID != before.KeeperPID || after.Reloads != 1 || after.Restarts != 1 {
		t.Errorf("from %+v to %+v", before, after)
	}
	if log := v.Log(); !strings.Contains(log, "msg=reloaded") || !strings.Contains(log, `replaced" cause="signal: killed"`) {
		t.Error("the log lacks the reload or the restart")
	}
	v.Unmount() // and the foreground process exits with 0
}

func TestAProgramThatCannotServeChangesNothing(t *testing.T) {
	t.Parallel()
	logs := filepath.Join(testenv.TempDir(t), "logs")
	must(t, os.Mkdir(logs, 0o755))
	r := newRig(t, "--log-file", filepath.Join(logs, "log"))
	check, before := heldFiles(r), r.status()
	must(t, os.RemoveAll(logs))
	result := testenv.Try(t, r.Binary, "reload", r.Dir)
	if result.Code != 1 || !strings.Contains(result.Stderr, "cannot open the log") || !strings.Contains(result.Stderr, "the old one still serves") {
		t.Errorf("exit code %d\n%s", result.Code, result.Output())
	}
	// This test's own program is no tdefs at all.
	if _, err := control.Reload(t.Context(), r.Dir); err == nil || !strings.Contains(err.Error(), "before it was ready") {
		t.Errorf("handing over to another program: %v", err)
	}
	if after := r.status(); after.PID != before.PID || after.Reloads+after.Restarts != 0 {
		t.Errorf("from %+v to %+v", before, after)
	}
	// After a crash, a missing log is no reason to stay down.
	r.kill(before.PID)
	check("at the end")
}

// The stand-in answers as the release without a keeper does: it has a status, and nothing at the reload's path.
func TestAMountOfAnEarlierReleaseIsRefused(t *testing.T) {
	t.Parallel()
	v := testenv.MountedVolume(t)
	s, err := store.Open(v.Store)
	must(t, err)
	defer s.Close() //nolint:errcheck // not locked
	status, err := control.Query(t.Context(), s)
	must(t, err)
	socket, err := control.Listen(s.Dir(), false)
	must(t, err)
	mux := http.NewServeMux()
	status.Version, status.KeeperPID = "0.1.0", 0
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) { control.WriteJSON(w, status) })
	server := &http.Server{Handler: mux}
	go server.Serve(socket) //nolint:errcheck // it ends with Close
	defer server.Close()    //nolint:errcheck // the test is over
	result := testenv.Try(t, v.Binary, "reload", v.Dir)
	if result.Code != 1 || !strings.Contains(result.Stderr, "mounted by tdefs 0.1.0") || !strings.Contains(result.Stderr, "hint: stop the database") {
		t.Errorf("exit code %d\n%s", result.Code, result.Output())
	}
}

func TestAnAbortedConnectionIsAFailure(t *testing.T) {
	t.Parallel()
	v := testenv.MountedVolume(t)
	connections := testenv.TempDir(t)
	must(t, unix.Mount("fusectl", connections, "fusectl", 0, ""))
	var st unix.Stat_t
	must(t, unix.Stat(v.Dir, &st))
	err := os.WriteFile(fmt.Sprintf("%s/%d/abort", connections, unix.Minor(st.Dev)), []byte("1"), 0)
	must(t, errors.Join(err, unix.Unmount(connections, unix.MNT_DETACH)))
	if v.Wait() == nil || !strings.Contains(v.Log(), "connection was aborted") {
		t.Error("the daemon took it for an unmount")
	}
}

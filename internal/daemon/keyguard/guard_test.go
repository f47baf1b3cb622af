package keyguard_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/proc"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// fixture is a mounted volume, and where its keyring is.
type fixture struct {
	*testenv.Volume
	t                *testing.T
	keyring, rescued string
}

func mounted(t *testing.T, v *testenv.Volume, keyring string, flags ...string) fixture {
	if keyring == "" {
		keyring = filepath.Join(v.Store, "keyring.json")
	}
	v.Mount(append(flags, "--metrics", "127.0.0.1:0")...)
	return fixture{v, t, keyring, keyring + ".rescued"}
}

func (f fixture) read(path string) []byte {
	f.t.Helper()
	data, err := os.ReadFile(path)
	testenv.Must(f.t, err)
	return data
}

func (f fixture) expect(code int, text string, args ...string) {
	f.t.Helper()
	if r := testenv.TryTdefs(f.t, args...); r.Code != code || !strings.Contains(r.Output(), text) {
		f.t.Fatalf("%q: exit code %d, want %d with %q\n%s", args, r.Code, code, text, r.Output())
	}
}

func (f fixture) daemon() (status control.Status) {
	testenv.Eventually(f.t, "the daemon's status", func() bool {
		report := struct{ Daemon *control.Status }{&status}
		return json.Unmarshal([]byte(testenv.TryTdefs(f.t, "status", "--json", "--quick", f.Dir).Stdout), &report) == nil && status.PID != 0
	})
	return status
}

func (f fixture) health(address string) string {
	response, err := http.Get("http://" + address + "/health")
	testenv.Must(f.t, err)
	defer response.Body.Close() //nolint:errcheck // only read
	body, err := io.ReadAll(response.Body)
	testenv.Must(f.t, err)
	return response.Status + " " + string(body)
}

// awaitRescue asks the daemon nothing, so it must notice by itself.
func (f fixture) awaitRescue(want []byte) {
	f.t.Helper()
	testenv.Eventually(f.t, "the rescued keyring", func() bool {
		got, _ := os.ReadFile(f.rescued)
		return bytes.Equal(got, want)
	})
}

func (f fixture) wantNoCopy(dir string) {
	f.t.Helper()
	if copies, _ := filepath.Glob(filepath.Join(dir, "*rescued*")); len(copies) > 0 {
		f.t.Errorf("found %q", copies)
	}
}

func TestEachLossIsRescued(t *testing.T) {
	f := mounted(t, testenv.NewVolume(t), "")
	address, older := f.daemon().Metrics, f.read(f.keyring)
	f.expect(0, "", "key", "rotate", "--key-file", f.KeyFile, f.Store)
	f.expect(0, "", "key", "add", "--key-file", f.KeyFile, "--name", "later", "--new-key-file", testenv.NewKeyFile(t), f.Store)
	newest, foreign := f.read(f.keyring), f.read(filepath.Join(testenv.NewVolume(t).Store, "keyring.json"))
	overwrite := func(data []byte) func() error { return func() error { return os.WriteFile(f.keyring, data, 0o600) } }
	for problem, lose := range map[string]func() error{
		"is missing":       func() error { return os.Remove(f.keyring) },
		"json is missing":  func() error { return os.Rename(f.keyring, f.keyring+".moved") },
		"cut short":        func() error { return os.Truncate(f.keyring, 500) },
		"larger than":      func() error { return os.Truncate(f.keyring, 2<<20) },
		"checksum":         overwrite(bytes.Replace(newest, []byte("later"), []byte("latex"), 1)),
		"lacks generation": overwrite(older),
		"another volume":   overwrite(foreign),
	} {
		testenv.Must(t, lose())
		f.awaitRescue(newest)
		f.expect(5, problem, "status", "--quick", f.Dir)
		f.expect(5, f.rescued, "check", f.Store)
		if got := f.health(address); !strings.HasPrefix(got, "503") || !strings.Contains(got, problem) {
			t.Errorf("%s: /health says %s", problem, got)
		}
		if problem == "another volume" {
			testenv.Must(t, os.Remove(f.keyring)) // key restore replaces no other volume's
		}
		f.expect(0, "Restored", "key", "restore", "--key-file", f.KeyFile, f.rescued, f.Store)
		f.expect(0, "", "status", "--quick", f.Dir)
		testenv.Eventually(t, "the copy's removal", func() bool { _, err := os.Lstat(f.rescued); return err != nil })
	}
	if got := f.health(address); strings.Contains(got, "keyring") {
		t.Errorf("/health says %s", got)
	}
	if log := f.Log(); !strings.Contains(log, `level=ERROR msg="the keyring is lost`) {
		t.Errorf("the log: %s", log)
	}
}

func TestDataSurvivesAnUnmountWithoutTheKeyring(t *testing.T) {
	f := mounted(t, testenv.NewVolume(t), "")
	f.daemon()
	// Neither an earlier copy nor a planted link may be written over.
	earlier := filepath.Join(t.TempDir(), "earlier")
	testenv.Must(t, os.WriteFile(earlier, []byte("earlier"), 0o600))
	testenv.Must(t, os.Symlink(earlier, f.rescued))
	f.expect(0, "", "key", "rotate", "--key-file", f.KeyFile, f.Store)
	testenv.Must(t, os.Remove(f.keyring))
	testenv.Must(t, os.WriteFile(f.Path("row"), []byte("kept"), 0o600))
	f.Unmount()

	f.expect(5, f.rescued, "status", f.Store)
	f.expect(5, f.rescued, "check", f.Store)
	f.expect(5, f.rescued, "check", "--key-file", f.KeyFile, f.Store)
	f.expect(1, f.rescued, "mount", "--key-file", f.KeyFile, f.Store, f.Dir)
	f.expect(0, "Restored", "key", "restore", "--key-file", f.KeyFile, f.rescued, f.Store)
	f.expect(0, "", "check", f.Store)
	f.Mount()
	if got := string(f.read(f.Path("row"))) + string(f.read(earlier)); got != "keptearlier" {
		t.Errorf("read %q", got)
	}
}

func TestUnmountWaitsForACopy(t *testing.T) {
	chattr := testenv.NeedProgram(t, "chattr")
	disk := testenv.LoopFS(t, loopfs.Ext4, 16<<20)
	f := mounted(t, testenv.NewVolumeAt(t, filepath.Join(disk.Dir, "store")), "")
	f.daemon()
	newest, backup := f.read(f.keyring), filepath.Join(t.TempDir(), "backup")
	// Like a full disk, this refuses a new file.
	testenv.Run(t, chattr, "+i", f.Store)
	testenv.Must(t, os.Truncate(f.keyring, 0))
	testenv.Eventually(t, "the failed rescue", func() bool { return strings.Contains(f.Log(), "no copy of it could be written") })
	f.expect(5, "tdefs key backup", "unmount", f.Dir)
	f.expect(0, "", "key", "backup", f.Store, backup)
	if !bytes.Equal(f.read(backup), newest) {
		t.Error("the backup is not the newest keyring")
	}
	testenv.Run(t, chattr, "-i", f.Store)
	f.Unmount()
	f.awaitRescue(newest)
}

func TestKeyringElsewhere(t *testing.T) {
	testenv.NeedRoot(t)
	stick := testenv.TempDir(t)
	testenv.Run(t, "mount", "-t", "tmpfs", "stick", stick)
	keyring := filepath.Join(stick, "pg.keyring")
	f := mounted(t, testenv.NewVolume(t, "--keyring", keyring), keyring, "--keyring", keyring)
	f.daemon()
	f.expect(0, "", "status", f.Dir)
	f.expect(0, "", "check", f.Store)
	newest := f.read(keyring)
	testenv.Must(t, os.Remove(keyring))
	f.awaitRescue(newest)
	f.expect(5, "is missing", "status", f.Dir)
	f.expect(0, "Restored", "key", "restore", "--key-file", f.KeyFile, "--keyring", keyring, f.rescued, f.Store)

	// A medium that is taken away is no loss.
	testenv.Eventually(t, "the medium's unmount", func() bool { return testenv.Try(t, "umount", stick).Code == 0 })
	f.expect(0, "", "status", f.Dir)
	f.Unmount()
	f.wantNoCopy(stick)
	f.wantNoCopy(f.Store)
}

func TestRenamedStoreIsNoLoss(t *testing.T) {
	f := mounted(t, testenv.NewVolume(t), "")
	address := f.daemon().Metrics
	testenv.Must(t, os.Rename(f.Store, f.Store+".moved"))
	if got := f.health(address); strings.Contains(got, "keyring") {
		t.Errorf("/health says %s", got)
	}
	testenv.Must(t, os.Rename(f.Store+".moved", f.Store))
}

func TestCopyOutlivesItsServer(t *testing.T) {
	f := mounted(t, testenv.NewVolume(t), "")
	// Two changes use both halves of the memory.
	f.expect(0, "", "key", "rotate", "--key-file", f.KeyFile, f.Store)
	f.expect(0, "", "key", "add", "--key-file", f.KeyFile, "--name", "later", "--new-key-file", testenv.NewKeyFile(t), f.Store)
	newest, first := f.read(f.keyring), f.daemon()

	// Stopped, this server cannot be the one that rescues.
	testenv.Must(t, syscall.Kill(first.PID, syscall.SIGSTOP))
	testenv.Eventually(t, "the server's stop", func() bool {
		return strings.Contains(string(f.read(proc.Path(first.PID, "status"))), "stopped")
	})
	testenv.Must(t, errors.Join(os.Remove(f.keyring), syscall.Kill(first.PID, syscall.SIGKILL)))
	f.awaitRescue(newest)

	f.expect(0, "", "reload", f.Dir)
	testenv.Must(t, os.Remove(f.rescued))
	f.awaitRescue(newest)
	f.expect(5, "is missing", "status", f.Dir)
}

package status_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/ops/status"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestEveryVolumeIsListed(t *testing.T) {
	testenv.NeedRoot(t)
	alive, dead, damaged, contained := testenv.MountedVolume(t), testenv.MountedVolume(t), testenv.MountedVolume(t), testenv.MountedVolume(t)
	unmounted := testenv.NewVolume(t)
	testenv.Run(t, "mount", "--bind", alive.Dir, testenv.TempDir(t))
	testenv.Must(t, os.WriteFile(filepath.Join(damaged.Store, "volume-id"), []byte("damaged"), 0o600))

	// The last volume stays mounted only in a namespace like a container's.
	ready := filepath.Join(testenv.TempDir(t), "ready")
	testenv.Start(t, exec.Command("unshare", "--mount", "sh", "-c", `: >"$0"; exec sleep 600`, ready))
	testenv.Eventually(t, "the namespace", func() bool { return testenv.Try(t, "test", "-e", ready).Code == 0 })
	testenv.Run(t, "umount", contained.Dir)

	check := func(code int, want map[string]status.State) {
		t.Helper()
		result := testenv.TryTdefs(t, "status", "--json")
		var reports []status.Report
		if err := json.Unmarshal([]byte(result.Stdout), &reports); err != nil || result.Code != code {
			t.Fatalf("exit code %d, want %d; %v in:\n%s", result.Code, code, err, result.Output())
		}
		got := map[string]status.State{}
		for _, r := range reports {
			got[r.Store] += r.State // a volume that is listed twice matches no state
			if r.Store == damaged.Store && !strings.Contains(strings.Join(r.Warnings, "\n"), "volume-id is damaged") {
				t.Errorf("no warning in %+v", r)
			}
		}
		for store, state := range want {
			if got[store] != state {
				t.Errorf("%s is %q, want %q", store, got[store], state)
			}
		}
	}
	want := map[string]status.State{
		alive.Store: status.Mounted, dead.Store: status.Mounted, damaged.Store: status.Mounted, contained.Store: status.Hidden, unmounted.Store: "",
	}
	check(0, want)
	dead.Kill()
	want[dead.Store] = status.Dead
	check(1, want)

	text := testenv.TryTdefs(t, "status").Stdout
	t.Log(text)
	if fields := strings.Join(strings.Fields(text), " "); !strings.Contains(fields, alive.Dir+" mounted aes-256-xts") || !strings.Contains(fields, dead.Dir+" dead") {
		t.Error("a volume is missing from the table")
	}
}

func TestDamageStillGivesAReport(t *testing.T) {
	foreign, err := os.ReadFile(filepath.Join(testenv.NewVolume(t).Store, "keyring.json"))
	testenv.Must(t, err)
	for _, c := range []struct {
		file, content, warning string
		code                   int
	}{
		{"keyring.json", "{", "damaged", 5},
		{"keyring.json", "", "damaged", 5},
		{"keyring.json", string(foreign), "belongs to volume", 1},
		{"volume-id", "x", "volume-id is damaged", 5},
	} {
		v := testenv.NewVolume(t)
		testenv.Must(t, os.WriteFile(filepath.Join(v.Store, c.file), []byte(c.content), 0o600))
		result := testenv.TryTdefs(t, "status", "--json", v.Store)
		var r status.Report
		if err := json.Unmarshal([]byte(result.Stdout), &r); err != nil || result.Code != c.code || r.State != status.Unmounted ||
			!strings.Contains(strings.Join(r.Warnings, "\n"), c.warning) {
			t.Errorf("%s holding %.10q: exit code %d, %v, in:\n%s", c.file, c.content, result.Code, err, result.Output())
		}
	}
}

// No server is needed: tdefs goes by the type in the mount table.
func TestNetworkFileSystemIsWarnedOf(t *testing.T) {
	testenv.NeedRoot(t)
	testenv.NeedFUSE(t)
	remote := testenv.TempDir(t)
	root, err := gofs.NewLoopbackRoot(testenv.TempDir(t))
	testenv.Must(t, err)
	server, err := gofs.Mount(remote, root, &gofs.Options{MountOptions: fuse.MountOptions{Name: "sshfs", DirectMount: true}})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = server.Unmount() }) // TempDir detaches it otherwise

	key, point := testenv.NewKeyFile(t), testenv.TempDir(t)
	for dir, want := range map[string]bool{remote: true, testenv.TempDir(t): false} {
		store := filepath.Join(dir, "store")
		for _, args := range [][]string{
			{"init", "--key-file", key, store}, {"run", "--key-file", key, store, point, "--", "true"}, {"status", store},
		} {
			result := testenv.TryTdefs(t, args...)
			if result.Code != 0 || strings.Contains(result.Output(), "network file system (fuse.sshfs)") != want {
				t.Errorf("%q: exit code %d with:\n%s", args, result.Code, result.Output())
			}
		}
	}
}

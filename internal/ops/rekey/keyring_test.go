package rekey_test

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"sync"
	"testing"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/keysource"
)

// An update renames a new file into place, which parts the two names.
func TestAHardLinkToTheKeyringIsACopy(t *testing.T) {
	v := testenv.NewVolume(t)
	dir := testenv.TempDir(t)
	must(t, os.Link(v.Store+"/keyring.json", v.Store+"/linked"))
	wantText(t, run(t, v, 2, "rekey --keyring "+v.Store+"/linked"), "keyring of its own")

	must(t, os.Symlink(v.Store+"/keyring.json", dir+"/symbolic"))
	must(t, os.Symlink(v.Store, dir+"/store"))
	run(t, v, 0, "key rotate --keyring "+dir+"/symbolic")
	run(t, v, 0, "key rotate --keyring "+dir+"/store/keyring.json")
	if n := len(keyring(t, v).Generations()); n != 3 {
		t.Errorf("%d generations, want 3", n)
	}
}

func TestAnOutdatedCopyOfTheKeyringOnlyReads(t *testing.T) {
	testenv.NeedFUSE(t)
	v := testenv.NewVolume(t)
	outdated, source := testenv.TempDir(t)+"/outdated", testenv.TempDir(t)
	must(t, os.WriteFile(source+"/file", []byte("content"), 0o644))
	testenv.Tdefs(t, "key", "backup", v.Store, outdated)
	unlock := []string{"--key-file", v.KeyFile, "--keyring", outdated}
	try := func(name string, args ...string) testenv.Result {
		return testenv.TryTdefs(t, append(append([]string{name}, unlock...), args...)...)
	}
	if r := try("run", v.Store, v.Dir, "--", "true"); r.Code != 0 {
		t.Fatalf("an up-to-date copy was refused: %s", r.Output())
	}
	run(t, v, 0, "rekey")
	run(t, v, 0, "key prune")

	for _, r := range []testenv.Result{
		try("import", source, v.Store),
		try("run", v.Store, v.Dir, "--", "true"),
		try("mount", v.Store, v.Dir),
	} {
		if r.Code != 2 {
			t.Errorf("exit code %d, want 2", r.Code)
		}
		wantText(t, r.Output(), "keyring of its own")
	}
	if r := try("run", "--read-only", v.Store, v.Dir, "--", "true"); r.Code != 0 {
		t.Errorf("a read-only mount was refused: %s", r.Output())
	}
}

// A read-only mount leaves an interrupted swap for the next writer to finish.
func TestPruneSparesTheKeyOfAnUnfinishedSwap(t *testing.T) {
	// A file system of its own keeps the many syncs short.
	v := testenv.NewVolumeAt(t, testenv.LoopFS(t, "ext4", 64*mib, "-b", "4096").Dir+"/store")
	v.Mount()
	want := files{"a": pattern(1, 9000)}
	want.write(t, v)
	must(t, os.Link(v.Path("a"), v.Path("b")))
	v.Unmount()
	for step := 1; ; step++ {
		if !killAtStep(t, step, testenv.Binary(t), command(v, "rekey")...) {
			t.Fatal("no re-key was stopped with its plan in place")
		}
		if _, err := os.Stat(v.Store + "/staging/linked.plan"); err == nil {
			break
		}
		// So that each attempt takes the same steps.
		run(t, v, 0, "rekey")
	}
	v.Mount("--read-only")
	run(t, v, 0, "key rotate")
	pruning := testenv.TryTdefs(t, command(v, "key prune")...)
	remount(v)
	want.check(t, v)
	wantText(t, pruning.Output(), "read-only")
}

// Owning a store is enough to listen on its socket, and must not yield its keys.
func TestKeysAreSealedOnTheControlSocket(t *testing.T) {
	v := testenv.NewVolume(t)
	current := keyring(t, v).Current()
	dir, err := os.Open(v.Store)
	must(t, err)
	defer func() { must(t, dir.Close()) }()
	socket, err := control.Listen(dir, false)
	must(t, err)
	var mu sync.Mutex
	var received [][]byte
	mux := http.NewServeMux()
	mux.HandleFunc("GET /keys", func(w http.ResponseWriter, _ *http.Request) { control.WriteJSON(w, current) })
	mux.HandleFunc("PUT /keys", func(_ http.ResponseWriter, r *http.Request) {
		var request struct{ Set []byte }
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil || len(request.Set) == 0 {
			t.Errorf("a request with %d bytes of keys, %v", len(request.Set), err)
		}
		mu.Lock()
		defer mu.Unlock()
		received = append(received, request.Set)
	})
	server := http.Server{Handler: mux}
	go server.Serve(socket) //nolint:errcheck // ends with Close
	run(t, v, 0, "key rotate")
	must(t, server.Close())

	unlocked, err := keysource.Source{KeyFile: v.KeyFile}.Unlock(t.Context(), keyring(t, v))
	must(t, err)
	mu.Lock()
	defer mu.Unlock()
	if len(received) == 0 {
		t.Fatal("no keys were handed over")
	}
	for _, id := range unlocked.Set().Generations() {
		if key, _ := unlocked.Set().Key(id); bytes.Contains(bytes.Join(received, nil), key) {
			t.Errorf("a listener with no secret got the key of generation %s", id)
		}
	}
}

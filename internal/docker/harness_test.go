package docker_test

import (
	"context"
	"encoding/json"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/dev/child"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/store"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A plugin is a tdefs docker-plugin process, spoken to as an engine would.
type plugin struct {
	t                         testing.TB
	dir, root, socket, mounts string
	keyDir, keyFile           string
	wrapper                   []string // a command that runs the plugin
	process                   *child.Process
}

type request struct {
	Name string
	ID   string            `json:",omitempty"`
	Opts map[string]string `json:",omitempty"`
}

type description struct {
	Name, Mountpoint, CreatedAt string
	Status                      map[string]string
}

type answer struct {
	status       int
	Err          string
	Mountpoint   string
	Implements   []string
	Capabilities struct{ Scope string }
	Volume       description
	Volumes      []description
}

// newPlugin returns a plugin that has yet to be started.
func newPlugin(t testing.TB) *plugin {
	testenv.NeedRoot(t)
	testenv.NeedFUSE(t)
	dir := testenv.TempDir(t)
	p := &plugin{
		t: t, dir: dir, root: dir + "/the root", socket: dir + "/p.sock", mounts: dir + "/the mounts",
		keyDir: dir + "/keys", keyFile: testenv.NewKeyFile(t),
	}
	testenv.Must(t, os.Mkdir(p.keyDir, 0o700))
	t.Cleanup(func() {
		if log, err := os.ReadFile(dir + "/log"); err == nil && t.Failed() {
			t.Logf("the plugin's log:\n%s", log)
		}
	})
	return p
}

func runningPlugin(t testing.TB) *plugin {
	p := newPlugin(t)
	p.start()
	return p
}

func (p *plugin) start() { p.startWith("--key-file", p.keyFile, "--key-dir", p.keyDir) }

func (p *plugin) args(flags ...string) []string {
	return append([]string{"docker-plugin", "--root", p.root, "--socket", p.socket, "--mount-dir", p.mounts}, flags...)
}

func (p *plugin) startWith(flags ...string) {
	p.t.Helper()
	log, err := os.OpenFile(p.dir+"/log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	testenv.Must(p.t, err)
	command := slices.Concat(p.wrapper, []string{testenv.Binary(p.t)}, p.args(flags...))
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stderr = log
	p.process = testenv.Start(p.t, cmd)
	testenv.Must(p.t, log.Close())
	testenv.Eventually(p.t, "the plugin to answer", func() bool {
		if !p.process.Running() {
			p.t.Fatal("the plugin ended")
		}
		_, err := p.send(http.MethodPost, "/Plugin.Activate", "")
		return err == nil
	})
}

func (p *plugin) kill() { testenv.Must(p.t, p.process.Kill()) }

func (p *plugin) send(method, path, body string) (answer, error) {
	client := http.Client{Timeout: testenv.Timeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", p.socket)
		},
	}}
	req, err := http.NewRequest(method, "http://plugin"+path, strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close() //nolint:errcheck // only read
	a := answer{status: resp.StatusCode}
	err = json.NewDecoder(resp.Body).Decode(&a)
	return a, err
}

// try makes a call. Any goroutine may use it.
func (p *plugin) try(call string, r request) answer {
	body, _ := json.Marshal(r) // strings always encode
	a, err := p.send(http.MethodPost, "/VolumeDriver."+call, string(body))
	if err != nil {
		a.Err = err.Error()
	}
	return a
}

func (p *plugin) do(call string, r request) answer {
	p.t.Helper()
	a := p.try(call, r)
	if a.status != http.StatusOK || a.Err != "" {
		p.t.Fatalf("%s %v: status %d: %s", call, r, a.status, a.Err)
	}
	return a
}

// refuses checks that a call fails in the way that both engines notice, and returns the message.
func (p *plugin) refuses(reason, call string, r request) string {
	p.t.Helper()
	a := p.try(call, r)
	if a.status != http.StatusInternalServerError || !strings.Contains(a.Err, reason) || a.Mountpoint != "" {
		p.t.Fatalf("%s %.200v: got %+v, want status 500 and %q", call, r, a, reason)
	}
	return a.Err
}

func (p *plugin) create(name string) { p.t.Helper(); p.do("Create", request{Name: name}) }
func (p *plugin) remove(name string) { p.t.Helper(); p.do("Remove", request{Name: name}) }

func (p *plugin) mount(name, id string) string {
	p.t.Helper()
	return p.do("Mount", request{Name: name, ID: id}).Mountpoint
}

func (p *plugin) unmount(name, id string) { p.t.Helper(); p.do("Unmount", request{Name: name, ID: id}) }

func (p *plugin) status(name string) map[string]string {
	p.t.Helper()
	return p.do("Get", request{Name: name}).Volume.Status
}

func (p *plugin) names() []string {
	p.t.Helper()
	var names []string
	for _, v := range p.do("List", request{}).Volumes {
		names = append(names, v.Name)
	}
	return names
}

func (p *plugin) store(name string) string { return filepath.Join(p.root, name) }

// daemonPid returns the process that serves a mounted volume.
func (p *plugin) daemonPid(name string) int {
	p.t.Helper()
	store, err := store.Open(p.store(name))
	testenv.Must(p.t, err)
	defer store.Close() //nolint:errcheck // not locked
	status, err := control.Query(p.t.Context(), store)
	testenv.Must(p.t, err)
	return status.PID
}

// tree lists all that is under the plugin's directory.
func (p *plugin) tree() []string {
	var paths []string
	testenv.Must(p.t, filepath.WalkDir(p.dir, func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, path)
		return err
	}))
	return paths
}

func (p *plugin) unchangedBy(body func()) {
	p.t.Helper()
	before := p.tree()
	body()
	if after := p.tree(); !slices.Equal(before, after) {
		p.t.Errorf("the files changed from\n%q to\n%q", before, after)
	}
}

func (p *plugin) awaitEmptyRoot() {
	p.t.Helper()
	testenv.Eventually(p.t, "the root to be empty", func() bool {
		left, err := os.ReadDir(p.root)
		return err == nil && len(left) == 0
	})
}

const secret = "a row that must not be on disk"

func writeRow(t testing.TB, dir string) {
	t.Helper()
	testenv.Must(t, os.WriteFile(filepath.Join(dir, "row"), []byte(secret), 0o600))
}

func checkRow(t testing.TB, dir string) {
	t.Helper()
	if got, err := os.ReadFile(filepath.Join(dir, "row")); err != nil || string(got) != secret {
		t.Fatalf("read back %q, %v", got, err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

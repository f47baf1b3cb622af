package docker_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestLifeOfAVolume(t *testing.T) {
	p := runningPlugin(t)
	a, err := p.send(http.MethodPost, "/Plugin.Activate", "null\n")
	testenv.Must(t, err)
	equal(t, "what it implements", fmt.Sprint(a.Implements), "[VolumeDriver]")
	equal(t, "the scope", p.do("Capabilities", request{}).Capabilities.Scope, "local")
	if p.do("List", request{}).Volumes == nil {
		t.Error("an empty list is missing or null")
	}
	for _, call := range []string{"Get", "Path", "Mount", "Unmount", "Remove"} {
		p.refuses("no such volume", call, request{Name: "db", ID: "a"})
	}

	p.create("db")
	equal(t, "the path before Mount", p.do("Path", request{Name: "db"}).Mountpoint, "")
	dir := p.mount("db", "a")
	writeRow(t, dir)
	p.create("db")
	checkRow(t, dir)
	equal(t, "the path", p.do("Path", request{Name: "db"}).Mountpoint, dir)
	equal(t, "the listed path", p.do("List", request{}).Volumes[0].Mountpoint, dir)
	equal(t, "the status", fmt.Sprint(p.status("db")), "map[cipher:aes-256-xts mounts:1 state:mounted store:"+p.store("db")+"]")
	p.refuses("in use", "Remove", request{Name: "db"})
	p.unmount("db", "a")
	if _, err := os.Lstat(dir); !os.IsNotExist(err) {
		t.Errorf("a bare mount point is left for a container to write to: %v", err)
	}
	equal(t, "files in the clear", len(testenv.FindMarker(t, p.dir, secret)), 0)

	store := testenv.OpenVolume(t, p.store("db"), p.keyFile)
	store.Mount()
	checkRow(t, store.Dir)
	p.refuses("already mounted", "Mount", request{Name: "db", ID: "a"})
	p.refuses("already mounted", "Remove", request{Name: "db"})
	store.Unmount()

	p.remove("db")
	equal(t, "the number of volumes", len(p.names()), 0)
	p.awaitEmptyRoot()
}

func TestBadRequestsChangeNothing(t *testing.T) {
	p := runningPlugin(t)
	p.create("db")
	testenv.NewVolumeAt(t, p.dir+"/x")
	p.unchangedBy(func() {
		for _, name := range []string{"", ".", "..", "../x", "db/data", "db/", "/x", ".discard-x", "-x", "a b", "db\n", "a\x00", "é", strings.Repeat("a", 256)} {
			for _, call := range []string{"Create", "Get", "Path", "Mount", "Unmount", "Remove"} {
				p.refuses("name", call, request{Name: name, ID: "a"})
			}
		}
		p.refuses("limit of 255", "Mount", request{Name: "db", ID: strings.Repeat("a", 256)})
		for body, reason := range map[string]string{
			``:                               "names no volume",
			`{"Name":"new"`:                  "malformed",
			`{"Name":"new"} {}`:              "malformed",
			`["new"]`:                        "malformed",
			`{"Name":7}`:                     "malformed",
			`{"Name":"new","Opts":{"a":{}}}`: "malformed",
			strings.Repeat("[", 60000):       "malformed",
			`{"Name":"new"}` + strings.Repeat(" ", 64<<10): "limit of 65536",
		} {
			a, err := p.send(http.MethodPost, "/VolumeDriver.Create", body)
			if err != nil || a.status != http.StatusInternalServerError || !strings.Contains(a.Err, reason) {
				t.Errorf("%.40q: got %+v, %v; want %q", body, a, err, reason)
			}
		}
		a, _ := p.send(http.MethodGet, "/VolumeDriver.Remove", `{"Name":"db"}`)
		equal(t, "the status of a GET", a.status, http.StatusMethodNotAllowed)
		a, _ = p.send(http.MethodPost, "/VolumeDriver.Erase", `{"Name":"db"}`)
		equal(t, "the status of an unknown call", a.status, http.StatusNotFound)
	})

	a, err := p.send(http.MethodPost, "/VolumeDriver.Get", "{\"name\":\"db\",\"Later\":1}\r\n")
	testenv.Must(t, err)
	equal(t, "the name in the answer to an untidy request", a.Volume.Name, "db")
	longest := strings.Repeat("a", 255)
	p.create(longest)
	writeRow(t, p.mount(longest, "../../an id is only text"))
	p.unmount(longest, "../../an id is only text")
	p.remove(longest)
}

// asUser runs body on a thread whose effective user is uid.
func asUser(uid uintptr, body func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		if _, _, errno := syscall.RawSyscall(syscall.SYS_SETRESUID, 0, uid, 0); errno != 0 {
			result <- errno
			return
		}
		err := body()
		_, _, _ = syscall.RawSyscall(syscall.SYS_SETRESUID, 0, 0, 0) // in case it is the main thread, which stays
		result <- err
	}()
	return <-result
}

func TestOnlyRootIsServed(t *testing.T) {
	p := runningPlugin(t)
	var conn net.Conn
	dial := func() (err error) { conn, err = net.Dial("unix", p.socket); return err }
	if err := asUser(65534, dial); err == nil || !strings.Contains(err.Error(), "permission denied") {
		t.Fatalf("another user's connect: %v", err)
	}

	testenv.Must(t, os.Chmod(p.socket, 0o666))
	testenv.Must(t, asUser(65534, dial))
	fmt.Fprint(conn, "POST /Plugin.Activate HTTP/1.0\r\n\r\n")
	if n, err := conn.Read(make([]byte, 1)); n > 0 || err == nil {
		t.Error("another user got an answer through a socket that was opened to all")
	}
	testenv.Must(t, conn.Close())
}

func TestRefusesToStart(t *testing.T) {
	p := runningPlugin(t)
	other := testenv.TempDir(t)
	testenv.Must(t, os.WriteFile(other+"/file", nil, 0o600))
	for _, c := range []struct {
		flags  []string
		code   int
		reason string
	}{
		{[]string{"--socket", other + "/s"}, 4, "another plugin serves"},
		{[]string{"--root", other + "/r"}, 4, "another process listens"},
		{[]string{"--root", other + "/r", "--socket", other + "/file"}, 1, "not a socket"},
		{[]string{"--root", other + "/r", "--socket", other + "/" + strings.Repeat("s", 108)}, 2, "limit of 107"},
		{[]string{"--root", other + "/r", "--mount-dir", other + "/r/m"}, 2, "overlap"},
		{[]string{"--root", other + "/file"}, 1, "not a directory"},
		{[]string{"--root", ""}, 2, "--root is empty"},
		{[]string{"--keyring", other + "/file"}, 2, "unknown flag"},
	} {
		if r := testenv.TryTdefs(t, p.args(c.flags...)...); r.Code != c.code || !strings.Contains(r.Stderr, c.reason) {
			t.Errorf("%q: got %d and %q, want %d and %q", c.flags, r.Code, r.Stderr, c.code, c.reason)
		}
	}
	cmd := exec.Command(testenv.Binary(t), p.args()...)
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	if r := testenv.TryCommand(t, cmd); r.Code != 1 || !strings.Contains(r.Stderr, "only root") {
		t.Errorf("as another user: got %d and %q", r.Code, r.Stderr)
	}
	p.create("db")
}

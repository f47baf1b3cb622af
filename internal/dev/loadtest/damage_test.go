package loadtest

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// Offsets of a byte of the file id in each copy of the header.
const firstHeader, secondHeader = 70, 4096 + 70

func flip(t *testing.T, path string, offsets ...int64) {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	testenv.Must(t, err)
	for _, offset := range offsets {
		b := make([]byte, 1)
		_, err = f.ReadAt(b, offset)
		testenv.Must(t, err)
		_, err = f.WriteAt([]byte{^b[0]}, offset)
		testenv.Must(t, err)
	}
	testenv.Must(t, f.Close())
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	testenv.Must(t, err)
	return data
}

func expectLog(t *testing.T, v *testenv.Volume, name, cause string) {
	t.Helper()
	for line := range strings.Lines(v.Log()) {
		if strings.Contains(line, name) && strings.Contains(line, cause) {
			return
		}
	}
	t.Errorf("no line of the log has both %q and %q", name, cause)
}

func TestBadFilesInTheStore(t *testing.T) {
	content := pattern(0, 30_000)
	v, other := testenv.MountedVolume(t), testenv.MountedVolume(t)
	for _, name := range []string{"healthy", "first.bad", "second.bad", "both.bad"} {
		testenv.Must(t, os.WriteFile(v.Path(name), content, 0o600))
	}
	testenv.Must(t, os.WriteFile(other.Path("file"), content, 0o600))
	v.Unmount()
	other.Unmount()
	flip(t, v.Backing("first.bad"), firstHeader)
	flip(t, v.Backing("second.bad"), secondHeader)
	flip(t, v.Backing("both.bad"), firstHeader, secondHeader)
	testenv.Must(t, os.WriteFile(v.Backing("stray.bad"), read(t, other.Backing("file")), 0o600))
	testenv.Must(t, os.WriteFile(v.Backing("long.bad"), content, 0o600))
	testenv.Must(t, os.WriteFile(v.Backing("short.bad"), []byte("port = 5432\n"), 0o600))
	v.Mount()

	for name, cause := range map[string]string{
		"both.bad":  "damaged",
		"stray.bad": "another volume",
		"long.bad":  "not encrypted",
		"short.bad": "not encrypted",
	} {
		path, before := v.Path(name), read(t, v.Backing(name))
		_, readErr := os.ReadFile(path)
		for what, err := range map[string]error{
			"read":      readErr,
			"overwrite": os.WriteFile(path, content, 0o600),
			"truncate":  os.Truncate(path, 10),
		} {
			if !errors.Is(err, syscall.EIO) {
				t.Errorf("%s %s: got %v, want EIO", what, name, err)
			}
		}
		expectLog(t, v, name, cause)
		if !bytes.Equal(read(t, v.Backing(name)), before) {
			t.Errorf("%s was changed, and can no longer be rescued", name)
		}
		_, err := os.Stat(path)
		testenv.Must(t, errors.Join(err, os.Rename(path, path+".old"), os.Remove(path+".old")))
	}

	for _, name := range []string{"healthy", "first.bad", "second.bad"} {
		if !bytes.Equal(read(t, v.Path(name)), content) {
			t.Errorf("%s reads wrong", name)
		}
		testenv.Must(t, os.Truncate(v.Path(name), 5001))
	}
	expectLog(t, v, "first.bad", "header")
	expectLog(t, v, "second.bad", "header")
	v.Unmount()
}

// outsideTree returns a directory outside every volume, with an empty file that
// the daemon would take for its own, and a function that checks that nothing in
// it has changed.
func outsideTree(t *testing.T) (string, func()) {
	dir := testenv.TempDir(t)
	testenv.Must(t, os.WriteFile(filepath.Join(dir, "file"), nil, 0o600))
	list := func() string { return testenv.Run(t, "find", dir, "-printf", `%p %m %U %s %n %T@ %C@\n`) }
	before := list()
	return dir, func() {
		t.Helper()
		if after := list(); after != before {
			t.Errorf("files outside the volume were changed from:\n%sto:\n%s", before, after)
		}
	}
}

// A link in the store is only ever shown as a link, which the kernel then
// follows with the rights of whoever asked.
func TestLinksPlantedBeforeTheMount(t *testing.T) {
	testenv.NeedRoot(t)
	outside, unchanged := outsideTree(t)
	v := testenv.NewVolume(t, "--owner", alice.String())
	links := map[string]string{"file": outside + "/file", "dir": outside, "new": outside + "/new", "keyring": "../keyring.json", "loop": "loop"}
	for name, target := range links {
		testenv.Must(t, os.Symlink(target, v.Backing(name)))
	}
	v.Mount()
	for name, want := range links {
		if target, err := os.Readlink(v.Path(name)); err != nil || target != want {
			t.Errorf("%s: got %q, %v; want a link to %s", name, target, err, want)
		}
	}
	for _, script := range []string{"cat file", "echo x >file", "echo x >dir/file", "echo x >new", "mkdir dir/new", "rm -f dir/file", "chmod 666 file"} {
		alice.refused(t, v.Dir, script)
	}
	if _, err := os.ReadFile(v.Path("keyring")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("reading the keyring through a link: got %v, want no such file", err)
	}
	alice.run(t, v.Dir, "echo fine >other && mv file renamed && rm renamed dir new keyring loop")
	unchanged()
	v.Unmount()
}

// Here the kernel still believes in the directory and the file that were there,
// so only the daemon stands between a request and the link's target.
func TestLinksPlantedUnderTheDaemon(t *testing.T) {
	outside, unchanged := outsideTree(t)
	v := testenv.MountedVolume(t)
	testenv.Must(t, os.Mkdir(v.Path("dir"), 0o700))
	for _, name := range []string{"dir/file", "file", "healthy"} {
		testenv.Must(t, os.WriteFile(v.Path(name), []byte("inside"), 0o600))
	}
	// Descriptors pin the kernel's idea of both, however slow the test is.
	dir, err := os.Open(v.Path("dir"))
	testenv.Must(t, err)
	file, err := os.OpenFile(v.Path("file"), unix.O_PATH, 0)
	testenv.Must(t, err)
	for name, target := range map[string]string{"dir": outside, "file": outside + "/file"} {
		testenv.Must(t, os.Rename(v.Backing(name), v.Backing(name+".moved")))
		testenv.Must(t, os.Symlink(target, v.Backing(name)))
	}

	// Each call may fail, or act on the moved original.
	for _, path := range []string{descriptorPath(file), descriptorPath(dir) + "/file", descriptorPath(dir) + "/new"} {
		_ = os.WriteFile(path, []byte("escaped"), 0o600)
		_ = os.Truncate(path, 100)
		_ = os.Chmod(path, 0o666)
		_ = os.Chown(path, int(alice), int(alice))
		_ = os.Chtimes(path, time.Unix(1, 0), time.Unix(1, 0))
		_ = os.Link(path, v.Path("linked"))
		_ = os.Mkdir(path+".dir", 0o700)
		_ = os.Symlink("x", path+".link")
		_ = os.Rename(path, v.Path("taken"))
		_ = os.Remove(path)
	}
	_ = dir.Chmod(0o777)
	testenv.Must(t, errors.Join(dir.Close(), file.Close()))

	unchanged()
	if got := read(t, v.Path("healthy")); string(got) != "inside" {
		t.Errorf("the rest of the volume reads %q", got)
	}
	v.Unmount()
}

func descriptorPath(f *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", f.Fd()) }

func TestDataDirectoryReplacedByALink(t *testing.T) {
	testenv.NeedFUSE(t)
	outside, unchanged := outsideTree(t)
	v := testenv.NewVolume(t)
	testenv.Must(t, errors.Join(os.Remove(v.Backing("")), os.Symlink(outside, v.Backing(""))))
	r := testenv.TryTdefs(t, "run", "--key-file", v.KeyFile, v.Store, v.Dir, "--", "touch", v.Path("file"))
	if r.Code == 0 || !strings.Contains(r.Stderr, "link") {
		t.Errorf("exit code %d, want a refusal that names the link:\n%s", r.Code, r.Output())
	}
	unchanged()
}

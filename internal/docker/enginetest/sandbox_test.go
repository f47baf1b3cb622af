package enginetest

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// sandboxVariable holds the sandbox's directory in the process that runs inside it.
const sandboxVariable = "TDEFS_TEST_SANDBOX"

func TestMain(m *testing.M) { testenv.Main(m) }

// A sandbox stands in for a whole host. It has its own processes, mounts and
// network, and its own /run and other places where engines write unasked. So no
// real engine can be reached, and the kernel ends all that the test started.
type sandbox struct {
	t   *testing.T
	dir string
}

func (s sandbox) path(name string) string { return filepath.Join(s.dir, name) }

// name is unique to the sandbox. It names the plugin and the containers' cgroup.
func (s sandbox) name() string { return filepath.Base(s.dir) }

// sandboxed runs the calling test again in new namespaces, and body only there.
func sandboxed(t *testing.T, programs []string, body func(sandbox)) {
	if dir := os.Getenv(sandboxVariable); dir != "" {
		s := sandbox{t, dir}
		s.enter()
		body(s)
		return
	}
	testenv.NeedRoot(t)
	testenv.NeedFUSE(t)
	t.Parallel()
	s := sandbox{t, filepath.Join(testenv.TempDir(t), "tdefs-"+strings.ToLower(rand.Text()[:8]))}
	testenv.Must(t, os.MkdirAll(s.path("bin"), 0o755))
	testenv.Must(t, os.Symlink(testenv.Binary(t), s.path("bin/tdefs")))
	testenv.Must(t, os.Symlink(testenv.Library(t), s.path("libtdefs.so")))
	for _, program := range programs {
		testenv.Must(t, os.Symlink(testenv.NeedProgram(t, program), s.path("bin/"+program)))
	}
	testenv.Must(t, os.CopyFS(s.path("packaging"), os.DirFS(testenv.Source(t, "packaging/docker"))))
	testenv.Run(t, "cp", testenv.Source(t, "docs/docker.md"), s.dir)
	buildImage(t, s.path("image.tar"))
	t.Cleanup(s.removeCgroups)

	self, err := os.Executable()
	testenv.Must(t, err)
	// The shell stays as process 1, to reap the orphans.
	cmd := exec.Command(testenv.NeedProgram(t, "unshare"),
		"--mount", "--pid", "--net", "--ipc", "--fork", "--kill-child", "--mount-proc",
		"bash", "-c", `"$@"; exit`, "init", self, "-test.run=^"+t.Name()+"$", "-test.v", "-test.timeout=15m")
	cmd.Dir = s.dir
	cmd.Env = []string{
		sandboxVariable + "=" + s.dir,
		"HOME=" + s.dir,
		"PATH=" + s.path("bin") + ":/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/sbin:/usr/local/bin",
	}
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := testenv.Start(t, cmd).Wait(4 * testenv.Timeout); err != nil {
		t.Fatalf("in the sandbox: %v\n%s", err, &output)
	}
	if !strings.Contains(output.String(), "--- PASS: "+t.Name()) {
		t.Fatalf("the test did not run in the sandbox:\n%s", &output)
	}
}

func (s sandbox) enter() {
	for _, dir := range []string{"/run", "/var/lib", "/opt", "/dev/shm", "/etc/docker", "/etc/cni"} {
		if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"); !errors.Is(err, unix.ENOENT) {
			testenv.Must(s.t, err)
		}
	}
	// As systemd leaves them. They were private until now, so nothing spreads to the host.
	testenv.Must(s.t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""))
}

// removeCgroups removes the cgroups that the engine made, since no namespace
// holds them. They are named after the sandbox, or after a managed plugin's id.
func (s sandbox) removeCgroups() {
	names := []string{s.name()}
	plugins, _ := filepath.Glob(s.path("engine/plugins/*/rootfs")) // the pattern is valid
	for _, rootfs := range plugins {
		names = append(names, filepath.Base(filepath.Dir(rootfs)))
	}
	ours := func(part string) bool { return slices.Contains(names, part) }
	var made []string
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.ContainsFunc(strings.Split(path, "/"), ours) {
			made = append(made, path)
		}
		return nil
	})
	for _, path := range slices.Backward(made) {
		if err := unix.Rmdir(path); err != nil {
			s.t.Logf("left %s: %v", path, err)
		}
	}
}

// logTo appends cmd's output to a file, whose end is shown if the test fails.
func (s sandbox) logTo(name string, cmd *exec.Cmd) *exec.Cmd {
	log, err := os.OpenFile(s.path(name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	testenv.Must(s.t, err)
	cmd.Stdout, cmd.Stderr = log, log
	s.t.Cleanup(func() {
		testenv.Must(s.t, log.Close())
		if text, err := os.ReadFile(log.Name()); err == nil && s.t.Failed() {
			s.t.Logf("%s:\n%s", name, text[max(0, len(text)-6000):])
			testenv.Must(s.t, os.Remove(log.Name())) // show it once
		}
	})
	return cmd
}

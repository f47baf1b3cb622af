package testenv

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/child"
	"github.com/tdefs/tdefs/internal/dev/fusemount"
)

const exitBusy = 4

// Volume is a volume driven through the tdefs command line and served by a
// child process. Its fields may be changed while it is not mounted.
type Volume struct {
	Store   string
	Dir     string // the mount point
	KeyFile string // 64 hex digits
	Binary  string // set it to RaceBinary(t) to look for races

	t       testing.TB
	logFile string
	daemon  *child.Process
}

// NewVolume makes a volume, passing initArgs to tdefs init. It is not mounted.
func NewVolume(t testing.TB, initArgs ...string) *Volume {
	t.Helper()
	return NewVolumeAt(t, filepath.Join(TempDir(t), "store"), initArgs...)
}

// NewVolumeAt is NewVolume with the store at a given path.
func NewVolumeAt(t testing.TB, store string, initArgs ...string) *Volume {
	t.Helper()
	v := OpenVolume(t, store, NewKeyFile(t))
	Tdefs(t, slices.Concat([]string{"init", "--key-file", v.KeyFile}, initArgs, []string{store})...)
	return v
}

// MountedVolume is NewVolume followed by Mount.
func MountedVolume(t testing.TB, initArgs ...string) *Volume {
	t.Helper()
	v := NewVolume(t, initArgs...)
	v.Mount()
	return v
}

// OpenVolume returns the volume in an existing store, such as a copy, with a
// new mount point. It is not mounted.
func OpenVolume(t testing.TB, store, keyFile string) *Volume {
	t.Helper()
	dir := TempDir(t)
	v := &Volume{
		Store: store, Dir: filepath.Join(dir, "mnt"), KeyFile: keyFile, Binary: Binary(t),
		t: t, logFile: filepath.Join(dir, "daemon.log"),
	}
	Must(t, os.Mkdir(v.Dir, 0o755))
	t.Cleanup(v.close)
	return v
}

// NewKeyFile returns the path of a new random key.
func NewKeyFile(t testing.TB) string {
	t.Helper()
	path := filepath.Join(TempDir(t), "key")
	Must(t, fusemount.WriteKey(path))
	return path
}

// CipherArgs returns the arguments with which tdefs init accepts a cipher.
func CipherArgs(cipher string) []string {
	if strings.HasSuffix(cipher, "-ctr") {
		return []string{"--cipher", cipher, "--allow-keystream-reuse"}
	}
	return []string{"--cipher", cipher}
}

// Path returns a path in the mounted tree.
func (v *Volume) Path(name string) string { return filepath.Join(v.Dir, name) }

// Backing returns the path in the store that holds a file of the mounted tree.
func (v *Volume) Backing(name string) string { return filepath.Join(v.Store, "data", name) }

// Mount starts tdefs mount --foreground with any further flags, and waits
// until the mount answers.
func (v *Volume) Mount(flags ...string) {
	v.t.Helper()
	NeedFUSE(v.t)
	if v.daemon != nil {
		v.t.Fatalf("%s is already mounted", v.Store)
	}
	args := slices.Concat([]string{"mount", "--foreground", "--key-file", v.KeyFile}, flags, []string{v.Store, v.Dir})
	var err error
	v.daemon, err = fusemount.Start(context.Background(), exec.Command(v.Binary, args...), v.Dir, v.logFile, syscall.SIGTERM)
	Must(v.t, err)
}

// Unmount runs tdefs unmount, and checks that the daemon ends without an error.
func (v *Volume) Unmount() {
	v.t.Helper()
	// A process that a parallel test has just forked holds our descriptors
	// until its exec, so the mount can be busy for a moment.
	var r Result
	tries := 0
	Eventually(v.t, "the unmount of "+v.Dir, func() bool {
		r = Try(v.t, v.Binary, "unmount", v.Dir)
		tries++
		return r.Code != exitBusy || tries == 200
	})
	if r.Code != 0 {
		v.t.Fatalf("tdefs unmount: exit code %d\n%s", r.Code, r.Output())
	}
	Must(v.t, v.Wait())
}

// Wait waits for the daemon to end, and returns an error unless it exited with 0.
func (v *Volume) Wait() error {
	err := v.daemon.Wait(Timeout)
	if !v.daemon.Running() {
		v.daemon = nil
	}
	return err
}

// Kill ends all of the daemon's processes with SIGKILL. The dead mount stays, for Mount to clear.
func (v *Volume) Kill() {
	v.t.Helper()
	Must(v.t, fusemount.Kill(v.daemon))
	v.daemon = nil
}

// Pid returns the process id of the server.
func (v *Volume) Pid() int { return v.Daemon().PID }

// Log returns all that the volume's daemons have printed.
func (v *Volume) Log() string {
	log, err := os.ReadFile(v.logFile)
	if err != nil {
		return err.Error()
	}
	return string(log)
}

func (v *Volume) close() {
	if v.daemon != nil {
		if err := fusemount.Kill(v.daemon); err != nil {
			v.t.Error(err)
		}
	}
	if err := detachBeneath(v.Dir); err != nil {
		v.t.Error(err)
	}
	log := v.Log()
	if strings.Contains(log, "WARNING: DATA RACE") {
		v.t.Error("the daemon has a data race")
	}
	if v.t.Failed() {
		v.t.Logf("log of tdefs on %s:\n%s", v.Store, log[:min(len(log), 16<<10)])
	}
}

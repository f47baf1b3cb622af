// Package csirig runs tdefs-csi for a test, and calls it as kubelet and the
// provisioner would. It touches only the test's own directories.
package csirig

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/tdefs/tdefs/internal/dev/child"
	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// Node is the name of the driver's node.
const Node = "node-1"

// Driver is a tdefs-csi process. Its fields may be changed before each Start.
type Driver struct {
	spec.ControllerClient
	spec.NodeClient
	Dir, Root, Socket, KeyFile string
	Program                    string
	Flags                      []string // by default, those that make KeyFile the default secret
	Attributes                 *syscall.SysProcAttr
	Process                    *child.Process
	t                          testing.TB
}

// Binary returns the path of tdefs-csi, built from this checkout beside tdefs.
func Binary(t testing.TB) string {
	t.Helper()
	path := filepath.Join(filepath.Dir(testenv.Binary(t)), "tdefs-csi")
	if _, err := os.Stat(path); err != nil {
		testenv.Run(t, testenv.Source(t, "scripts/build.sh"), filepath.Dir(path), "tdefs-csi")
	}
	return path
}

// Tool returns the path of one of Kubernetes' CSI programs. The first call on a
// machine takes minutes to build it.
func Tool(t testing.TB, name string) string {
	t.Helper()
	var log bytes.Buffer
	build := exec.Command(testenv.Source(t, "scripts/csi-tools.sh"), name)
	build.Stderr = &log
	dir, err := build.Output()
	if err != nil {
		t.Fatalf("cannot build %s: %v\n%s", name, err, &log)
	}
	return filepath.Join(string(bytes.TrimSpace(dir)), name)
}

// New returns a driver that has yet to be started.
func New(t testing.TB) *Driver {
	t.Helper()
	testenv.NeedFUSE(t)
	testenv.NeedLoop(t, loopfs.XFS)
	dir := testenv.TempDir(t)
	d := &Driver{Dir: dir, Root: dir + "/the root", Socket: dir + "/csi.sock", KeyFile: testenv.NewKeyFile(t), Program: Binary(t), t: t}
	d.Flags = []string{"--key-file", d.KeyFile}
	testenv.Must(t, os.Mkdir(dir+"/pods", 0o755))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the driver's log:\n%s", d.Log())
		}
	})
	return d
}

// Running returns a started driver.
func Running(t testing.TB) *Driver {
	t.Helper()
	d := New(t)
	d.Start()
	return d
}

// Command returns the command that Start runs.
func (d *Driver) Command() *exec.Cmd {
	cmd := exec.Command(d.Program, append([]string{"--root", d.Root, "--node", Node, "--socket", d.Socket, "--mount-dir", d.Dir + "/mounts"}, d.Flags...)...)
	cmd.SysProcAttr = d.Attributes
	return cmd
}

// Start starts the driver, and returns once it answers.
func (d *Driver) Start() {
	d.t.Helper()
	log, err := os.OpenFile(d.Dir+"/log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	testenv.Must(d.t, err)
	cmd := d.Command()
	cmd.Stderr = log
	d.Process = testenv.Start(d.t, cmd)
	testenv.Must(d.t, log.Close())
	const pause = 10 * time.Millisecond
	conn, err := grpc.NewClient("unix://"+d.Socket, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: pause, MaxDelay: pause}, MinConnectTimeout: testenv.Timeout}))
	testenv.Must(d.t, err)
	d.t.Cleanup(func() { _ = conn.Close() })
	d.ControllerClient, d.NodeClient = spec.NewControllerClient(conn), spec.NewNodeClient(conn)
	testenv.Eventually(d.t, "the driver to answer", func() bool {
		if !d.Process.Running() {
			d.t.Fatal("the driver ended")
		}
		_, err := d.NodeGetInfo(d.t.Context(), &spec.NodeGetInfoRequest{})
		return err == nil
	})
}

// Kill ends the driver with SIGKILL.
func (d *Driver) Kill() { testenv.Must(d.t, d.Process.Kill()) }

// Log returns what the driver has logged.
func (d *Driver) Log() string {
	log, _ := os.ReadFile(d.Dir + "/log") // there is none before Start
	return string(log)
}

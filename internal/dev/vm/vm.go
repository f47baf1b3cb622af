// Package vm boots a Debian guest in qemu, for tests that need systemd, cgroup
// v2 or a kernel that users have. scripts/guest-root.sh builds the guest, and
// scripts/test-guest.sh runs the tests, which carry the build tag "guest".
//
// A guest has no way out of the machine, and a throw-away disk. It can read the checkout and
// $TDEFS_TOOLS, and writes to the host only in its own two directories.
package vm

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tdefs/tdefs/internal/dev/child"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// Where the guest finds the host's directories.
const (
	SourceDir  = "/host/source"  // the checkout, read-only
	ToolsDir   = "/host/tools"   // $TDEFS_TOOLS, read-only
	ShareDir   = "/host/share"   // Guest.Share
	ResultsDir = "/host/results" // Guest.Results
)

// commandLine leaves out the checks and drivers that only slow an emulated boot.
const commandLine = "root=/dev/vda rw console=ttyS0 loglevel=7 panic=-1 mitigations=off cryptomgr.notests " +
	"modprobe.blacklist=acpi_cpufreq,ata_piix,ata_generic,floppy,pcspkr,psmouse,serio_raw,i2c_piix4,aesni_intel"

// Options describes a machine.
type Options struct {
	MemoryMiB int  // 2048 by default
	TPM       bool // give it a software TPM 2.0
	// Network is the path of a network namespace that the test has made. The
	// guest then has a network card, which is joined to the device tap0 there.
	Network string
	// UpAt is the unit whose start ends a boot: multi-user.target by default.
	UpAt string
}

// Guest is a virtual machine. Its disk and TPM last until the test ends.
type Guest struct {
	Kernel  string // "6.1" or "6.12"
	Share   string // a scratch directory of the host, for handing files over
	Results string // a directory of the host that is kept: the console, and each script's output

	t        *testing.T
	options  Options
	state    string // holds the disk, the TPM and the sockets
	qemu     *child.Process
	agent    *agent
	commands int
}

// Boot starts a new guest and waits until systemd has started it up. The kernel
// is the one that $TDEFS_GUEST_KERNEL names. The test fails if the console
// shows a kernel fault.
func Boot(t *testing.T, options Options) *Guest {
	t.Helper()
	testenv.NeedRoot(t)
	if _, err := os.Stat(image(".complete")); err != nil {
		t.Fatalf("no guest has been built: run scripts/test-guest.sh: %v", err)
	}
	g := &Guest{
		Kernel: cmp.Or(os.Getenv("TDEFS_GUEST_KERNEL"), "6.1"),
		Share:  testenv.TempDir(t), state: testenv.TempDir(t), t: t, options: options,
	}
	results := cmp.Or(os.Getenv("TDEFS_GUEST_RESULTS"), testenv.Source(t, ".cache/guest"))
	g.Results = filepath.Join(results, g.Kernel, t.Name())
	testenv.Must(t, os.RemoveAll(g.Results))
	testenv.Must(t, os.MkdirAll(g.Results, 0o755))
	testenv.Run(t, "qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", image("disk.img"), g.path("disk.qcow2"))
	t.Cleanup(g.close)
	g.Start()
	return g
}

// Start boots a guest that is off, and waits until systemd has started it up.
func (g *Guest) Start() {
	g.t.Helper()
	began := time.Now()
	if g.options.TPM {
		g.startTPM()
	}
	cmd := exec.Command("qemu-system-x86_64", g.arguments()...)
	if g.options.Network != "" {
		cmd = exec.Command("nsenter", append(append([]string{"--net=" + g.options.Network}, cmd.Args...),
			"-netdev", "tap,id=net,ifname=tap0,script=no,downscript=no", "-device", "virtio-net-pci,netdev=net,romfile=")...)
	}
	cmd.Stderr = os.Stderr
	var err error
	g.qemu, err = child.Start(cmd, syscall.SIGKILL)
	testenv.Must(g.t, err)
	g.agent, err = dialAgent(g.path("agent.sock"), g.qemu)
	testenv.Must(g.t, err)

	pid, err := g.agent.start(`for tag in source tools share results; do
		mount --mkdir -t 9p -o trans=virtio,version=9p2000.L,msize=512000 $tag /host/$tag
	done`)
	testenv.Must(g.t, err)
	code, err := g.agent.wait(pid, testenv.Timeout)
	if err != nil || code != 0 {
		g.t.Fatalf("cannot mount the host's directories: exit code %d, %v", code, err)
	}
	g.Await("systemctl --quiet is-active " + cmp.Or(g.options.UpAt, "multi-user.target"))
	g.t.Logf("Linux %s is up after %.0f s", g.Kernel, time.Since(began).Seconds())
}

// PowerOff shuts the guest down cleanly.
func (g *Guest) PowerOff() {
	g.t.Helper()
	_, err := g.agent.start("systemctl poweroff")
	testenv.Must(g.t, err)
	testenv.Must(g.t, g.qemu.Wait(testenv.Timeout))
	testenv.Must(g.t, g.agent.close())
}

// CutPower ends the guest at once. All that its kernel has not yet sent to the disk is lost.
func (g *Guest) CutPower() {
	g.t.Helper()
	testenv.Must(g.t, g.qemu.Kill())
	testenv.Must(g.t, g.agent.close())
}

// Reboot is PowerOff followed by Start.
func (g *Guest) Reboot() {
	g.t.Helper()
	g.PowerOff()
	g.Start()
}

func (g *Guest) arguments() []string {
	// A comma in a path is doubled.
	escape := strings.NewReplacer(",", ",,").Replace
	share := func(tag, dir string) string {
		return fmt.Sprintf("local,security_model=none,multidevs=remap,mount_tag=%s,path=%s", tag, escape(dir))
	}
	args := []string{
		"-nodefaults", "-display", "none", "-no-reboot",
		// It has AES-NI, and none of the wide vectors that are slow to emulate.
		"-accel", "tcg,thread=multi", "-cpu", "Westmere", "-smp", cmp.Or(os.Getenv("TDEFS_GUEST_CPUS"), "2"),
		"-m", strconv.Itoa(cmp.Or(g.options.MemoryMiB, 2048)),
		"-kernel", image("vmlinuz-" + g.Kernel), "-initrd", image("initrd-" + g.Kernel),
		"-append", commandLine,
		// The host's own cache outlives qemu, so it need not be flushed.
		"-drive", "if=virtio,format=qcow2,cache=unsafe,file=" + g.path("disk.qcow2"),
		"-chardev", "file,id=console,append=on,path=" + escape(g.console()), "-serial", "chardev:console",
		"-chardev", "socket,id=agent,server=on,wait=off,path=" + g.path("agent.sock"),
		"-device", "virtio-serial", "-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0",
		"-virtfs", share("source", testenv.Source(g.t, ".")) + ",readonly=on",
		"-virtfs", share("tools", tools()) + ",readonly=on",
		"-virtfs", share("share", g.Share),
		"-virtfs", share("results", g.Results),
	}
	if g.options.TPM {
		args = append(args, "-chardev", "socket,id=tpm,path="+g.path("tpm.sock"),
			"-tpmdev", "emulator,id=tpm,chardev=tpm", "-device", "tpm-tis,tpmdev=tpm")
	}
	return args
}

// startTPM starts a TPM that ends with the next qemu.
func (g *Guest) startTPM() {
	socket := g.path("tpm.sock")
	testenv.Eventually(g.t, "the end of the last boot's TPM", func() bool { return !exists(socket) })
	testenv.Start(g.t, exec.Command("swtpm", "socket", "--tpm2", "--terminate",
		"--tpmstate", "dir="+g.state, "--ctrl", "type=unixio,path="+socket))
	testenv.Eventually(g.t, "the TPM's socket", func() bool { return exists(socket) })
}

func (g *Guest) close() {
	if g.qemu != nil && g.qemu.Running() {
		if g.agent != nil {
			g.saveJournal()
			_ = g.agent.close() // qemu is about to be killed
		}
		if err := g.qemu.Kill(); err != nil {
			g.t.Error(err)
		}
	}
	g.checkConsole()
	g.t.Logf("the console and the scripts' output are in %s", g.Results)
}

func (g *Guest) path(name string) string { return filepath.Join(g.state, name) }

func tools() string { return cmp.Or(os.Getenv("TDEFS_TOOLS"), "/var/cache/tdefs-test") }

func image(name string) string { return filepath.Join(tools(), "guest", name) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

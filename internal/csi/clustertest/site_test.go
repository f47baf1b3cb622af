//go:build guest

package clustertest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tdefs/tdefs/internal/dev/csirig"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/dev/vm"
)

const (
	stepTimeout = 3 * testenv.Timeout
	// prelude starts each of the administrator's scripts.
	prelude = `
		in_pod() { kubectl exec pg-0 -c postgres -- "$@"; }
		sql() { kubectl exec -i pg-0 -c postgres -- psql -XAtq -v ON_ERROR_STOP=1; }
		not() { if "$@"; then return 1; fi; }
		await() { until eval "$1"; do sleep 3; done; }
		driver_up() { kubectl -n tdefs rollout status daemonset/tdefs-csi; }
	`
)

// A site is a cluster with one node, in a network namespace of its own. The node
// is a guest, at 10.0.0.2. The control plane, at 10.0.0.1, and the administrator
// are on this machine: they are slow to emulate, and they hold the keys.
type site struct {
	cluster
	node    *vm.Guest
	network string
}

func newSite(t *testing.T) site {
	tools(t)
	s := site{cluster: cluster{t, testenv.TempDir(t), "443"}}
	programs := s.dir + "/programs"
	testenv.Run(t, testenv.Source(t, "scripts/build.sh"), programs)
	t.Setenv("PATH", programs+":"+os.Getenv("PATH"))
	t.Setenv("KUBECONFIG", s.dir+"/admin.conf")
	t.Setenv("KUBECACHEDIR", s.dir+"/cache")
	testenv.Run(t, "cp", "-r", testenv.Source(t, "charts"), testenv.Source(t, "packaging"), "testdata/subpath.yaml", s.dir)

	holder := exec.Command("sleep", "infinity")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	s.network = fmt.Sprintf("/proc/%d/ns/net", testenv.Start(t, holder).Pid())
	testenv.RunCommand(t, s.command("sh", "-ec", `ip link set lo up; ip tuntap add tap0 mode tap; ip link set tap0 up
		ip address add 10.0.0.1/24 dev tap0; ip route add 10.1.0.0/24 via 10.0.0.2`))
	part := func(args ...string) *exec.Cmd {
		return s.command(append([]string{"testdata/cluster.sh", s.dir, "10.0.0.1", s.port}, args...)...)
	}
	testenv.RunCommand(t, part("setup"))
	s.start("etcd", part("etcd"))
	s.start("apiserver", part("apiserver", "--kubelet-preferred-address-types=InternalIP"))

	s.node = vm.Boot(t, vm.Options{MemoryMiB: 3072, Network: s.network})
	testenv.Run(t, "testdata/images.sh", programs, s.node.Share)
	testenv.Run(t, "cp", s.dir+"/node.conf", s.dir+"/tls.crt", s.node.Share)
	s.asAdmin("start the control plane", `await 'kubectl get --raw /readyz'`)
	s.start("scheduler", part("scheduler"))
	s.start("controller-manager", part("controller-manager", "--node-monitor-grace-period=20m",
		"--controllers=daemonset,statefulset,serviceaccount,root-ca-cert-publisher,nodelifecycle,persistentvolume-binder,pvc-protection,pv-protection"))
	return s
}

func (s site) command(args ...string) *exec.Cmd {
	return exec.Command("nsenter", append([]string{"--net=" + s.network}, args...)...)
}

func (s site) timed(what string) func() {
	began := time.Now()
	return func() { s.t.Logf("%s: %.0f s", what, time.Since(began).Seconds()) }
}

func (s site) onNode(what, script string) {
	defer s.timed(what)()
	s.node.RunFor(stepTimeout, script)
}

// asAdmin runs a script on this machine, and keeps its output with the guest's.
func (s site) asAdmin(what, script string) {
	defer s.timed(what)()
	log, err := os.Create(filepath.Join(s.node.Results, strings.ReplaceAll(what, " ", "-")+".log"))
	testenv.Must(s.t, err)
	defer log.Close() //nolint:errcheck // the script writes to it
	cmd := s.command("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-euo", "pipefail", "-c", prelude+script)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, log, log
	if err := testenv.Start(s.t, cmd).Wait(stepTimeout); err != nil {
		s.t.Fatalf("%s: %v\n%s", what, err, testenv.Run(s.t, "tail", "-n", "30", log.Name()))
	}
}

// block returns the guide's commands that hold a text, with claims of a size that a guest can fill.
func (s site) block(text string) string {
	s.t.Helper()
	for _, block := range csirig.GuideCommands(s.t) {
		if strings.Contains(block, text) {
			return strings.ReplaceAll(block, "20Gi", "300Mi")
		}
	}
	s.t.Fatalf("the guide has no commands with %q", text)
	return ""
}

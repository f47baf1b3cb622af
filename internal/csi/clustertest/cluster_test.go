package clustertest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// tools puts the Kubernetes that scripts/setup.sh installs first on the PATH.
func tools(t *testing.T) {
	bin := filepath.Join(cmp.Or(os.Getenv("TDEFS_TOOLS"), "/var/cache/tdefs-test"), "kubernetes", "bin")
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	testenv.NeedProgram(t, "kube-apiserver")
}

// A cluster is a control plane with no kubelet, on the loopback address.
type cluster struct {
	t         *testing.T
	dir, port string
}

func freePort(t *testing.T) string {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	testenv.Must(t, free.Close())
	return strconv.Itoa(free.Addr().(*net.TCPAddr).Port)
}

func newCluster(t *testing.T) cluster {
	tools(t)
	c := cluster{t, testenv.TempDir(t), freePort(t)}
	t.Setenv("KUBECONFIG", c.dir+"/admin.conf")
	t.Setenv("KUBECACHEDIR", c.dir+"/cache")
	part := func(args ...string) *exec.Cmd {
		return exec.Command("testdata/cluster.sh", append([]string{c.dir, "127.0.0.1", c.port}, args...)...)
	}
	testenv.RunCommand(t, part("setup"))
	c.start("etcd", part("etcd"))
	c.start("apiserver", part("apiserver"))
	c.await("ok", "get", "--raw", "/readyz")
	c.start("controller-manager", part("controller-manager", "--controllers=persistentvolume-binder,pvc-protection,pv-protection"))
	return c
}

// start runs a program until the test ends, and shows the end of its log if that fails.
func (c cluster) start(name string, cmd *exec.Cmd) {
	log, err := os.Create(filepath.Join(c.dir, name+".log"))
	testenv.Must(c.t, err)
	defer log.Close() //nolint:errcheck // the program writes to it
	cmd.Stdout, cmd.Stderr = log, log
	testenv.Start(c.t, cmd)
	c.t.Cleanup(func() {
		if c.t.Failed() {
			c.t.Logf("%s:\n%s", name, testenv.Run(c.t, "tail", "-n", "15", log.Name()))
		}
	})
}

func (c cluster) kubectl(args ...string) string {
	c.t.Helper()
	return strings.TrimSpace(testenv.Run(c.t, "kubectl", args...))
}

func (c cluster) create(manifest string, args ...string) {
	c.t.Helper()
	cmd := exec.Command("kubectl", "create", "-f", "-")
	cmd.Stdin = strings.NewReader(strings.NewReplacer(args...).Replace(manifest))
	testenv.RunCommand(c.t, cmd)
}

// await repeats a kubectl command until its output holds a text.
func (c cluster) await(text string, args ...string) {
	c.t.Helper()
	testenv.Eventually(c.t, fmt.Sprintf("%q from kubectl %q", text, args), func() bool {
		return strings.Contains(testenv.Try(c.t, "kubectl", args...).Stdout, text)
	})
}

// argsOf returns the arguments that the installed chart gives a container.
func (c cluster) argsOf(container string) (args []string) {
	c.t.Helper()
	list := c.kubectl("-n", "tdefs", "get", "daemonset/tdefs-csi", "-o", `jsonpath={..containers[?(@.name=="`+container+`")].args}`)
	testenv.Must(c.t, json.Unmarshal([]byte(list), &args))
	return args
}

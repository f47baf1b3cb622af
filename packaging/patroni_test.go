//go:build patroni

package packaging

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/child"
	"github.com/tdefs/tdefs/internal/dev/pgcluster"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

const failoverLimit = 30 * time.Second

// TestPatroni follows the guide's recipe on two nodes, and takes the mount from
// under an idle leader in both ways.
func TestPatroni(t *testing.T) {
	testenv.NeedRoot(t)
	programs := testenv.TempDir(t)
	testenv.Run(t, testenv.Source(t, "scripts/build.sh"), programs, "tdefs", "libtdefs.so")
	testenv.Run(t, "install", "patroni/tdefs-watch-postgres", programs)
	etcd := startEtcd(t)
	leader := startNode(t, "one", programs, etcd)
	leader.await("primary")
	standby := startNode(t, "two", programs, etcd)
	testenv.SQL(t, leader.pg, "CREATE TABLE faults (name text)")

	for i, fault := range []struct {
		name  string
		cause func(v *testenv.Volume)
	}{
		{"killed", (*testenv.Volume).Kill},
		{"aborted", func(v *testenv.Volume) {
			// A forced unmount aborts the connection, and then finds the mount in use.
			if err := unix.Unmount(v.Dir, unix.MNT_FORCE); !errors.Is(err, unix.EBUSY) {
				t.Fatalf("forced unmount: %v", err)
			}
			_ = v.Wait() // it ends with an error
		}},
	} {
		testenv.SQL(t, leader.pg, "INSERT INTO faults VALUES ('"+fault.name+"')")
		testenv.Eventually(t, "the row on the standby", func() bool {
			count, _ := standby.pg.SQL("SELECT count(*) FROM faults")
			return count == strconv.Itoa(i+1) && standby.is("replica")
		})
		if maps := testenv.Run(t, "cat", fmt.Sprintf("/proc/%d/maps", leader.postmaster())); !strings.Contains(maps, "libtdefs.so") {
			t.Error("the leader has not loaded the library")
		}
		time.Sleep(12 * time.Second) // so that the leader is idle, and has told etcd its position

		began := time.Now()
		fault.cause(leader.volume)
		standby.await("primary")
		testenv.Eventually(t, "a write on the new leader", func() bool {
			_, err := standby.pg.SQL("UPDATE faults SET name = name")
			return err == nil
		})
		took := time.Since(began)
		t.Logf("%s: the standby took writes after %.1f s", fault.name, took.Seconds())
		if took > failoverLimit || leader.is("primary") {
			t.Errorf("%s: want one leader within %v", fault.name, failoverLimit)
		}

		leader.volume.Mount("--preload")
		leader.await("replica")
		leader, standby = standby, leader
	}
	if got := testenv.SQL(t, leader.pg, "SELECT name FROM faults ORDER BY 1"); got != "aborted\nkilled" {
		t.Errorf("the rows are %q", got)
	}
}

type node struct {
	t      *testing.T
	api    string
	volume *testenv.Volume
	pg     *pgcluster.Cluster
}

// nodeSettings are all that the guide leaves to the reader.
const nodeSettings = `
scope: test
name: %[1]s
restapi: {listen: "%[2]s", connect_address: "%[2]s"}
etcd3: {host: "%[3]s"}
watchdog: {mode: "off"}
bootstrap:
  dcs: {postgresql: {use_pg_rewind: true}}
postgresql:
  listen: "%[4]s"
  connect_address: "%[4]s"
  bin_dir: %[5]s
  pgpass: %[6]s/pgpass
  authentication: {superuser: {username: postgres}, replication: {username: replicator}}
  pg_hba: [local all all trust, host all all 127.0.0.0/8 trust, host replication all 127.0.0.0/8 trust]
  parameters: {unix_socket_directories: %[6]s}
`

func startNode(t *testing.T, name, programs, etcd string) *node {
	v := testenv.NewVolume(t, "--owner", "postgres")
	v.Binary = filepath.Join(programs, "tdefs")
	v.Mount("--preload")
	n := &node{t: t, api: freeAddress(t), volume: v, pg: testenv.Postgres(t, 15, v.Path("15"))}
	listen := freeAddress(t)
	// The cluster's tools expect the socket of the default port.
	_, port, _ := strings.Cut(listen, ":")
	testenv.Must(t, os.Symlink(".s.PGSQL."+port, filepath.Join(n.pg.Socket, ".s.PGSQL.5432")))

	// Patroni merges the files of a directory.
	here := strings.NewReplacer("/srv/pg-main", v.Dir).Replace
	config := filepath.Join(n.pg.Socket, "patroni.yml")
	testenv.Must(t, errors.Join(
		os.Mkdir(config, 0o755),
		os.WriteFile(config+"/guide.yml", []byte(here(guide(t, "yaml", "Patroni"))), 0o644),
		os.WriteFile(config+"/node.yml", fmt.Appendf(nil, nodeSettings, name, n.api, etcd, listen, n.pg.Bin, n.pg.Socket), 0o644),
	))
	// Patroni's server is in a session of its own, and can outlive it.
	t.Cleanup(func() { testenv.Try(t, "pkill", "-QUIT", "--full", "postgres -D "+n.pg.Data) })
	for line := range strings.Lines(here(guide(t, "sh", "Patroni"))) {
		cmd := n.pg.Command("/bin/sh", "-c", "exec "+strings.TrimRight(line, " &\n")+" >>"+n.pg.LogFile()+" 2>&1")
		cmd.Env = []string{"PATH=" + programs + ":/usr/bin", "HOME=" + n.pg.Socket}
		process, err := child.Start(cmd, syscall.SIGTERM)
		testenv.Must(t, err)
		t.Cleanup(func() {
			testenv.Must(t, process.Signal(syscall.SIGTERM))
			_ = process.Wait(time.Minute) // the signal may be its exit status
			testenv.Must(t, process.Kill())
		})
	}
	return n
}

// is asks Patroni whether the node has a role, as a load balancer does.
func (n *node) is(role string) bool {
	response, err := (&http.Client{Timeout: 5 * time.Second}).Get("http://" + n.api + "/" + role)
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}

func (n *node) await(role string) {
	n.t.Helper()
	testenv.Eventually(n.t, "a "+role+" at "+n.api, func() bool { return n.is(role) })
}

func (n *node) postmaster() int {
	pid, err := strconv.Atoi(strings.TrimSpace(testenv.Run(n.t, "head", "-n1", n.pg.Data+"/postmaster.pid")))
	testenv.Must(n.t, err)
	return pid
}

func startEtcd(t *testing.T) string {
	address := freeAddress(t)
	client, peer := "http://"+address, "http://"+freeAddress(t)
	testenv.Start(t, exec.Command(testenv.NeedProgram(t, "etcd"), "--data-dir", testenv.TempDir(t)+"/etcd",
		"--listen-client-urls", client, "--advertise-client-urls", client,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer))
	return address
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	testenv.Must(t, listener.Close())
	return listener.Addr().String()
}

package enginetest

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/tdefs/tdefs/internal/dev/child"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// An engine is a private Docker or Podman, with the PostgreSQL image loaded.
type engine struct {
	sandbox
	client   []string // the command, with the flags that aim it at this engine
	runFlags []string

	// Docker only.
	daemonFlags []string
	daemon      *child.Process
}

func (s sandbox) dockerHost() string { return "unix://" + s.path("d.sock") }

func newDocker(s sandbox, daemonFlags ...string) *engine {
	e := &engine{sandbox: s, client: []string{"docker", "-H", s.dockerHost()}, daemonFlags: daemonFlags}
	// As under systemd, containerd runs by itself and outlives a crash of dockerd.
	config := fmt.Sprintf("version = 2\ndisabled_plugins = [%q]\n", "io.containerd.grpc.v1.cri")
	testenv.Must(s.t, os.WriteFile(s.path("containerd.toml"), []byte(config), 0o600))
	testenv.Start(s.t, s.logTo("containerd.log", exec.Command("containerd", "--config", s.path("containerd.toml"),
		"--root", s.path("engine/containerd"), "--state", "/run/containerd", "--address", s.path("c.sock"), "--log-level", "warn")))
	testenv.Eventually(s.t, "containerd to listen", func() bool { return listenerOf(s.path("c.sock")) != 0 })
	e.start()
	e.do(slices.Concat([]string{"import"}, imageSettings, []string{s.path("image.tar"), image})...)
	return e
}

func newPodman(s sandbox) *engine {
	e := &engine{
		sandbox: s,
		client: []string{"podman", "--root", s.path("engine"), "--runroot", "/run/containers", "--tmpdir", "/run/libpod",
			"--cgroup-manager", "cgroupfs", "--events-backend", "none"},
		// Podman's own limits are higher than a process without CAP_SYS_RESOURCE may set.
		runFlags: []string{"--cgroup-parent", s.name(), "--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024"},
	}
	e.do(slices.Concat([]string{"import"}, imageSettings, []string{s.path("image.tar"), image})...)
	return e
}

func (e *engine) start() {
	e.t.Helper()
	e.daemon = testenv.Start(e.t, e.logTo("dockerd.log", exec.Command("dockerd", append([]string{
		"--data-root", e.path("engine"), "--exec-root", "/run/engine", "--pidfile", "/run/engine.pid", "-H", e.dockerHost(),
		"--iptables=false", "--ip6tables=false", "--bridge=none", "--ip-forward=false", "--ip-masq=false",
		"--cgroup-parent", e.name(), "--containerd", e.path("c.sock"), "--log-level", "warn", "--shutdown-timeout", "240",
	}, e.daemonFlags...)...)))
	testenv.Eventually(e.t, "the engine to answer", func() bool {
		if !e.daemon.Running() {
			e.t.Fatal("dockerd ended")
		}
		return e.try("version").Code == 0
	})
}

// stop ends dockerd with a signal.
func (e *engine) stop(signal syscall.Signal) {
	e.t.Helper()
	testenv.Must(e.t, syscall.Kill(e.daemon.Pid(), signal))
	testenv.Eventually(e.t, "dockerd to end", func() bool { return !e.daemon.Running() })
}

func (e *engine) command(args ...string) *exec.Cmd {
	return exec.Command(e.client[0], slices.Concat(e.client[1:], args)...)
}

func (e *engine) try(args ...string) testenv.Result {
	e.t.Helper()
	return testenv.TryCommand(e.t, e.command(args...))
}

func (e *engine) do(args ...string) string {
	e.t.Helper()
	return strings.TrimSpace(testenv.RunCommand(e.t, e.command(args...)))
}

// refuses checks that a command fails and gives the reason.
func (e *engine) refuses(reason string, args ...string) {
	e.t.Helper()
	if r := e.try(args...); r.Code == 0 || !strings.Contains(r.Output(), reason) {
		e.t.Fatalf("%q: got exit code %d and %q, want a failure with %q", args, r.Code, r.Output(), reason)
	}
}

// run returns the arguments that run a container with the volume pgdata.
func (e *engine) run(args ...string) []string {
	return slices.Concat([]string{"run", "--network", "none", "--stop-timeout", "240", "-v", "pgdata:" + dataDir}, e.runFlags, args)
}

// marker is in every row. The SQL builds it, so that it is in no command line or log.
const marker = "xy-xy-xy-xy-xy-xy-"

// A database is PostgreSQL in a container, and the rows that it must hold.
type database struct {
	*engine
	container string
	rows      int
}

func newDatabase(e *engine) *database {
	db := &database{engine: e, container: "db"}
	db.create()
	return db
}

func (db *database) create() {
	db.t.Helper()
	db.do(db.run("--detach", "--name", db.container, image)...)
	db.check()
}

func (db *database) psql(sql string) []string {
	return []string{"exec", db.container, "psql", "-U", "postgres", "-XAtq", "-v", "ON_ERROR_STOP=1", "-c", sql}
}

// check waits for the server, reads every row back, and adds more.
func (db *database) check() {
	db.t.Helper()
	testenv.Eventually(db.t, "PostgreSQL to answer", func() bool {
		if db.try(db.psql("select")...).Code == 0 {
			return true
		}
		if db.do("container", "inspect", "--format", "{{.State.Running}}", db.container) != "true" {
			db.t.Fatalf("the container ended:\n%s", db.try("logs", db.container).Output())
		}
		return false
	})
	const batch = 500
	got := db.do(db.psql(fmt.Sprintf(`
		create table if not exists secrets (n int, body text);
		with added as (insert into secrets select n, repeat('xy-', 6) || n from generate_series(%d, %d) n)
		select count(*), count(distinct n) filter (where body = repeat('xy-', 6) || n) from secrets`,
		db.rows+1, db.rows+batch))...)
	if want := fmt.Sprintf("%d|%[1]d", db.rows); got != want {
		db.t.Fatalf("rows|intact rows = %s, want %s", got, want)
	}
	db.rows += batch
}

// undisturbed checks that the server runs through a disturbance, and does not even recover from a crash.
func (db *database) undisturbed(disturb func()) {
	db.t.Helper()
	const checkpointer = "select backend_start from pg_stat_activity where backend_type = 'checkpointer'"
	before := db.do(db.psql(checkpointer)...)
	disturb()
	db.do(db.psql("checkpoint")...)
	db.check()
	if after := db.do(db.psql(checkpointer)...); after != before || after == "" {
		db.t.Fatalf("the checkpointer started at %q, and now at %q", before, after)
	}
}

// remove kills the container, so that the next one has to recover.
func (db *database) remove() {
	db.t.Helper()
	db.do("kill", db.container)
	db.do("wait", db.container)
	db.do("rm", "--force", db.container)
}

func (db *database) restart() {
	db.t.Helper()
	db.do("start", db.container)
	db.check()
}

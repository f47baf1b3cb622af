package enginetest

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

var dockerPrograms = []string{"docker", "dockerd", "containerd", "runc"}

// firstUse makes the volume and a database, and goes through what needs no restart.
func firstUse(e *engine) *database {
	create := []string{"volume", "create", "--driver", e.name(), "pgdata"}
	e.withoutKey(func() { e.refuses("default.key", create...) })
	e.refuses("cipher", "volume", "create", "--driver", e.name(), "--opt", "size=1G", "other")
	e.do(create...)
	e.withoutKey(func() {
		e.do("volume", "inspect", "pgdata")
		e.refuses("default.key", e.run("--rm", image, "id")...)
	})

	db := newDatabase(e)
	db.undisturbed(func() {
		e.do("cp", db.container+":"+dataDir+"/PG_VERSION", e.path("PG_VERSION"))
		if got := e.do(e.run("--rm", image, "stat", "-c", "%u %a", dataDir)...); got != "999 700" {
			e.t.Errorf("a second container sees the owner and mode %q, want 999 700", got)
		}
		e.refuses("pgdata", "volume", "rm", "pgdata")
	})
	if e.mountpoint() == "" {
		e.t.Fatal("the volume was unmounted under a running container")
	}
	e.checkGuard()
	db.remove()
	e.awaitUnmount()
	db.create()
	return db
}

// restartDocker restarts the engine in good order, and then by a crash, which loses an Unmount.
func restartDocker(db *database) {
	db.stop(syscall.SIGTERM)
	db.withoutKey(func() {
		db.start()
		if got := db.do("volume", "ls", "--quiet"); got != "pgdata" {
			db.t.Fatalf("an engine that started without the key lists %q", got)
		}
	})
	db.restart()

	db.stop(syscall.SIGKILL)
	db.start()
	db.awaitUnmount()
	db.restart()
}

func TestHostService(t *testing.T) {
	sandboxed(t, dockerPrograms, func(s sandbox) {
		s.makeKey()
		kill := s.startService()
		db := firstUse(newDocker(s))
		db.undisturbed(func() {
			kill()
			db.check()
			s.startService()
		})
		restartDocker(db)
		db.checkSecrecy()
		testenv.Run(t, "tdefs", "check", "--key-file", s.keyFile(), s.root()+"/pgdata")
		db.checkRemoval("pgdata")

		db.do("volume", "create", "--driver", s.name(), "--opt", "owner=12:34", "owned")
		if got := db.do("run", "--rm", "--network", "none", "-v", "owned:"+dataDir+":nocopy", image, "stat", "-c", "%u:%g", dataDir); got != "12:34" {
			t.Errorf("the owner is %s, want 12:34", got)
		}
	})
}

func TestManagedPlugin(t *testing.T) {
	sandboxed(t, dockerPrograms, func(s sandbox) {
		s.makeKey()
		e := newDocker(s)
		s.mustInstall("--root", s.root(), "--key-dir", s.path("keys"))
		db := firstUse(e)
		// Commands on the host reach the daemon inside the plugin.
		db.undisturbed(func() {
			testenv.Run(t, "tdefs", "status", s.root()+"/pgdata")
			testenv.Run(t, "tdefs", "key", "rotate", "--key-file", s.keyFile(), s.root()+"/pgdata")
			testenv.Run(t, "tdefs", "rekey", "--key-file", s.keyFile(), s.root()+"/pgdata")
		})

		// The mount dies with the plugin. A new container must get a new one.
		e.killManaged()
		if e.try(db.psql("insert into secrets values (0, ''); checkpoint")...).Code == 0 {
			t.Fatal("the database outlived the managed plugin, which the docs deny")
		}
		e.do("rm", "--force", db.container)
		db.create()
		restartDocker(db)

		if r := s.install(); r.Code != 4 || !strings.Contains(r.Stderr, "in use by db") {
			t.Fatalf("an upgrade under a running container: exit code %d\n%s", r.Code, r.Output())
		}
		e.do("stop", "--time", "240", db.container)
		s.mustInstall()
		db.restart()
		db.checkSecrecy()

		e.do("plugin", "rm", "--force", s.name())
		testenv.Run(t, "tdefs", "check", "--key-file", s.keyFile(), s.root()+"/pgdata")
		s.mustInstall("--root", s.root(), "--key-dir", s.path("keys"))
		db.create()
		db.remove()
		e.checkRemoval("pgdata")
	})
}

func TestManagedPluginStartedApartFromTheHost(t *testing.T) {
	sandboxed(t, dockerPrograms, func(s sandbox) {
		s.makeKey()
		e := newDocker(s)
		s.mustInstall("--root", s.root(), "--key-dir", s.path("keys"))
		e.do("volume", "create", "--driver", s.name(), "pgdata")
		db := newDatabase(e)

		e.stop(syscall.SIGKILL)
		e.dropPropagationOnce()
		e.start()
		db.restart()
		testenv.Run(t, "grep", "--quiet", "would not reach the host", s.path("dockerd.log"))
		db.checkSecrecy()
	})
}

// With live restore, containers outlive the engine that mounted their volumes.
func TestLiveRestore(t *testing.T) {
	sandboxed(t, dockerPrograms, func(s sandbox) {
		s.makeKey()
		s.startService()
		e := newDocker(s, "--live-restore")
		e.do("volume", "create", "--driver", s.name(), "pgdata")
		db := newDatabase(e)
		db.undisturbed(func() {
			e.stop(syscall.SIGKILL)
			e.start()
			e.do(e.run("--rm", image, "id")...)
		})
		if s.mountpoint() == "" {
			t.Fatal("the volume was unmounted under a running container")
		}
		db.checkSecrecy()
		e.checkRemoval("pgdata")
	})
}

// TestCompose runs the example in the docs, with the local image and no network.
func TestCompose(t *testing.T) {
	sandboxed(t, append([]string{"docker-compose"}, dockerPrograms...), func(s sandbox) {
		s.makeKey()
		s.startService()
		e := newDocker(s)
		compose := func(args ...string) { testenv.RunCommand(t, e.compose(args...)) }
		db := &database{engine: e, container: "shop-db-1"}
		compose("up", "--detach")
		db.check()
		compose("down")
		compose("up", "--detach")
		db.check()
		db.checkSecrecy()
		compose("down", "--volumes")
		if _, err := os.Stat(s.root() + "/shop_pgdata"); !os.IsNotExist(err) {
			t.Errorf("the store after down --volumes: %v", err)
		}
	})
}

func TestPodman(t *testing.T) {
	sandboxed(t, []string{"podman", "runc"}, func(s sandbox) {
		s.makeKey()
		kill := s.startService()
		config := fmt.Sprintf("[engine]\nvolume_plugin_timeout = 240\n[engine.volume_plugins]\n%s = %q\n", s.name(), s.serviceSocket())
		testenv.Must(t, os.WriteFile(s.path("containers.conf"), []byte(config), 0o600))
		t.Setenv("CONTAINERS_CONF", s.path("containers.conf"))
		db := firstUse(newPodman(s))
		db.undisturbed(func() {
			kill()
			kill = s.startService()
		})
		db.checkSecrecy()
		kill()
		db.refuses(s.name(), db.run("--rm", image, "id")...)
		s.startService()
		db.checkRemoval("pgdata")
	})
}

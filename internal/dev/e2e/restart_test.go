package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/dev/pgcluster"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/store"
)

var (
	soakKills   = flag.Int("kills", 15, "how many processes TestRestartSoak kills on each mount")
	soakReloads = flag.Int("reloads", 3, "how often TestRestartSoak reloads each mount")
	soakSeed    = flag.Uint64("restart-seed", 1, "the seed of TestRestartSoak")
)

// A loadedMount is a volume on a disk of its own, under pgbench.
type loadedMount struct {
	*testenv.Volume
	t      testing.TB
	store  *store.Store
	client *control.Client
	pg     *pgcluster.Cluster
}

func newLoadedMount(t testing.TB, preload bool, mkfsArgs ...string) *loadedMount {
	testenv.NeedPostgres(t, 15)
	disk := testenv.LoopFS(t, "ext4", 1<<30, mkfsArgs...)
	m := &loadedMount{t: t, Volume: testenv.NewVolumeAt(t, filepath.Join(disk.Dir, "store"), "--owner", "postgres:postgres")}
	m.Mount(fmt.Sprint("--preload=", preload))
	var err error
	m.store, err = store.Open(m.Store)
	must(t, err)
	t.Cleanup(func() { must(t, m.store.Close()) })
	m.client, m.pg = control.NewClient(m.store.Dir()), testenv.Postgres(t, 15, m.Path("data"))
	m.pg.Settings = []string{"shared_buffers=4MB", "max_connections=20", "jit=off", "max_wal_size=32MB"}
	must(t, m.pg.Init("--no-sync", "--wal-segsize=1"))
	if preload {
		m.pg.ServerEnv = []string{"LD_PRELOAD=" + testenv.Library(t)}
	}
	must(t, m.pg.Start())
	_, err = m.pg.Run("pgbench", "--initialize", "--quiet")
	must(t, err)
	return m
}

// pair waits until the mount has two processes, neither of them dead.
func (m *loadedMount) pair(dead int) (status control.Status) {
	testenv.Eventually(m.t, "a whole pair", func() bool {
		var err error
		status, err = control.Get[control.Status](m.t.Context(), m.client, "/status")
		must(m.t, err)
		return status.KeeperPID != 0 && status.KeeperPID != dead && status.PID != dead
	})
	return status
}

func (m *loadedMount) kill(pid int) {
	testenv.KillProcess(m.t, pid)
	m.pair(pid)
}

func (m *loadedMount) reload() { testenv.Run(m.t, m.Binary, "reload", m.Dir) }

func TestRestartSoak(t *testing.T) {
	t.Parallel()
	for name, preload := range map[string]bool{"mount": false, "library": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			soak(t, newLoadedMount(t, preload), preload)
		})
	}
}

func soak(t *testing.T, m *loadedMount, preload bool) {
	load := startLoad(t, m.pg)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	churning, ctx := errgroup.WithContext(ctx)
	churns := make([]churner, 2)
	for i := range churns {
		churns[i] = churner{dir: m.Path(fmt.Sprint("churn", i)), random: rand.New(rand.NewPCG(*soakSeed, uint64(i)))}
		churning.Go(func() error { return churns[i].run(ctx) })
	}
	random := rand.New(rand.NewPCG(*soakSeed, 99))
	var servers, keepers, reloads int
	for done, event := range random.Perm(*soakKills + *soakReloads) {
		if time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond); ctx.Err() != nil || !load.process.Running() {
			break
		}
		switch status := m.pair(0); {
		case event < *soakReloads:
			m.reload()
			reloads++
		case event%5 == 0:
			m.kill(status.KeeperPID)
			keepers++
		default:
			m.kill(status.PID)
			servers++
		}
		if done%100 == 99 {
			t.Logf("so far: %d servers and %d keepers killed, %d reloads", servers, keepers, reloads)
		}
	}
	stop()
	must(t, churning.Wait())
	load.awaitProgress(t)
	if preload {
		testenv.Eventually(t, "the last server to grant leases", func() bool { return m.pair(0).DirectWrites > 0 })
	}
	load.stop(t)
	if status := m.pair(0); status.Restarts != *soakKills || status.Reloads != *soakReloads {
		t.Errorf("%d restarts and %d reloads were counted", status.Restarts, status.Reloads)
	}
	expectBalanced(t, m.pg)
	t.Logf("%d servers and %d keepers killed, %d reloads, %s commits, %d steps of churn",
		servers, keepers, reloads, sql(t, m.pg, "SELECT count(*) FROM pgbench_history"), churns[0].steps+churns[1].steps)
	verifyAndStop(t, m.pg)
	expectQuietLog(t, m.pg)
	// The process that the Volume waits for was the first keeper.
	testenv.Eventually(t, "the unmount", func() bool {
		err := control.Unmount(t.Context(), m.Dir)
		if failure.CodeOf(err) != failure.Busy {
			must(t, err)
		}
		return err == nil
	})
	checkVolume(t, m.Volume)
}

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/tdefs/tdefs/internal/dev/pgcluster"
)

// database is a PostgreSQL cluster on a site.
type database struct {
	*pgcluster.Cluster
	site     *site
	settings []string // of the running server
	primed   bool     // prime has run since the server started
	recached time.Time
}

// quietSettings stop a server from working during another contender's slice.
func quietSettings(sharedBuffers string) []string {
	return []string{
		"shared_buffers=" + sharedBuffers,
		"autovacuum=off", "checkpoint_timeout=1d", "max_wal_size=4GB", "min_wal_size=1GB",
	}
}

var (
	fits   = quietSettings("512MB")
	spills = quietSettings("8MB")
)

// newCluster returns a cluster on a new site, before initdb.
func (l *lab) newCluster(ctx context.Context, c contender, end *cleanups) (*database, error) {
	install, err := pgcluster.Find(l.postgres)
	if err != nil {
		return nil, err
	}
	s, err := l.newSite(ctx, c, end)
	if err != nil {
		return nil, err
	}
	cluster, err := pgcluster.New(install, filepath.Join(s.dir, "pg"))
	if err != nil {
		return nil, err
	}
	cluster.ServerEnv = s.env
	end.add(cluster.Close)
	return &database{Cluster: cluster, site: s}, nil
}

// newDatabase returns a running cluster that holds pgbench's tables.
func (l *lab) newDatabase(ctx context.Context, c contender, scale int, settings []string, end *cleanups) (*database, error) {
	db, err := l.newCluster(ctx, c, end)
	if err != nil {
		return nil, err
	}
	if err := db.Init("--no-sync"); err != nil {
		return nil, err
	}
	if err := db.use(settings); err != nil {
		return nil, err
	}
	return db, db.load(ctx, scale)
}

// sharedDatabase returns the family's cluster for c, running and settled.
func (l *lab) sharedDatabase(ctx context.Context, c contender, settings []string) (*database, error) {
	db, err := l.databases.get(c, func() (*database, error) {
		return l.newDatabase(ctx, c, l.Scale, settings, &l.familyEnd)
	})
	if err != nil {
		return nil, err
	}
	if err := db.use(settings); err != nil {
		return nil, err
	}
	if db.primed {
		return db, db.site.sync()
	}
	return db, db.settle()
}

// use makes the server run with the given settings.
func (db *database) use(settings []string) error {
	if db.Running() {
		if slices.Equal(db.settings, settings) {
			return nil
		}
		if err := db.Stop(); err != nil {
			return err
		}
	}
	db.settings, db.primed = settings, false
	return db.Start(settings...)
}

func (db *database) load(ctx context.Context, scale int, database ...string) error {
	return execute(ctx, db.Command("pgbench", append([]string{"-i", "-q", "-s", strconv.Itoa(scale)}, database...)...))
}

func (db *database) exec(script string) error {
	_, err := db.SQL(script)
	return err
}

// settle brings every contender to the same state: cached, and nothing dirty.
func (db *database) settle() error {
	return errors.Join(db.exec(`
		CREATE EXTENSION IF NOT EXISTS pg_prewarm;
		SELECT pg_prewarm(oid) FROM pg_class WHERE relname LIKE 'pgbench%';
		CHECKPOINT;`), db.site.sync())
}

// recache reads the tables into the page cache every few seconds, since some
// virtual machines evict pages that lie idle.
func (db *database) recache() error {
	if time.Since(db.recached) < 8*time.Second {
		return nil
	}
	db.recached = time.Now()
	return db.exec(`SELECT pg_prewarm(oid, 'read') FROM pg_class WHERE relname LIKE 'pgbench%'`)
}

// touchPages updates a row in each page of pgbench_accounts, up to a given row.
func (db *database) touchPages(lastRow int) error {
	const rowsPerPage = 61
	return db.exec(fmt.Sprintf(
		"UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid IN (SELECT generate_series(1, %d, %d))", lastRow, rowsPerPage))
}

// prime gets the full-page writes that follow a checkpoint over with. They
// thin out as transactions run, so a contender that was ahead would otherwise
// have less to write in each later round.
func (db *database) prime(scale int) error {
	if db.primed {
		return nil
	}
	db.primed = true
	return errors.Join(db.touchPages(scale*rowsPerScale), db.site.sync())
}

// vacuum clears up after read-write rows. Otherwise a select-only run would
// prune their dead rows and set hint bits, and so measure writes.
func (db *database) vacuum() error {
	db.primed = false
	return errors.Join(db.exec("VACUUM (FREEZE) pgbench_accounts"), db.settle())
}

var (
	tpsLine          = regexp.MustCompile(`(?m)^tps = ([0-9.]+)`)
	transactionsLine = regexp.MustCompile(`actually processed: (\d+)`)
)

func pgbenchThreads(clients int) int { return min(clients, runtime.NumCPU()) }

// pgbenchCommand prepares a timed run. Later args override the defaults.
func (db *database) pgbenchCommand(length time.Duration, clients int, args ...string) *exec.Cmd {
	return db.Command("pgbench", append([]string{
		"-n", "-M", "prepared", "-T", strconv.Itoa(int(math.Ceil(length.Seconds()))),
		"-c", strconv.Itoa(clients), "-j", strconv.Itoa(pgbenchThreads(clients)),
	}, args...)...)
}

// pgbench returns the transactions per second, without the time to connect.
func (db *database) pgbench(ctx context.Context, length time.Duration, clients int, args ...string) (float64, error) {
	return untilBusy(length, func(length time.Duration) (float64, error) {
		out, err := output(ctx, db.pgbenchCommand(length, clients, args...))
		if err != nil {
			return 0, err
		}
		if n, err := number(transactionsLine, out); err == nil && n == 0 {
			return 0, errIdle
		}
		return number(tpsLine, out)
	})
}

func single(value float64, err error) ([]float64, error) { return []float64{value}, err }

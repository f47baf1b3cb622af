package torture

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// configFor checks a scenario's prerequisites.
func configFor(t *testing.T, s Scenario) Config {
	t.Helper()
	testenv.NeedRoot(t)
	testenv.NeedFUSE(t)
	testenv.NeedLoop(t, s.Disk)
	switch s.Engine {
	case Postgres15:
		testenv.NeedPostgres(t, 15)
	case Postgres18:
		testenv.NeedPostgres(t, 18)
	case MariaDB:
		testenv.NeedProgram(t, "mariadbd")
	case SQLite:
		testenv.NeedProgram(t, "sqlite3")
	case Redis:
		testenv.NeedProgram(t, "redis-server")
	}
	c := Config{Tdefs: testenv.Binary(t), Dir: testenv.TempDir(t)}
	if s.Direct {
		c.Library = testenv.Library(t)
	}
	return c
}

// A few crashes of each kind; scripts/torture.sh makes hundreds.
func TestDatabasesKeepAcknowledgedCommits(t *testing.T) {
	for _, s := range []Scenario{
		{Engine: Postgres15, Disk: loopfs.Ext4, Faults: []Fault{PowerCut, KillDaemon, FullDisk, TornWAL, CutDuringRekey, CutAfterRestart}},
		{Engine: Postgres18, Disk: loopfs.XFS, Faults: []Fault{PowerCut, KillDaemon, FullDisk}},
		{Engine: MariaDB, Disk: loopfs.Ext4, Faults: []Fault{KillDaemon}},
		{Engine: SQLite, Disk: loopfs.Ext4, Faults: []Fault{PowerCut, KillDaemon}},
		{Engine: SQLite, Disk: loopfs.Btrfs, Faults: []Fault{PowerCut, KillDaemon, FullDisk}},
		{Engine: Redis, Disk: loopfs.Ext4, Faults: []Fault{PowerCut, KillDaemon}},
		{Direct: true, Engine: Postgres18, Disk: loopfs.Ext4, Faults: []Fault{PowerCut, KillDaemon, FullDisk, CutDuringRekey}},
		{Direct: true, Engine: MariaDB, Disk: loopfs.Ext4, Faults: []Fault{PowerCut}},
		{Direct: true, Engine: SQLite, Disk: loopfs.XFS, Faults: []Fault{PowerCut, KillDaemon}},
		{Direct: true, Engine: Redis, Disk: loopfs.Ext4, Faults: []Fault{PowerCut}},
	} {
		s.Layer, s.Crashes = Tdefs, len(s.Faults)
		t.Run(s.layer()+" "+string(s.Engine)+" on "+string(s.Disk), func(t *testing.T) {
			t.Parallel()
			r, err := Run(t.Context(), configFor(t, s), s)
			testenv.Must(t, err)
			for _, failure := range r.Failures {
				t.Error(failure)
			}
			if r.Clean != s.Crashes || r.Acknowledged == 0 {
				t.Errorf("%d of %d crashes were clean, with %d commits", r.Clean, s.Crashes, r.Acknowledged)
			}
		})
	}
}

// One cut nearly always shows a loss. It may not if another program syncs every
// file system at that moment, or if the server cannot even restart; so the
// control has many tries, and stops at the first loss.
func TestHarnessNoticesLostCommits(t *testing.T) {
	t.Parallel()
	s := Scenario{Layer: Tdefs, Engine: Postgres15, Disk: loopfs.Ext4, Faults: []Fault{PowerCut}, Crashes: 10, Control: true}
	r, err := Run(t.Context(), configFor(t, s), s)
	testenv.Must(t, err)
	if r.Lost == 0 {
		t.Errorf("with fsync off, %d power cuts lost none of %d commits; failures: %v", r.Done, r.Acknowledged, r.Failures)
	}
}

// A torn extension is rare, so it is made by hand here.
func TestShortPageIsCountedAndHidesNoDamage(t *testing.T) {
	t.Parallel()
	result := &Result{Scenario: Scenario{Layer: Tdefs, Engine: Postgres15, Disk: loopfs.Ext4}}
	trial, err := newTrial(configFor(t, result.Scenario), result, nil)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, errors.Join(trial.db.close(), trial.rig.close(false))) })
	pg := trial.db.(*postgres)

	testenv.Must(t, pg.start())
	table := filepath.Join(pg.Data, testenv.SQL(t, pg.Cluster, "SELECT pg_relation_filepath('counters')"))
	testenv.Must(t, pg.Stop())
	const size = 2*pageSize - 16
	testenv.Must(t, os.Truncate(table, size))
	testenv.Must(t, pg.start())
	testenv.Must(t, trial.verify())
	if info, err := os.Stat(table); err != nil || info.Size() != size || result.ShortPages != 1 {
		t.Errorf("%d short pages were counted, and the file is now %+v (%v)", result.ShortPages, info, err)
	}

	f, err := os.OpenFile(table, os.O_WRONLY, 0)
	testenv.Must(t, err)
	write(t, f, []byte("damage"), pageSize-100)
	testenv.Must(t, f.Close())
	if err := pg.checksumWholePages(result); err == nil || !strings.Contains(err.Error(), "checksum verification failed") {
		t.Errorf("a damaged page beside the short one gave %v", err)
	}
}

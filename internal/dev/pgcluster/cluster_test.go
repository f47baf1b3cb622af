package pgcluster_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestKillIsACrash(t *testing.T) {
	pg := testenv.Postgres(t, 15, filepath.Join(testenv.TempDir(t), "pg"))
	testenv.Must(t, pg.Init("--no-sync"))
	testenv.Must(t, pg.Start("fsync=off"))
	testenv.SQL(t, pg, "CREATE TABLE t AS SELECT 42")
	if _, err := pg.SQL("SELECT * FROM absent"); err == nil || !strings.Contains(err.Error(), "does not exist") {
		t.Errorf("a failing query gave %v", err)
	}
	testenv.Must(t, pg.Kill())
	if pg.Stop() == nil {
		t.Error("Stop did not report that the server was dead")
	}

	testenv.Must(t, pg.Start("fsync=off"))
	if got := testenv.SQL(t, pg, "TABLE t"); got != "42" {
		t.Errorf("after recovery the table holds %q", got)
	}
	if !strings.Contains(pg.Log(), "automatic recovery in progress") {
		t.Errorf("no crash recovery in the log:\n%s", pg.Log())
	}
	testenv.Must(t, pg.Stop())
	testenv.Must(t, pg.Checksums())
}

package testenv

import (
	"testing"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/pgcluster"
)

// LoopFS returns a mounted file system of the test's own, of size bytes.
func LoopFS(t testing.TB, kind loopfs.Type, size int64, mkfsArgs ...string) *loopfs.FS {
	t.Helper()
	NeedLoop(t, kind)
	disk, err := loopfs.New(TempDir(t), kind, size, mkfsArgs...)
	Must(t, err)
	t.Cleanup(func() {
		if err := disk.Close(); err != nil {
			t.Error(err)
		}
	})
	return disk
}

// Postgres returns a cluster at data, neither initialized nor started. If the
// test fails, the end of the server's log is shown.
func Postgres(t testing.TB, major int, data string) *pgcluster.Cluster {
	t.Helper()
	pg, err := pgcluster.New(NeedPostgres(t, major), data)
	Must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("log of PostgreSQL on %s:\n%s", pg.Data, pg.LogTail())
		}
		if err := pg.Close(); err != nil {
			t.Error(err)
		}
	})
	return pg
}

// SQL is pg.SQL for a script that must succeed.
func SQL(t testing.TB, pg *pgcluster.Cluster, script string) string {
	t.Helper()
	out, err := pg.SQL(script)
	Must(t, err)
	return out
}

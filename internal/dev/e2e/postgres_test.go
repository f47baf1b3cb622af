package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/pgcluster"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestPostgresOnEachCipher(t *testing.T) {
	t.Parallel()
	for _, cipher := range ciphers {
		t.Run(cipher, func(t *testing.T) {
			t.Parallel()
			v := postgresVolume(t, testenv.CipherArgs(cipher)...)
			pg := cluster(t, 15, v.Path("pg"))
			must(t, pg.Init())
			must(t, pg.Start())
			initPgbench(t, pg)
			runPgbench(t, pg, 100)
			digest := storeSecrets(t, pg)
			duringSpilledSort(t, pg, func() {
				expectMarkerEverywhere(t, pg)
				expectNoPlaintext(t, v.Store)
			})
			must(t, pg.Stop())
			v.Unmount()
			expectNoPlaintext(t, v.Store)

			copied := testenv.OpenVolume(t, filepath.Join(testenv.TempDir(t), "copy"), v.KeyFile)
			testenv.Run(t, "cp", "-a", v.Store, copied.Store)
			copied.Mount()
			pg = cluster(t, 15, copied.Path("pg"))
			must(t, pg.Start())
			expect(t, pg, secretsDigest, digest)
			runPgbench(t, pg, 25)
			expect(t, pg, "SELECT count(*) FROM pgbench_history", "500")
			expectBalanced(t, pg)
			verifyAndStop(t, pg)
			copied.Unmount()
		})
	}
}

// The control: without tdefs, the same search finds the marker on the disk.
func TestPlainClusterLeaksTheMarker(t *testing.T) {
	t.Parallel()
	pg := startCluster(t, 15, filepath.Join(testenv.TempDir(t), "pg"))
	storeSecrets(t, pg)
	duringSpilledSort(t, pg, func() { expectMarkerEverywhere(t, pg) })
}

// duringSpilledSort calls f while a sort of the secrets holds temporary files.
func duringSpilledSort(t *testing.T, pg *pgcluster.Cluster, f func()) {
	t.Helper()
	const sleeper = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
	sql(t, pg, "CHECKPOINT")
	testenv.Start(t, pg.Command("psql", "-X", "-c", `
		BEGIN; SET work_mem = '64kB';
		DECLARE sorted CURSOR FOR SELECT body FROM secrets ORDER BY md5(body);
		FETCH 1 FROM sorted; SELECT pg_sleep(3600)`))
	await(t, pg, "SELECT count(*) "+sleeper, "1")
	f()
	sql(t, pg, "SELECT pg_terminate_backend(pid) "+sleeper)

	const order = "SELECT md5(string_agg(body, '')) FROM (SELECT body FROM secrets ORDER BY md5(body)) s"
	expect(t, pg, "SET work_mem = '64kB'; "+order, sql(t, pg, "SET work_mem = '64MB'; "+order))
}

func expectMarkerEverywhere(t *testing.T, pg *pgcluster.Cluster) {
	t.Helper()
	found := testenv.FindMarker(t, pg.Data, marker)
	for place, prefix := range map[string]string{
		"heap":            sql(t, pg, "SELECT pg_relation_filepath('secrets')"),
		"index":           sql(t, pg, "SELECT pg_relation_filepath('secrets_body')"),
		"WAL":             "pg_wal/",
		"temporary files": "base/pgsql_tmp/",
	} {
		if !slices.ContainsFunc(found, func(path string) bool { return strings.HasPrefix(path, prefix) }) {
			t.Errorf("no marker in the %s (%s), only in %q", place, prefix, found)
		}
	}
}

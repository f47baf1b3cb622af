package e2e

import (
	"path/filepath"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/pgcluster"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestStandbyPromotionAndRewind(t *testing.T) {
	eachVersion(t, func(t *testing.T, major int) {
		a, b := postgresVolume(t), postgresVolume(t)
		first := startCluster(t, major, a.Path("pg"), "wal_keep_size=256MB")
		digest := storeSecrets(t, first)

		second := cluster(t, major, b.Path("pg"))
		tool(t, first, "pg_basebackup", "--checkpoint=fast", "--write-recovery-conf", "--pgdata", second.Data)
		tool(t, second, "pg_verifybackup", second.Data)
		must(t, second.Start("wal_keep_size=256MB"))
		sql(t, first, "CREATE TABLE notes AS SELECT 'streamed' AS note")
		awaitReplay(t, first, second)
		expect(t, second, "SELECT pg_is_in_recovery(), note FROM notes", "t|streamed")

		// The histories part. pg_rewind reads the new timeline from the
		// control file, where only a checkpoint puts it.
		expect(t, second, "SELECT pg_promote(true, 300)", "t")
		sql(t, second, "INSERT INTO notes VALUES ('after promotion'); CHECKPOINT")
		sql(t, first, "INSERT INTO notes VALUES ('diverged'); DELETE FROM secrets WHERE id % 2 = 0")
		must(t, first.Stop())

		tool(t, first, "pg_rewind", "--write-recovery-conf", "--target-pgdata", first.Data, "--source-server", second.ConnInfo())
		must(t, first.Start())
		sql(t, second, "INSERT INTO notes VALUES ('after rewind')")
		awaitReplay(t, second, first)
		expect(t, first, "SELECT note FROM notes ORDER BY 1", "after promotion\nafter rewind\nstreamed")
		expect(t, first, secretsDigest, digest)

		must(t, first.Stop())
		must(t, first.Checksums())
		verifyAndStop(t, second)
		expectNoPlaintext(t, a.Store, b.Store)
	})
}

func awaitReplay(t *testing.T, primary, standby *pgcluster.Cluster) {
	t.Helper()
	lsn := sql(t, primary, "SELECT pg_current_wal_flush_lsn()")
	await(t, standby, "SELECT pg_last_wal_replay_lsn() >= '"+lsn+"'", "t")
}

func TestUpgradeWithLinks(t *testing.T) {
	t.Parallel()
	v := postgresVolume(t)
	old := startCluster(t, 15, v.Path("15"))
	digest := storeSecrets(t, old)
	oldTable := "15/" + sql(t, old, "SELECT pg_relation_filepath('secrets')")
	must(t, old.Stop())

	pg := cluster(t, 18, v.Path("18"))
	must(t, pg.Init("--no-sync", "--wal-segsize=1"))
	upgrade := pg.Command("pg_upgrade", "--link", "-b", old.Bin, "-B", pg.Bin, "-d", old.Data, "-D", pg.Data)
	upgrade.Env = append(upgrade.Env, "PGCTLTIMEOUT=300")
	testenv.RunCommand(t, upgrade)
	must(t, pg.Start())
	table := "18/" + sql(t, pg, "SELECT pg_relation_filepath('secrets')")
	for _, path := range []func(string) string{v.Path, v.Backing} {
		if was, is := lstat(t, path(oldTable)), lstat(t, path(table)); was.Ino != is.Ino || is.Nlink != 2 {
			t.Errorf("%s (inode %d, %d links) is no link to inode %d", path(table), is.Ino, is.Nlink, was.Ino)
		}
	}
	must(t, pg.Stop())

	testenv.Run(t, "rm", "-r", old.Data)
	v.Unmount()
	v.Mount()
	must(t, pg.Start())
	expect(t, pg, secretsDigest, digest)
	sql(t, pg, "UPDATE secrets SET body = body || '!' WHERE id % 10 = 0")
	verifyAndStop(t, pg)
	expectNoPlaintext(t, v.Store)
}

func TestTablespacesAndWALOnOtherVolumes(t *testing.T) {
	t.Parallel()
	home, other := postgresVolume(t), postgresVolume(t)
	pg := cluster(t, 18, home.Path("pg"))
	must(t, pg.Init("--no-sync", "--wal-segsize=1", "--waldir", other.Path("wal")))
	must(t, pg.Start())
	for name, dir := range map[string]string{"near": home.Path("space"), "far": other.Path("space")} {
		must(t, pgcluster.Mkdir(dir))
		sql(t, pg, "CREATE TABLESPACE "+name+" LOCATION '"+dir+"'")
	}
	digest := storeSecrets(t, pg)
	sql(t, pg, "ALTER TABLE secrets SET TABLESPACE far; ALTER INDEX secrets_body SET TABLESPACE near")
	must(t, pg.Kill())

	must(t, pg.Start())
	expect(t, pg, secretsDigest, digest)
	verifyAndStop(t, pg)
	for _, dir := range []string{home.Path("space"), other.Path("space"), other.Path("wal")} {
		if len(testenv.FindMarker(t, dir, marker)) == 0 {
			t.Errorf("no row reached %s", dir)
		}
	}
	expectNoPlaintext(t, home.Store, other.Store)
}

// docs/backup.md warns of this.
func TestBaseBackupThroughTheMountIsPlaintext(t *testing.T) {
	t.Parallel()
	pg := startCluster(t, 15, postgresVolume(t).Path("pg"))
	storeSecrets(t, pg)
	backup := filepath.Join(testenv.TempDir(t), "backup")
	must(t, pgcluster.Mkdir(backup))
	tool(t, pg, "pg_basebackup", "--checkpoint=fast", "--no-sync", "--format=tar", "--pgdata", backup)
	if len(testenv.FindMarker(t, backup, marker)) == 0 {
		t.Error("pg_basebackup's output does not hold the rows in the clear")
	}
}

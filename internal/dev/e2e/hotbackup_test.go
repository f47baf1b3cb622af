package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/pgcluster"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/ops/check"
)

// createBackup prepares tdefs backup create for a cluster.
func createBackup(t *testing.T, pg *pgcluster.Cluster, args ...string) *exec.Cmd {
	cmd := exec.Command(testenv.Binary(t), append([]string{"backup", "create"}, args...)...)
	cmd.Env = []string{"PATH=" + pg.Bin, "PGHOST=" + pg.Socket, "PGPORT=5432", "PGUSER=postgres"}
	return cmd
}

// addRecoveryKey returns a file that holds a new recovery key of the volume.
func addRecoveryKey(t *testing.T, v *testenv.Volume) string {
	t.Helper()
	out := testenv.Tdefs(t, "key", "add", "--recovery", "--name", "paper", "--key-file", v.KeyFile, v.Store)
	file := filepath.Join(testenv.TempDir(t), "paper")
	must(t, os.WriteFile(file, []byte(regexp.MustCompile(`(\w{4,}-){5,}\w+`).FindString(out)+"\n"), 0o600))
	return file
}

// mountWith mounts a store with a passphrase file until the test ends.
func mountWith(t *testing.T, passphraseFile, store, dir string) {
	t.Helper()
	must(t, os.Mkdir(dir, 0o755))
	testenv.Start(t, exec.Command(testenv.Binary(t), "mount", "--foreground", "--passphrase-file", passphraseFile, store, dir))
	testenv.Eventually(t, "the mount of "+store, func() bool { return testenv.Mounted(t, dir) })
}

func generationsInUse(t *testing.T, store string) int {
	t.Helper()
	var report check.Report
	must(t, json.Unmarshal([]byte(testenv.Tdefs(t, "check", "--json", store)), &report))
	return len(report.Generations)
}

// The cluster is spread over two volumes, is under load, and is being re-keyed.
// Its server writes one of the stores directly, with no word to the daemon.
// Afterwards the server, the volumes and their key files are all lost.
func TestRecoveryToARestorePointWithTheRecoveryKeyAlone(t *testing.T) {
	t.Parallel()
	data, space, archive := directVolume(t), postgresVolume(t), postgresVolume(t)
	volumes := []*testenv.Volume{space, data, archive}
	var papers []string
	for _, v := range volumes {
		papers = append(papers, addRecoveryKey(t, v))
	}
	pg := preloaded(t, cluster(t, 18, data.Path("18/main")))
	must(t, pgcluster.Mkdir(data.Path("18")))
	must(t, pg.Init("--no-sync", "--wal-segsize=4", "--waldir", data.Path("wal")))
	must(t, pg.Start("archive_mode=on", "archive_command="+installScript(t, "tdefs-archive-wal")+" %p "+archive.Dir))
	must(t, pgcluster.Mkdir(space.Path(`a \ b`)))
	sql(t, pg, "CREATE TABLESPACE space LOCATION '"+space.Path(`a \ b`)+"'")
	digest := storeSecrets(t, pg)
	sql(t, pg, "ALTER TABLE secrets SET TABLESPACE space; CREATE TABLE notes (note text)")
	expectDirect(t, data, 0, 1<<20, func() { initPgbench(t, pg) })

	dir := testenv.TempDir(t)
	full, incremental := filepath.Join(dir, "full"), filepath.Join(dir, "it's $HOME")
	load := startLoad(t, pg)
	rekey := testenv.Start(t, exec.Command(data.Binary, "rekey", "--rate", "100K", "--key-file", data.KeyFile, data.Store))
	testenv.Eventually(t, "the re-key to start", func() bool { return generationsInUse(t, data.Store) == 2 })
	testenv.RunCommand(t, createBackup(t, pg, "--as", "postgres", space.Store, data.Store, full))
	if !rekey.Running() || generationsInUse(t, full+"/store-2") != 2 {
		t.Fatal("the backup was not taken during the re-key")
	}
	must(t, rekey.Kill())
	load.stop(t)
	transactions := sql(t, pg, "SELECT count(*) FROM pgbench_history")
	sql(t, pg, "INSERT INTO notes VALUES ('kept'); SELECT pg_create_restore_point('before the mistake')")
	sql(t, pg, "INSERT INTO notes VALUES ('too late'); DELETE FROM secrets WHERE id > 19000")
	// With the archive in it, this backup needs nothing else.
	testenv.RunCommand(t, createBackup(t, pg, "--incremental", full, space.Store, data.Store, archive.Store, incremental))
	must(t, pg.Kill())
	for _, v := range volumes {
		v.Kill()
		must(t, os.RemoveAll(v.Store))
		must(t, os.Remove(v.KeyFile))
	}

	// restore returns the stopped cluster, and the directory that holds its stores and mounts.
	restore := func(backup string, names ...string) (*pgcluster.Cluster, string) {
		to := testenv.TempDir(t)
		args := []string{"backup", "restore", "--passphrase-file", papers[1], "--relocate", space.Dir + "=" + to + "/space", backup}
		for _, name := range names {
			args = append(args, to+"/"+name+".store")
		}
		testenv.Tdefs(t, args...)
		for i, name := range names {
			mountWith(t, papers[i], to+"/"+name+".store", to+"/"+name)
		}
		return cluster(t, 18, to+"/data/18/main"), to
	}
	latest, latestDir := restore(incremental, "space", "data", "archive")
	fetch := "restore_command=cp " + latestDir + "/archive/%f %p"
	must(t, latest.Start(fetch, "recovery_target=immediate", "recovery_target_action=promote"))
	await(t, latest, "SELECT pg_is_in_recovery()", "f")
	expect(t, latest, "SELECT (SELECT count(*) FROM notes), count(*) FROM secrets", "2|19000")
	must(t, latest.Kill())

	pg, to := restore(full, "space", "data")
	if wal, err := os.ReadDir(pg.Data + "/pg_wal"); err != nil || len(wal) > 0 || exists(pg.Data+"/postmaster.pid") {
		t.Errorf("the restored cluster has the WAL or the pid file of the old one: %v, %v", wal, err)
	}
	must(t, pg.Start(fetch, "recovery_target_name=before the mistake", "recovery_target_action=promote"))
	await(t, pg, "SELECT pg_is_in_recovery()", "f")
	expect(t, pg, "SELECT pg_tablespace_location(oid) FROM pg_tablespace WHERE spcname = 'space'", to+`/space/a \ b`)
	expect(t, pg, secretsDigest, digest)
	expect(t, pg, "TABLE notes", "kept")
	expect(t, pg, "SELECT count(*) FROM pgbench_history", transactions)
	expectBalanced(t, pg)
	verifyAndStop(t, pg)
	expectNoPlaintext(t, dir, to+"/data.store", to+"/space.store")
	if found := testenv.FindMarker(t, to+"/data.store", "START WAL LOCATION"); len(found) > 0 {
		t.Errorf("the label is in the clear in %q", found)
	}
}

// verifyBackup returns the findings of tdefs backup verify as "path kind", sorted.
func verifyBackup(t *testing.T, args ...string) (found []string) {
	t.Helper()
	r := testenv.TryTdefs(t, append([]string{"backup", "verify", "--json"}, args...)...)
	var report struct{ Findings []struct{ Path, Kind string } }
	if err := json.Unmarshal([]byte(r.Stdout), &report); err != nil {
		t.Fatalf("%v: exit code %d\n%s", err, r.Code, r.Output())
	}
	for _, f := range report.Findings {
		found = append(found, f.Path+" "+f.Kind)
	}
	if want := 5 * min(1, len(found)); r.Code != want {
		t.Fatalf("exit code %d, want %d\n%s", r.Code, want, r.Output())
	}
	return found
}

func expectFindings(t *testing.T, got []string, want ...string) {
	t.Helper()
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("verify found\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/pgcluster"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// site is a cluster for tdefs-basebackup, with a tablespace in its one volume.
type site struct {
	data, archive *testenv.Volume
	pg            *pgcluster.Cluster
	digest        string
}

func newSite(t *testing.T, major int) *site {
	t.Helper()
	testenv.NeedProgram(t, "rsync")
	s := &site{data: postgresVolume(t), archive: postgresVolume(t)}
	// Autovacuum might truncate a file under rsync, which then fails the backup.
	s.pg = startCluster(t, major, s.data.Path("pg"), "autovacuum=off", "archive_mode=on",
		"archive_command="+installScript(t, "tdefs-archive-wal")+" %p "+s.archive.Dir)
	must(t, pgcluster.Mkdir(s.data.Path("space")))
	sql(t, s.pg, "CREATE TABLESPACE space LOCATION '"+s.data.Path("space")+"'")
	s.digest = storeSecrets(t, s.pg)
	sql(t, s.pg, "ALTER TABLE secrets SET TABLESPACE space; CREATE TABLE notes (note text)")
	initPgbench(t, s.pg)
	return s
}

// installScript copies a script to where the user postgres can run it.
func installScript(t *testing.T, name string) string {
	t.Helper()
	path := filepath.Join(testenv.TempDir(t), name)
	testenv.Run(t, "install", "-m", "755", testenv.Source(t, "packaging/backup/"+name), path)
	return path
}

func baseBackup(t *testing.T, pg *pgcluster.Cluster, args ...string) *exec.Cmd {
	cmd := exec.Command(testenv.Source(t, "packaging/backup/tdefs-basebackup"), args...)
	cmd.Env = []string{"PATH=/usr/bin:/bin:/usr/sbin:/sbin", "PGHOST=" + pg.Socket, "PGPORT=5432", "PGUSER=postgres"}
	return cmd
}

// disaster commits a row, notes the time, drops the secrets, and loses the
// server. It returns that time and a mounted copy of the archive, made with no key.
func (s *site) disaster(t *testing.T) (target string, archive *testenv.Volume) {
	t.Helper()
	target = sql(t, s.pg, "INSERT INTO notes VALUES ('kept'); SELECT clock_timestamp()")
	sql(t, s.pg, "INSERT INTO notes VALUES ('too late'); DROP TABLE secrets")
	last := sql(t, s.pg, "SELECT pg_walfile_name(pg_switch_wal())")
	await(t, s.pg, "SELECT count(*) FROM pg_ls_archive_statusdir() WHERE name <= '"+last+".ready' AND name LIKE '%.ready'", "0")
	await(t, s.pg, "SELECT left(last_archived_wal, 24) >= '"+last+"', failed_count FROM pg_stat_archiver", "t|0")
	must(t, s.pg.Kill())

	mirror := filepath.Join(testenv.TempDir(t), "mirror")
	testenv.Run(t, "rsync", "-aH", "--numeric-ids", s.archive.Store+"/data", mirror+"/")
	testenv.Run(t, "rsync", "-a", s.archive.Store+"/volume-id", s.archive.Store+"/keyring.json", mirror+"/")
	archive = testenv.OpenVolume(t, mirror, s.archive.KeyFile)
	archive.Mount("--read-only")
	if len(testenv.FindMarker(t, archive.Dir, marker)) == 0 {
		t.Error("the archived WAL does not hold the rows")
	}
	expectNoPlaintext(t, s.archive.Store, mirror)
	return target, archive
}

// unpack returns the volume that a backup holds, not mounted.
func (s *site) unpack(t *testing.T, backup string) *testenv.Volume {
	t.Helper()
	expectNoPlaintext(t, backup)
	store := filepath.Join(testenv.TempDir(t), "restored")
	if _, err := os.Stat(backup + "/store.tar"); err == nil {
		must(t, os.Mkdir(store, 0o700))
		testenv.Run(t, "tar", "-xpf", backup+"/store.tar", "--numeric-owner", "-C", store)
	} else {
		testenv.Run(t, "rsync", "-aH", "--numeric-ids", backup+"/store/", store)
	}
	return testenv.OpenVolume(t, store, s.data.KeyFile)
}

// restoreByHand returns the mounted volume of a backup, ready for recovery.
func (s *site) restoreByHand(t *testing.T, backup string) *testenv.Volume {
	t.Helper()
	v := s.unpack(t, backup)
	checkVolume(t, v)
	v.Mount()
	spaces := bytes.ReplaceAll(readFile(t, backup+"/tablespace_map"), []byte(s.data.Dir), []byte(v.Dir))
	writeOwned(t, v.Path("pg/tablespace_map"), spaces)
	writeOwned(t, v.Path("pg/backup_label"), readFile(t, backup+"/backup_label"))
	writeOwned(t, v.Path("pg/recovery.signal"), nil)
	return v
}

// restoreByCommand is restoreByHand with tdefs backup restore.
func (s *site) restoreByCommand(t *testing.T, backup string) *testenv.Volume {
	t.Helper()
	expectNoPlaintext(t, backup)
	v := testenv.OpenVolume(t, testenv.TempDir(t), s.data.KeyFile)
	args := []string{"backup", "restore", "--key-file", v.KeyFile, "--relocate", s.data.Dir + "=" + v.Dir, backup, v.Store}
	expectRefusal(t, testenv.TryTdefs(t, args...), 5, "--unverified")
	testenv.Tdefs(t, append(args, "--unverified")...)
	v.Mount()
	return v
}

// recoverTo recovers a restored volume up to the target time, and checks what it holds.
func (s *site) recoverTo(t *testing.T, v *testenv.Volume, target string, archive *testenv.Volume, transactions string) {
	t.Helper()
	pg := cluster(t, s.pg.Major, v.Path("pg"))
	must(t, pg.Start("restore_command=cp "+archive.Dir+"/%f %p", "recovery_target_time="+target, "recovery_target_action=promote"))
	await(t, pg, "SELECT pg_is_in_recovery()", "f")
	expect(t, pg, "SELECT pg_tablespace_location(oid) FROM pg_tablespace WHERE spcname = 'space'", v.Path("space"))
	expect(t, pg, secretsDigest, s.digest)
	expect(t, pg, "TABLE notes", "kept")
	expect(t, pg, "SELECT count(*) FROM pgbench_history", transactions)
	expectBalanced(t, pg)
	verifyAndStop(t, pg)
	v.Unmount()
	expectNoPlaintext(t, v.Store)
}

func TestPointInTimeRecoveryFromKeylessBackups(t *testing.T) {
	t.Parallel()
	s := newSite(t, 18)
	dir := testenv.TempDir(t)
	byRsync, byTar := filepath.Join(dir, "by rsync"), filepath.Join(dir, "by 'tar' $HOME")
	load := startLoad(t, s.pg)
	testenv.RunCommand(t, baseBackup(t, s.pg, s.data.Store, byRsync))
	testenv.RunCommand(t, baseBackup(t, s.pg, "--tar", "--as", "postgres", s.data.Store, byTar))
	load.awaitProgress(t)
	load.stop(t)
	transactions := sql(t, s.pg, "SELECT count(*) FROM pgbench_history")

	target, archive := s.disaster(t)
	s.recoverTo(t, s.restoreByCommand(t, byRsync), target, archive, transactions)
	s.recoverTo(t, s.restoreByHand(t, byTar), target, archive, transactions)
}

func TestBackupThatSpansARekey(t *testing.T) {
	t.Parallel()
	s := newSite(t, 15)
	dir := testenv.TempDir(t)
	backup, earlyKeyring := filepath.Join(dir, "backup"), readFile(t, s.data.Store+"/keyring.json")
	// tar itself runs the rekey, once, when it has written 10 MB.
	hook := fmt.Sprintf("[ -e %[1]s/rekeyed ] || { %[2]s rekey --key-file %[3]s %[4]s >&2 && touch %[1]s/rekeyed; }\n",
		dir, s.data.Binary, s.data.KeyFile, s.data.Store)
	must(t, os.WriteFile(dir+"/hook", []byte(hook), 0o600))
	cmd := baseBackup(t, s.pg, "--tar", s.data.Store, backup)
	cmd.Env = append(cmd.Env, "TAR_OPTIONS=--checkpoint=1000 --checkpoint-action='exec=sh "+dir+"/hook'")

	load := startLoad(t, s.pg)
	if r := testenv.TryCommand(t, cmd); r.Code != 0 || !exists(dir+"/rekeyed") {
		t.Fatalf("the backup or the rekey failed:\n%s", r.Output())
	}
	load.stop(t)
	transactions := sql(t, s.pg, "SELECT count(*) FROM pgbench_history")
	target, archive := s.disaster(t)
	s.recoverTo(t, s.restoreByHand(t, backup), target, archive, transactions)

	// The backup needs both generations: a keyring copied before the data
	// lacks the new one, and one pruned afterwards lacks the old.
	testenv.Tdefs(t, "key", "prune", "--yes", "--key-file", s.data.KeyFile, s.data.Store)
	v := s.unpack(t, backup)
	for when, keyring := range map[string][]byte{"early": earlyKeyring, "pruned": readFile(t, s.data.Store+"/keyring.json")} {
		must(t, os.WriteFile(v.Store+"/keyring.json", keyring, 0o600))
		if r := testenv.TryTdefs(t, "check", v.Store); r.Code != 5 || !strings.Contains(r.Output(), "generation") {
			t.Errorf("check with the %s keyring: exit code %d\n%.2000s", when, r.Code, r.Output())
		}
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

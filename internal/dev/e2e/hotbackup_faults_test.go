package e2e

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/pgcluster"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// A backupRig is a running cluster with one backup, which its tests share.
type backupRig struct {
	v      *testenv.Volume
	pg     *pgcluster.Cluster
	hold   string // archiving fails while this file exists
	backup string
}

// oddName is no valid UTF-8, and would break a line or an escape.
const oddName = "odd \xff\n%41\"name"

func TestBackupFaults(t *testing.T) {
	t.Parallel()
	dir := testenv.TempDir(t)
	r := &backupRig{v: postgresVolume(t), hold: dir + "/hold", backup: dir + "/first"}
	r.pg = startCluster(t, 15, r.v.Path("pg"), "autovacuum=off", "archive_mode=on",
		"archive_command=while [ -e "+r.hold+" ]; do sleep 0.05; done")
	// The tests copy the cluster many times, and need only one database.
	sql(t, r.pg, "UPDATE pg_database SET datistemplate = false; DROP DATABASE template0; DROP DATABASE template1")
	for _, name := range []string{"gone", "halved", "flipped", "stale", "rotten", "twin-a", oddName} {
		writeOwned(t, r.v.Path(name), bytes.Repeat([]byte(marker), 20000))
	}
	writeOwned(t, r.v.Path("sparse"), []byte(marker))
	must(t, errors.Join(os.Truncate(r.v.Path("sparse"), 8<<20), os.Link(r.v.Path("twin-a"), r.v.Path("twin-b")),
		os.Symlink("gone", r.v.Path("link")), os.Chmod(r.v.Path("stale"), 0o640)))
	testenv.RunCommand(t, createBackup(t, r.pg, r.v.Store, r.backup))

	t.Run("restore", r.testRestore)
	t.Run("damage", r.testDamage)
	t.Run("forgery", r.testForgery)
	t.Run("incremental", r.testIncremental)
	t.Run("interruption", r.testInterruption)
	t.Run("disks", r.testDisks)
	t.Run("keyrings", r.testKeyrings)
	t.Run("refusals", r.testRefusals)
}

// copy returns a copy of the backup. Its files are links, so replace them and do not change them.
func (r *backupRig) copy(t *testing.T) string {
	dir := testenv.TempDir(t) + "/copy"
	testenv.Run(t, "cp", "-al", r.backup, dir)
	return dir
}

func replaceFile(t *testing.T, path string, change func([]byte) []byte) {
	t.Helper()
	content := change(readFile(t, path))
	must(t, errors.Join(os.Remove(path), os.WriteFile(path, content, 0o600)))
}

func flipLast(b []byte) []byte { b[len(b)-20] ^= 1; return b }

// flipInPlace changes a stored file, and leaves its inode, size and time as they were.
func flipInPlace(t *testing.T, path string) {
	t.Helper()
	modified := lstat(t, path).Mtim
	must(t, os.WriteFile(path, flipLast(readFile(t, path)), 0))
	must(t, os.Chtimes(path, time.Time{}, time.Unix(modified.Unix())))
}

func (r *backupRig) expectNoRestore(t *testing.T, backup string, code int, reason string, flags ...string) {
	t.Helper()
	store := testenv.TempDir(t) + "/restored"
	result := testenv.TryTdefs(t, append([]string{"backup", "restore", "--key-file", r.v.KeyFile, backup, store}, flags...)...)
	if result.Code != code || !strings.Contains(result.Output(), reason) || exists(store) {
		t.Errorf("want exit code %d, %q and no store; got %d:\n%s", code, reason, result.Code, result.Output())
	}
}

func (r *backupRig) testRestore(t *testing.T) {
	expectNoPlaintext(t, r.backup)
	// On its way, a backup may lose its owners and links, or gain links between files that are alike.
	backup := testenv.TempDir(t) + "/copy"
	testenv.Run(t, "cp", "-R", r.backup, backup)
	must(t, errors.Join(os.Remove(backup+"/store/data/pg/postgresql.auto.conf"),
		os.Link(r.backup+"/store/data/pg/postgresql.auto.conf", backup+"/store/data/pg/postgresql.auto.conf")))
	testenv.Tdefs(t, "check", "--headers-only", "--key-file", r.v.KeyFile, backup+"/store") // adds a key log
	expectFindings(t, verifyBackup(t, "--key-file", r.v.KeyFile, backup))

	v := testenv.OpenVolume(t, testenv.TempDir(t), r.v.KeyFile)
	testenv.Tdefs(t, "backup", "restore", "--key-file", v.KeyFile, backup, v.Store)
	v.Mount()
	for _, name := range []string{"stale", "twin-a", "twin-b", "sparse", oddName, "link", "pg/postgresql.auto.conf"} {
		was, is := lstat(t, r.v.Path(name)), lstat(t, v.Path(name))
		if is.Mode != was.Mode || is.Uid != was.Uid || is.Gid != was.Gid || is.Nlink != was.Nlink || is.Blocks > was.Blocks+1024 ||
			name != "link" && is.Mtim != was.Mtim || !bytes.Equal(readFile(t, v.Path(name)), readFile(t, r.v.Path(name))) {
			t.Errorf("%q was %+v, and is %+v", name, was, is)
		}
	}
	if !bytes.Equal(readFile(t, v.Path("pg/backup_label")), readFile(t, backup+"/backup_label")) || !exists(v.Path("pg/recovery.signal")) {
		t.Error("the store is not ready for recovery")
	}
}

func (r *backupRig) testDamage(t *testing.T) {
	backup := r.copy(t)
	data := backup + "/store/data/"
	replaceFile(t, data+"halved", func(b []byte) []byte { return b[:len(b)/2] })
	replaceFile(t, data+"flipped", flipLast)
	replaceFile(t, backup+"/backup_label", flipLast)
	must(t, errors.Join(os.Remove(data+"gone"), os.Remove(data+"pg/pg_twophase"), os.WriteFile(data+"pg/base/added", nil, 0o600),
		os.Remove(data+"link"), os.Symlink("/etc", data+"link"), os.Remove(data+"sparse"), syscall.Mkfifo(data+"sparse", 0o600)))
	want := []string{
		"backup_label changed", "store/data/halved changed", "store/data/flipped changed", "store/data/gone missing",
		"store/data/pg/pg_twophase missing", "store/data/pg/base/added extra", "store/data/link changed", "store/data/sparse changed",
	}
	expectFindings(t, verifyBackup(t, backup), want...)
	r.expectNoRestore(t, backup, 5, "store/data/flipped: changed")

	replaceFile(t, backup+"/store/keyring.json", flipLast)
	expectFindings(t, verifyBackup(t, "--key-file", r.v.KeyFile, backup), append(want, "store/keyring.json changed")...)
	r.expectNoRestore(t, backup, 5, "the backup is damaged")
}

func fixChecksum(manifest []byte) []byte {
	body := manifest[:bytes.LastIndexByte(manifest, '{')]
	return fmt.Appendf(body, "{\"manifest_sha256\":\"%x\"}\n", sha256.Sum256(body))
}

// The forger has no key, but knows the format.
func (r *backupRig) testForgery(t *testing.T) {
	backup := r.copy(t)
	was := sha256.Sum256(readFile(t, backup+"/backup_label"))
	replaceFile(t, backup+"/backup_label", flipLast)
	replaceFile(t, backup+"/manifest", func(b []byte) []byte {
		return bytes.Replace(b, fmt.Appendf(nil, "%x", was), fmt.Appendf(nil, "%x", sha256.Sum256(readFile(t, backup+"/backup_label"))), 1)
	})
	expectFindings(t, verifyBackup(t, backup), "manifest changed")
	replaceFile(t, backup+"/manifest", fixChecksum)
	expectFindings(t, verifyBackup(t, backup))
	expectFindings(t, verifyBackup(t, "--key-file", r.v.KeyFile, backup), "manifest forged")
	r.expectNoRestore(t, backup, 5, "manifest: forged")

	// A keyring that cannot be opened must not turn the check into one without a key.
	must(t, errors.Join(os.Remove(backup+"/store/keyring.json"), os.Symlink("/absent", backup+"/store/keyring.json")))
	replaceFile(t, backup+"/manifest", func(b []byte) []byte {
		return fixChecksum(bytes.Replace(b, []byte(`keyring.json","type":"file"`), []byte(`keyring.json","type":"symlink","target":"/absent"`), 1))
	})
	expectFindings(t, verifyBackup(t, backup))
	expectRefusal(t, testenv.TryTdefs(t, "backup", "verify", "--key-file", r.v.KeyFile, backup), 1, "no keyring")

	must(t, os.Remove(backup+"/manifest"))
	expectFindings(t, verifyBackup(t, "--key-file", r.v.KeyFile, backup), "manifest missing")
	r.expectNoRestore(t, backup, 5, "manifest: missing")
}

func (r *backupRig) testIncremental(t *testing.T) {
	earlier, next := r.copy(t), testenv.TempDir(t)
	flipInPlace(t, r.v.Backing("stale"))
	testenv.Run(t, "cp", "-p", "--remove-destination", r.backup+"/store/data/rotten", earlier+"/store/data/rotten")
	flipInPlace(t, earlier+"/store/data/rotten")
	must(t, errors.Join(os.Remove(earlier+"/store/data/gone"), os.Link(r.v.Backing("gone"), earlier+"/store/data/gone")))
	testenv.RunCommand(t, createBackup(t, r.pg, "--incremental", earlier, r.v.Store, next))

	for name, want := range map[string]bool{"stale": false, "rotten": false, "gone": false, "halved": true, "twin-b": true, oddName: true} {
		name = "/store/data/" + name
		if linked := lstat(t, next+name).Ino == lstat(t, earlier+name).Ino; linked != want {
			t.Errorf("%q is linked: %v", name, linked)
		}
		if !bytes.Equal(readFile(t, next+name), readFile(t, r.v.Store+strings.TrimPrefix(name, "/store"))) {
			t.Errorf("%q is not as in the store", name)
		}
	}
	must(t, os.RemoveAll(earlier))
	expectFindings(t, verifyBackup(t, "--key-file", r.v.KeyFile, next))
}

// Each backup is stopped at its last wait, when all the data is copied.
func (r *backupRig) testInterruption(t *testing.T) {
	must(t, os.WriteFile(r.hold, nil, 0o644))
	defer os.Remove(r.hold) //nolint:errcheck // later backups would hang, and fail the test
	const waiting = " FROM pg_stat_activity WHERE query LIKE 'SELECT ''waiting for the archive%'"
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, 0} {
		backup := testenv.TempDir(t) + "/backup"
		process := testenv.Start(t, createBackup(t, r.pg, r.v.Store, backup))
		await(t, r.pg, "SELECT count(*)"+waiting, "1")
		must(t, syscall.Kill(process.Pid(), signal))
		sql(t, r.pg, "SELECT pg_terminate_backend(pid)"+waiting)
		await(t, r.pg, "SELECT count(*)"+waiting, "0")
		if err := process.Wait(testenv.Timeout); err == nil || exists(backup) != (signal == syscall.SIGKILL) {
			t.Fatalf("after signal %d: %v, and the directory exists: %v", signal, err, exists(backup))
		}
		if exists(backup) {
			expectFindings(t, verifyBackup(t, backup), "manifest missing")
			r.expectNoRestore(t, backup, 5, "interrupted")
			r.expectNoRestore(t, backup, 2, "not a finished backup", "--unverified")
			expectRefusal(t, testenv.TryCommand(t, createBackup(t, r.pg, "--incremental", backup, r.v.Store, backup+"2")), 1, "not a whole backup")
		}
	}
}

func (r *backupRig) testDisks(t *testing.T) {
	disk := testenv.LoopFS(t, loopfs.Ext4, 32<<20)
	expectRefusal(t, testenv.TryCommand(t, createBackup(t, r.pg, "--incremental", r.backup, r.v.Store, disk.Dir+"/a")), 1, "different mounts")
	testenv.RunCommand(t, createBackup(t, r.pg, r.v.Store, disk.Dir+"/a"))
	must(t, errors.Join(disk.PowerCut(), disk.Remount()))
	expectFindings(t, verifyBackup(t, disk.Dir+"/a"))

	must(t, os.WriteFile(disk.Dir+"/ballast", make([]byte, 6<<20), 0o600))
	expectRefusal(t, testenv.TryCommand(t, createBackup(t, r.pg, r.v.Store, disk.Dir+"/b")), 1, "no space left")
	expectRefusal(t, testenv.TryTdefs(t, "backup", "restore", "--key-file", r.v.KeyFile, r.backup, disk.Dir+"/b"), 1, "no space left")
	if exists(disk.Dir + "/b") {
		t.Error("a full disk left a part of a backup or a store")
	}

	must(t, os.RemoveAll(disk.Dir+"/a"))
	testenv.Tdefs(t, "backup", "restore", "--key-file", r.v.KeyFile, r.backup, disk.Dir+"/b")
	must(t, errors.Join(disk.PowerCut(), disk.Remount()))
	testenv.Tdefs(t, "check", "--headers-only", "--key-file", r.v.KeyFile, disk.Dir+"/b")
	testenv.Run(t, "cmp", r.backup+"/store/data/halved", disk.Dir+"/b/data/halved")

	// On FUSE, syncing the file system is not enough.
	must(t, os.RemoveAll(disk.Dir+"/b"))
	v := testenv.NewVolumeAt(t, disk.Dir+"/store")
	v.Mount()
	testenv.RunCommand(t, createBackup(t, r.pg, r.v.Store, v.Path("a")))
	must(t, disk.PowerCut())
	v.Kill()
	must(t, disk.Remount())
	v.Mount()
	expectFindings(t, verifyBackup(t, v.Path("a")))
}

func (r *backupRig) testKeyrings(t *testing.T) {
	dir := testenv.TempDir(t)
	other := testenv.MountedVolume(t)
	must(t, os.WriteFile(other.Path("file"), []byte(marker), 0o600))
	other.Unmount()
	// A backup holds such a file if the generation is pruned after the file was copied.
	old := readFile(t, other.Backing("file"))
	testenv.Tdefs(t, "rekey", "--key-file", other.KeyFile, other.Store)
	testenv.Tdefs(t, "key", "prune", "--yes", "--key-file", other.KeyFile, other.Store)
	must(t, os.WriteFile(other.Backing("file"), old, 0o600))
	expectRefusal(t, testenv.TryCommand(t, createBackup(t, r.pg, r.v.Store, other.Store, dir+"/pruned")), 1, "which the keyring does not hold")

	must(t, errors.Join(os.Remove(other.Backing("file")), os.Rename(other.Store+"/keyring.json", dir+"/keyring")))
	other.Mount("--keyring", dir+"/keyring")
	result := testenv.TryCommand(t, createBackup(t, r.pg, "--incremental", r.backup, r.v.Store, other.Store, dir+"/outside"))
	expectRefusal(t, result, 0, "kept outside the store")
	if exists(dir + "/outside/store-2/keyring.json") {
		t.Error("a keyring that is kept apart from the data was put into the backup")
	}
	expectRefusal(t, testenv.TryTdefs(t, "backup", "verify", "--key-file", other.KeyFile, dir+"/outside"), 3, "")
	r.expectNoRestore(t, dir+"/outside", 2, "holds 2 volumes")
}

func (r *backupRig) testRefusals(t *testing.T) {
	dir, other := testenv.TempDir(t), postgresVolume(t)
	backup := filepath.Join(dir, "backup")
	refused := func(code int, reason string, args ...string) {
		t.Helper()
		expectRefusal(t, testenv.TryCommand(t, createBackup(t, r.pg, args...)), code, reason)
		if exists(backup) {
			t.Fatalf("a backup that was refused with %q left a directory", reason)
		}
	}
	refused(2, "missing DIR", r.v.Store)
	refused(2, "STORE is empty", "", backup)
	refused(2, "named twice", r.v.Store, r.v.Store+"/.", backup)
	refused(2, "unknown user", "--as", "no such user", r.v.Store, backup)
	refused(1, "not a tdefs store", r.v.Dir, backup)
	refused(1, "already exists", r.v.Store, r.backup)
	refused(1, "inside the store", r.v.Store, r.v.Backing("a/b"))
	refused(1, "inside the store", r.v.Store, r.v.Path("backup"))
	refused(1, "name its store too: "+r.v.Store, other.Store, backup)
	for place, hint := range map[string]string{other.Path("space"): "name its store too: " + other.Store, dir + "/space": "not encrypted"} {
		must(t, pgcluster.Mkdir(place))
		sql(t, r.pg, "CREATE TABLESPACE outside LOCATION '"+place+"'")
		refused(1, hint, r.v.Store, backup)
		sql(t, r.pg, "DROP TABLESPACE outside")
	}
	r.expectNoRestore(t, r.backup, 2, "no tablespace or mount point in /typo", "--relocate", "/typo=/mnt")
	expectRefusal(t, testenv.TryTdefs(t, "backup", "restore", "--key-file", r.v.KeyFile, r.backup, r.v.Store), 1, "already exists")
	expectRefusal(t, testenv.TryTdefs(t, "backup", "restore", "--key-file", r.v.KeyFile, r.backup, r.backup+"/new"), 1, "inside the backup")

	must(t, r.pg.Stop())
	refused(1, "no answer from PostgreSQL: psql: error: connection to server", r.v.Store, backup)
	must(t, r.pg.Start())
	refused(1, "archive_mode is off", r.v.Store, backup)
}

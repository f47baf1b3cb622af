package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/pgcluster"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func expectRefusal(t *testing.T, r testenv.Result, code int, reason string) {
	t.Helper()
	if r.Code != code || !strings.Contains(r.Stderr, reason) {
		t.Errorf("want exit code %d and %q, got %d:\n%s", code, reason, r.Code, r.Output())
	}
}

func TestArchiveScript(t *testing.T) {
	t.Parallel()
	script := testenv.Source(t, "packaging/backup/tdefs-archive-wal")
	disk := testenv.LoopFS(t, loopfs.Ext4, 32<<20)
	v := testenv.NewVolumeAt(t, filepath.Join(disk.Dir, "store"))
	segment := filepath.Join(testenv.TempDir(t), "000000010000000000000001")
	archived := v.Path(filepath.Base(segment))
	content := strings.Repeat(marker, 10000)
	must(t, os.WriteFile(segment, []byte(content), 0o600))

	expectRefusal(t, testenv.Try(t, script, segment), 2, "usage")
	expectRefusal(t, testenv.Try(t, script, segment, v.Dir), 1, "not on a tdefs mount")
	expectNoPlaintext(t, v.Dir)

	v.Mount()
	testenv.Run(t, script, segment, v.Dir)
	must(t, disk.PowerCut())
	v.Kill()
	expectRefusal(t, testenv.Try(t, script, segment, v.Dir), 1, "not connected")
	must(t, disk.Remount())
	v.Mount()
	if string(readFile(t, archived)) != content {
		t.Error("the archived file did not survive a power cut")
	}

	// PostgreSQL tries again after a crash, which may have left a partial file.
	must(t, os.WriteFile(v.Path("."+filepath.Base(segment)+".1"), []byte("part"), 0o600))
	testenv.Run(t, script, segment, v.Dir)
	must(t, os.WriteFile(segment, []byte("another cluster's"), 0o600))
	expectRefusal(t, testenv.Try(t, script, segment, v.Dir), 1, "exists with other contents")
	if left, err := os.ReadDir(v.Dir); err != nil || len(left) != 1 || string(readFile(t, archived)) != content {
		t.Errorf("the archive was changed: %v, %v", left, err)
	}
}

func TestBaseBackupScriptRefusals(t *testing.T) {
	t.Parallel()
	v, other := postgresVolume(t), testenv.NewVolume(t)
	pg := startCluster(t, 15, v.Path("pg"))
	dir := testenv.TempDir(t)
	backup := filepath.Join(dir, "backup")
	refused := func(code int, reason string, args ...string) {
		t.Helper()
		expectRefusal(t, testenv.TryCommand(t, baseBackup(t, pg, args...)), code, reason)
		if exists(backup) {
			t.Fatalf("a backup that was refused with %q left a directory", reason)
		}
	}
	refused(2, "usage", v.Store)
	refused(2, "usage", "--zip", v.Store, backup)
	refused(1, "not a tdefs store", v.Dir, backup)
	refused(1, "already exists", v.Store, dir)
	refused(1, "inside the store", v.Store, v.Backing("backup"))
	refused(1, "archive_mode is off", v.Store, backup)
	must(t, pg.Stop())
	refused(1, "PostgreSQL", v.Store, backup)

	must(t, pg.Start("archive_mode=on", "archive_command=true"))
	refused(1, pg.Data+" is not on a mount of", other.Store, backup)
	must(t, pgcluster.Mkdir(dir+"/space"))
	sql(t, pg, "CREATE TABLESPACE outside LOCATION '"+dir+"/space'")
	refused(1, dir+"/space is not on a mount of", v.Store, backup)
}

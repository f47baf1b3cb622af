package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/pgcluster"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

const noSpace = "No space left on device"

// Version 15 extends a table by writing zeros, and 18 by posix_fallocate too.
func TestFullDisk(t *testing.T) {
	eachVersion(t, func(t *testing.T, major int) {
		disk := testenv.LoopFS(t, map[int]loopfs.Type{15: loopfs.XFS, 18: loopfs.Ext4}[major], 400<<20)
		v := postgresVolumeIn(t, disk.Dir)
		pg := cluster(t, major, v.Path("pg"))
		// On any full disk, a checkpoint or the first session after DDL
		// fails, because each writes a new file. Keep those out of the way.
		pg.Settings = append(pg.Settings, "autovacuum=off", "checkpoint_timeout=1d", "restart_after_crash=off")
		must(t, pg.Init("--no-sync"))
		must(t, pg.Start())
		sql(t, pg, `
			CREATE TABLE counters WITH (fillfactor = 10) AS SELECT 0 AS n FROM generate_series(1, 5000);
			CREATE TABLE bulk (n int);
			SELECT pg_switch_wal(); CHECKPOINT`)
		sql(t, pg, "SELECT count(*) FROM counters")
		const grow = "COPY bulk FROM PROGRAM 'seq 200000'"

		ballast := fillDisk(t, disk, 1<<20)
		if _, err := pg.SQL(grow); err == nil || !strings.Contains(err.Error(), "could not extend file") ||
			!strings.Contains(err.Error(), noSpace) {
			t.Fatalf("growing a table on a full disk: %v", err)
		}
		fillDisk(t, disk, 0)
		sql(t, pg, "UPDATE counters SET n = n + 1") // the WAL is overwritten in place, and synced
		overwriteInPlace(t, v.Path("pg/postgresql.conf"))

		must(t, os.Remove(ballast))
		awaitSpace(t, disk)
		sql(t, pg, grow+"; CHECKPOINT")

		// With no room for a WAL segment PostgreSQL stops, as on any file system.
		ballast = fillDisk(t, disk, 1<<20)
		exhaustWAL(t, pg)
		must(t, os.Remove(ballast))
		awaitSpace(t, disk)
		must(t, pg.Start())
		expect(t, pg, "SELECT sum(n) FROM counters", "5000")
		expect(t, pg, "SELECT count(*) FROM bulk", "200000")
		verifyAndStop(t, pg)
		v.Unmount()
		checkVolume(t, v)
	})
}

// fillDisk leaves about spare bytes free, and returns the file that holds the rest.
func fillDisk(t *testing.T, disk *loopfs.FS, spare int64) string {
	t.Helper()
	dir, err := os.Open(disk.Dir)
	must(t, err)
	must(t, errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close()))
	// It is always the same file, since a full disk may have no room for another.
	path := filepath.Join(disk.Dir, "ballast")
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	must(t, err)
	size := lstat(t, path).Size
	for step := int64(64 << 20); step >= 4096; {
		switch err := unix.Fallocate(int(f.Fd()), 0, size, step); {
		case err == nil:
			size += step
		case errors.Is(err, unix.ENOSPC):
			step /= 2
		case !errors.Is(err, unix.EINTR):
			t.Fatal(err)
		}
	}
	if spare > 0 {
		must(t, f.Truncate(size-spare))
	}
	must(t, errors.Join(f.Sync(), f.Close()))
	return path
}

// awaitSpace waits because XFS frees a removed file's blocks in the background.
func awaitSpace(t *testing.T, disk *loopfs.FS) {
	t.Helper()
	testenv.Eventually(t, "free space", func() bool {
		var stat unix.Statfs_t
		must(t, unix.Statfs(disk.Dir, &stat))
		return stat.Bavail*uint64(stat.Bsize) > 100<<20
	})
}

func overwriteInPlace(t *testing.T, path string) {
	t.Helper()
	data := readFile(t, path)
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	_, err = f.Write(data)
	must(t, errors.Join(err, f.Sync(), f.Close()))
}

func exhaustWAL(t *testing.T, pg *pgcluster.Cluster) {
	t.Helper()
	_, err := pg.SQL(strings.Repeat("SELECT pg_logical_emit_message(true, 'filler', ''); SELECT pg_switch_wal();\n", 20))
	if err == nil {
		t.Fatal("a full disk took 20 more WAL segments")
	}
	testenv.Eventually(t, "PostgreSQL to stop", func() bool { return !pg.Running() })
	for line := range strings.Lines(pg.Log()) {
		if strings.Contains(line, "PANIC") && strings.Contains(line, "pg_wal") && strings.Contains(line, noSpace) {
			return
		}
	}
	t.Fatalf("PostgreSQL stopped, but not for want of space: %v", err)
}

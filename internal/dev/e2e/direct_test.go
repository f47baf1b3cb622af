package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/fusemount"
	"github.com/tdefs/tdefs/internal/dev/pgcluster"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// directVolume is postgresVolume for a mount that grants leases.
func directVolume(t testing.TB) *testenv.Volume {
	t.Helper()
	testenv.NeedRoot(t)
	testenv.NeedPostgres(t, 15)
	v := testenv.NewVolume(t, "--owner", "postgres:postgres")
	v.Mount("--preload")
	return v
}

// preloaded makes a cluster's server start with the library.
func preloaded(t testing.TB, pg *pgcluster.Cluster) *pgcluster.Cluster {
	pg.ServerEnv = []string{"LD_PRELOAD=" + testenv.Library(t)}
	return pg
}

// expectDirect fails unless at least so many bytes of a volume are read and
// written past the mount during work.
func expectDirect(t testing.TB, v *testenv.Volume, read, written int64, work func()) {
	t.Helper()
	before, err := fusemount.Status(v.Binary, v.Dir)
	must(t, err)
	work()
	after, err := fusemount.Status(v.Binary, v.Dir)
	must(t, err)
	if r, w := after.DirectRead-before.DirectRead, after.DirectWritten-before.DirectWritten; r < read || w < written {
		t.Errorf("%d bytes were read and %d written directly; want at least %d and %d", r, w, read, written)
	}
}

// holdsLease reports whether a server process of some type has a stored file open.
func holdsLease(t *testing.T, pg *pgcluster.Cluster, v *testenv.Volume, backendType string) bool {
	t.Helper()
	for pid := range strings.FieldsSeq(sql(t, pg, "SELECT pid FROM pg_stat_activity WHERE backend_type = '"+backendType+"'")) {
		descriptors, err := filepath.Glob("/proc/" + pid + "/fd/*")
		must(t, err)
		if slices.ContainsFunc(descriptors, func(fd string) bool {
			target, _ := os.Readlink(fd) // it may have been closed since
			return strings.HasPrefix(target, v.Backing(""))
		}) {
			return true
		}
	}
	return false
}

// secretsSize is a little less than the size of the table that storeSecrets makes.
const secretsSize = 3 << 19

func TestDirectPath(t *testing.T) {
	eachVersion(t, func(t *testing.T, major int) {
		v, archive := directVolume(t), directVolume(t)
		pg := preloaded(t, cluster(t, major, v.Path("pg")))
		pg.Settings = append(pg.Settings, "shared_buffers=1MB", "autovacuum=off", "wal_keep_size=256MB",
			"archive_mode=on", "archive_command="+installScript(t, "tdefs-archive-wal")+" %p "+archive.Dir)
		must(t, pg.Init("--no-sync", "--wal-segsize=1"))
		must(t, pg.Start())
		sql(t, pg, "UPDATE pg_database SET datistemplate = false; DROP DATABASE template0; DROP DATABASE template1")
		var digest string
		expectDirect(t, v, 0, 2*secretsSize, func() { digest = storeSecrets(t, pg) }) // the table, and its WAL
		expectDirect(t, v, secretsSize/2, 0, func() { expect(t, pg, secretsDigest, digest) })
		if major >= 18 && !holdsLease(t, pg, v, "io worker") {
			t.Error("no I/O worker reads directly")
		}

		t.Run("standby", func(t *testing.T) { testDirectStandby(t, v, pg) })
		t.Run("archive", func(t *testing.T) { testDirectArchive(t, v, archive, pg) })
		t.Run("descriptors", func(t *testing.T) { testDescriptorLimit(t, v, pg) })
		expectQuietLog(t, pg)

		// A server without the library recovers from what the library wrote.
		must(t, pg.Kill())
		pg.ServerEnv = nil
		must(t, pg.Start())
		expect(t, pg, secretsDigest, digest)
		expect(t, pg, "SELECT count(*), sum(n) FROM parts", "60000|60000")
		must(t, pg.Stop())
		must(t, pg.Checksums())
		expectNoPlaintext(t, v.Store, archive.Store)
	})
}

// The WAL sender, and the standby's recovery, read pages that are being written again.
func testDirectStandby(t *testing.T, v *testenv.Volume, primary *pgcluster.Cluster) {
	copied := directVolume(t)
	standby := preloaded(t, cluster(t, primary.Major, copied.Path("pg")))
	expectDirect(t, v, secretsSize, 0, func() {
		tool(t, primary, "pg_basebackup", "--checkpoint=fast", "--no-sync", "--write-recovery-conf", "--pgdata", standby.Data)
	})
	tool(t, standby, "pg_verifybackup", standby.Data)
	// A reader gets no lease on a segment that a writer has open, so leave it several others.
	sql(t, primary, "SELECT pg_logical_emit_message(true, 'backlog', repeat('x', 6000000))")
	expectDirect(t, v, secretsSize/2, 0, func() {
		must(t, standby.Start())
		awaitReplay(t, primary, standby)
	})

	const commits, size = 400, 1000
	script := filepath.Join(primary.Socket, "insert.sql")
	writeOwned(t, script, fmt.Appendf(nil, "INSERT INTO notes VALUES (rpad('', %d, '%s'))", size, marker))
	sql(t, primary, "CREATE TABLE notes (note text)")
	expectDirect(t, copied, 0, commits*size/2, func() {
		expectDirect(t, v, 0, commits*size/2, func() {
			tool(t, primary, "pgbench", "--no-vacuum", "--client=4", "--transactions="+strconv.Itoa(commits/4), "--file", script)
			awaitReplay(t, primary, standby)
		})
	})
	expect(t, standby, "SELECT count(*), sum(length(note)) FROM notes", fmt.Sprint(commits, "|", commits*size))
	expect(t, standby, secretsDigest, sql(t, primary, secretsDigest))
	// A standby that meets a spoiled record only logs it, and asks for it again.
	if bad := regexp.MustCompile(`incorrect resource manager data checksum|terminating walreceiver`).FindString(standby.Log()); bad != "" {
		t.Errorf("the standby logged %q", bad)
	}
	must(t, standby.Stop())
	must(t, standby.Checksums())
	expectNoPlaintext(t, copied.Store)
}

// The archive command inherits the library, and copies what another process has just written.
func testDirectArchive(t *testing.T, v, archive *testenv.Volume, pg *pgcluster.Cluster) {
	var last string
	expectDirect(t, v, 0, secretsSize/2, func() {
		last = sql(t, pg, "CREATE TABLE archived AS TABLE secrets; SELECT pg_walfile_name(pg_switch_wal() - 1)")
	})
	await(t, pg, "SELECT left(last_archived_wal, 24) >= '"+last+"', failed_count FROM pg_stat_archiver", "t|0")
	segments, err := filepath.Glob(archive.Path(strings.Repeat("?", len(last))))
	must(t, err)
	for _, segment := range segments {
		testenv.Run(t, "cmp", segment, filepath.Join(pg.Data, "pg_wal", filepath.Base(segment)))
	}
	// This checks every record, from a segment that the server, and not initdb, wrote.
	first := filepath.Base(segments[len(segments)-3])
	tool(t, pg, "pg_waldump", "--quiet", "--path", archive.Dir, first, last)
}

// PostgreSQL counts its free descriptors when it starts, and then uses them all.
func testDescriptorLimit(t *testing.T, v *testenv.Volume, pg *pgcluster.Cluster) {
	const limit, tables, rows = 100, 120, 500
	sql(t, pg, fmt.Sprintf(`CREATE TABLE parts (id int, n int) PARTITION BY LIST (id);
		SELECT string_agg(format('CREATE TABLE part%%s PARTITION OF parts FOR VALUES IN (%%1$s)', i), ';') FROM generate_series(1, %d) i \gexec
		INSERT INTO parts SELECT i, -1 FROM generate_series(1, %[1]d) i, generate_series(1, %d)`, tables, rows))
	bin := pg.Bin
	// The library can go past a soft limit, but must make do with a hard one.
	for i, flags := range []string{"-S -n", "-n"} {
		must(t, pg.Stop())
		pg.Bin = testenv.TempDir(t)
		must(t, os.WriteFile(pg.Bin+"/postgres", fmt.Appendf(nil, "#!/bin/sh\nulimit %s %d && exec %s/postgres \"$@\"\n", flags, limit, bin), 0o755))
		err := pg.Start()
		pg.Bin = bin
		must(t, err)
		expectDirect(t, v, 8192, 8192, func() {
			expect(t, pg, "UPDATE parts SET n = n + 1; CHECKPOINT; SELECT count(*), min(n), max(n) FROM parts", fmt.Sprint(tables*rows, "|", i, "|", i))
		})
		if strings.Contains(pg.Log(), "out of file descriptors") {
			t.Errorf("with ulimit %s, the server ran out of descriptors", flags)
		}
	}
}

// BenchmarkLibraryMemory reports what the library adds to the private memory of
// a backend that has read, written and sorted more than its buffers hold.
func BenchmarkLibraryMemory(b *testing.B) {
	v := directVolume(b)
	pg := testenv.Postgres(b, 15, v.Path("pg"))
	must(b, pg.Init("--no-sync"))
	pg.Settings = []string{"shared_buffers=4MB", "autovacuum=off", "jit=off", "max_parallel_workers_per_gather=0", "work_mem=256kB"}
	sizes := regexp.MustCompile(`(?m)^(?:Anonymous|VmPTE): *\t* *(\d+) kB`)
	backendKiB := func() (total float64) {
		must(b, pg.Start())
		out := sql(b, pg, `CREATE TABLE t AS SELECT i, md5(i::text) FROM generate_series(1, 200000) i;
			CREATE INDEX ON t (md5); UPDATE t SET i = -i WHERE i % 50 = 0; SELECT count(*) FROM t;
			SELECT pg_read_file('/proc/self/smaps_rollup'), pg_read_file('/proc/self/status'); DROP TABLE t`)
		must(b, pg.Stop())
		for _, match := range sizes.FindAllStringSubmatch(out, -1) {
			kib, err := strconv.ParseFloat(match[1], 64)
			must(b, err)
			total += kib
		}
		return total
	}
	var without, added float64
	for b.Loop() {
		pg.ServerEnv = nil
		plain := backendKiB()
		preloaded(b, pg)
		expectDirect(b, v, 1<<20, 1<<20, func() { added += backendKiB() - plain })
		without += plain
	}
	b.ReportMetric(without/float64(b.N), "KiB/backend")
	b.ReportMetric(added/float64(b.N), "added-KiB/backend")
	b.ReportMetric(0, "ns/op")
}

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/child"
	"github.com/tdefs/tdefs/internal/dev/pgcluster"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// marker stands for a user's data.
const marker = "MARKER-4111-1111-1111-1111"

var (
	ciphers = []string{"aes-256-xts", "aes-128-xts", "aes-256-ctr", "aes-128-ctr"}
	must    = testenv.Must
	sql     = testenv.SQL
)

// eachVersion runs a test against both versions of PostgreSQL.
func eachVersion(t *testing.T, test func(t *testing.T, major int)) {
	t.Parallel()
	for _, major := range []int{15, 18} {
		t.Run(strconv.Itoa(major), func(t *testing.T) {
			t.Parallel()
			test(t, major)
		})
	}
}

// postgresVolume returns a mounted volume that belongs to the user postgres.
func postgresVolume(t *testing.T, initArgs ...string) *testenv.Volume {
	t.Helper()
	return postgresVolumeIn(t, testenv.TempDir(t), initArgs...)
}

func postgresVolumeIn(t *testing.T, dir string, initArgs ...string) *testenv.Volume {
	t.Helper()
	testenv.NeedRoot(t)
	testenv.NeedPostgres(t, 15)
	v := testenv.NewVolumeAt(t, filepath.Join(dir, "store"), append(initArgs, "--owner", "postgres:postgres")...)
	v.Mount()
	return v
}

// cluster returns a stopped cluster at data, with so few buffers that even
// small tables are read and written through the file system.
func cluster(t *testing.T, major int, data string) *pgcluster.Cluster {
	t.Helper()
	pg := testenv.Postgres(t, major, data)
	pg.Settings = []string{"shared_buffers=4MB", "max_connections=20", "jit=off"}
	return pg
}

// startCluster initializes and starts a cluster with small WAL segments, so
// that many are made and recycled.
func startCluster(t *testing.T, major int, data string, settings ...string) *pgcluster.Cluster {
	t.Helper()
	pg := cluster(t, major, data)
	must(t, pg.Init("--no-sync", "--wal-segsize=1"))
	must(t, pg.Start(settings...))
	return pg
}

// tool runs one of PostgreSQL's programs, which must succeed.
func tool(t *testing.T, pg *pgcluster.Cluster, name string, args ...string) string {
	t.Helper()
	return testenv.RunCommand(t, pg.Command(name, args...))
}

func expect(t *testing.T, pg *pgcluster.Cluster, query, want string) {
	t.Helper()
	if got := sql(t, pg, query); got != want {
		t.Fatalf("%s\ngot  %q\nwant %q", query, got, want)
	}
}

func await(t *testing.T, pg *pgcluster.Cluster, query, want string) {
	t.Helper()
	testenv.Eventually(t, query+" to give "+want, func() bool { return sql(t, pg, query) == want })
}

const secretsDigest = "SELECT count(*), md5(string_agg(body, ',' ORDER BY id)) FROM secrets"

// storeSecrets makes an indexed table of markers and returns its secretsDigest.
func storeSecrets(t *testing.T, pg *pgcluster.Cluster) string {
	t.Helper()
	return sql(t, pg, fmt.Sprintf(`
		CREATE TABLE secrets (id int PRIMARY KEY, body text);
		INSERT INTO secrets SELECT i, '%s ' || md5(i::text) FROM generate_series(1, 20000) i;
		CREATE INDEX secrets_body ON secrets (body);
		%s`, marker, secretsDigest))
}

func expectNoPlaintext(t *testing.T, dirs ...string) {
	t.Helper()
	for _, dir := range dirs {
		if found := testenv.FindMarker(t, dir, marker); len(found) > 0 {
			t.Errorf("plaintext under %s: %q", dir, found)
		}
	}
}

// verifyAndStop checks every table, index and page checksum.
func verifyAndStop(t *testing.T, pg *pgcluster.Cluster) {
	t.Helper()
	must(t, pg.Amcheck())
	must(t, pg.Stop())
	must(t, pg.Checksums())
}

// checkVolume runs tdefs check on one processor. check reads a mount that it
// serves itself, and must not need a second processor to answer itself.
func checkVolume(t *testing.T, v *testenv.Volume) {
	t.Helper()
	testenv.Run(t, "env", "GOMAXPROCS=1", v.Binary, "check", "--key-file", v.KeyFile, v.Store)
}

// expectQuietLog fails if the server has logged an error.
func expectQuietLog(t *testing.T, pg *pgcluster.Cluster) {
	t.Helper()
	for line := range strings.Lines(pg.Log()) {
		// A statement that needs a lock may cancel autovacuum on any file system.
		if strings.Contains(line, "canceling autovacuum") {
			continue
		}
		if strings.Contains(line, "ERROR:") || strings.Contains(line, "PANIC:") || strings.Contains(line, "could not") &&
			!strings.Contains(line, " client") {
			t.Errorf("PostgreSQL logged: %s", line)
		}
	}
}

func initPgbench(t *testing.T, pg *pgcluster.Cluster) {
	t.Helper()
	tool(t, pg, "pgbench", "--initialize", "--quiet")
}

// runPgbench commits exactly 4*each transactions.
func runPgbench(t *testing.T, pg *pgcluster.Cluster, each int) {
	t.Helper()
	tool(t, pg, "pgbench", "--no-vacuum", "--client=4", "--transactions="+strconv.Itoa(each))
}

// expectBalanced checks that each of pgbench's transactions is there whole or not at all.
func expectBalanced(t *testing.T, pg *pgcluster.Cluster) {
	t.Helper()
	expect(t, pg, `SELECT count(DISTINCT total), count(total) FROM (VALUES
		((SELECT sum(abalance) FROM pgbench_accounts)), ((SELECT sum(tbalance) FROM pgbench_tellers)),
		((SELECT sum(bbalance) FROM pgbench_branches)), ((SELECT sum(delta) FROM pgbench_history))) v (total)`, "1|4")
}

// load is a pgbench that runs until it is stopped.
type load struct {
	pg      *pgcluster.Cluster
	process *child.Process
	output  bytes.Buffer
}

// startLoad returns once transactions are being committed.
func startLoad(t *testing.T, pg *pgcluster.Cluster) *load {
	t.Helper()
	l := &load{pg: pg}
	cmd := pg.Command("pgbench", "--no-vacuum", "--client=4", "--rate=500", "--time=3600")
	cmd.Stdout, cmd.Stderr = &l.output, &l.output
	l.process = testenv.Start(t, cmd)
	l.awaitProgress(t)
	return l
}

func (l *load) awaitProgress(t *testing.T) {
	t.Helper()
	before := sql(t, l.pg, "SELECT count(*) FROM pgbench_history")
	await(t, l.pg, "SELECT count(*) > 50 + "+before+" FROM pgbench_history", "t")
}

// stop fails the test if a client has met an error.
func (l *load) stop(t *testing.T) {
	t.Helper()
	running := l.process.Running()
	must(t, l.process.Kill())
	if out := l.output.String(); !running || strings.Contains(out, "error") {
		t.Fatalf("pgbench failed:\n%s", out)
	}
	await(t, l.pg, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'", "0")
}

// writeOwned writes a file that belongs to the user postgres.
func writeOwned(t *testing.T, path string, data []byte) {
	t.Helper()
	uid, gid, err := pgcluster.Owner()
	must(t, err)
	must(t, os.WriteFile(path, data, 0o600))
	must(t, os.Chown(path, uid, gid))
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

func lstat(t *testing.T, path string) *syscall.Stat_t {
	t.Helper()
	var stat syscall.Stat_t
	if err := syscall.Lstat(path, &stat); err != nil {
		t.Fatalf("lstat %s: %v", path, err)
	}
	return &stat
}

package check_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/pgcluster"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/ops/check"
)

// inMemory returns a directory where no other test's writes slow the syncs.
func inMemory(t *testing.T) string {
	testenv.NeedRoot(t)
	dir := testenv.TempDir(t)
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
	return dir
}

func notChecked(t *testing.T, r *check.Report, words string) {
	t.Helper()
	if len(r.Clusters) != 1 || r.Clusters[0].Checked || !strings.Contains(r.Clusters[0].Reason, words) {
		t.Fatalf("got %+v, want a reason with %q", r.Clusters, words)
	}
}

func TestPageChecksums(t *testing.T) {
	for _, major := range []int{15, 18} {
		t.Run(fmt.Sprint(major), func(t *testing.T) { testPageChecksums(t, major) })
	}
}

func testPageChecksums(t *testing.T, major int) {
	testenv.NeedFUSE(t)
	dir := inMemory(t)
	// The cluster and its tablespace lie side by side, and the link between them is absolute.
	source, space := filepath.Join(dir, "plain"), filepath.Join(dir, "plain", "space")
	pg := testenv.Postgres(t, major, filepath.Join(source, "main"))
	must(t, errors.Join(pgcluster.Mkdir(source), pgcluster.Mkdir(space), pg.Init("--no-sync", "--wal-segsize=1"), pg.Start("fsync=off")))
	testenv.SQL(t, pg, "create tablespace space location '"+space+"';\n"+
		"create table near as select generate_series(1, 5000); create table far tablespace space as table near")
	near := "main/" + testenv.SQL(t, pg, "select pg_relation_filepath('near')")
	far := "main/" + testenv.SQL(t, pg, "select pg_relation_filepath('far')")
	must(t, pg.Stop())
	summary, err := pg.Run("pg_checksums", "--check")
	must(t, err)

	v := testenv.NewVolumeAt(t, filepath.Join(dir, "store"))
	testenv.Tdefs(t, "import", "--move", "--key-file", v.KeyFile, source, v.Store)
	keyed := []string{v.Store, "--key-file", v.KeyFile}
	if major != 15 { // Debian's is found by itself
		keyed = append(keyed, "--bindir", pg.Bin)
	}
	temporary := testenv.TempDir(t)
	t.Setenv("TMPDIR", temporary)

	r := report(t, keyed...)
	findings{}.check(t, r)
	if c := r.Clusters[0]; !c.Checked || c.Path != "main" || !strings.Contains(summary, fmt.Sprintf("Blocks scanned:  %d\n", c.Pages)) {
		t.Fatalf("got %+v, and before the import:\n%s", c, summary)
	}
	notChecked(t, report(t, v.Store), "takes a key")
	notChecked(t, report(t, append(keyed, "--headers-only")...), "only the headers")
	notChecked(t, report(t, append(keyed, "--bindir", dir)...), "no pg_checksums of PostgreSQL "+fmt.Sprint(major))

	// The same flips damage the pages and, later, repair them.
	damage := func() {
		page := func(n int) int { return 8192 + n*8192 + 5000 }
		flip(t, v.Backing(near), page(0), page(1), page(2), page(3), page(4), page(5), page(6))
		flip(t, v.Backing("space/"+strings.SplitN(far, "/", 4)[3]), page(3))
	}
	damage()
	findings{}.check(t, report(t, v.Store))
	want := findings{near: check.BadPages, far: check.BadPages}
	r = report(t, append(keyed, "--repair")...)
	want.check(t, r)
	if r.Clusters[0].BadPages != 8 || !strings.HasSuffix(r.Findings[0].Detail, "blocks 0, 1, 2, 3, 4 and 2 more") {
		t.Errorf("got %+v", r)
	}
	if left, err := os.ReadDir(temporary); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}

	// A mounted volume is checked through its own mount, unless the server runs.
	v.Dir = source
	v.Mount()
	want.check(t, report(t, keyed...))
	damage()
	must(t, pg.Start("fsync=off"))
	notChecked(t, report(t, keyed...), "is running")
	must(t, pg.Stop())
	v.Unmount()

	info, err := os.Stat(v.Backing(near))
	must(t, errors.Join(err, os.Truncate(v.Backing(near), info.Size()-100)))
	r = report(t, keyed...)
	findings{near: check.DamagedCluster}.check(t, r)
	notChecked(t, r, "could not read block")
	must(t, os.Remove(v.Backing(near)))

	must(t, os.RemoveAll(v.Backing("space")))
	notChecked(t, report(t, keyed...), "cannot be reached")
	flip(t, v.Backing("main/global/pg_control"), 8192+100)
	findings{"main/global/pg_control": check.DamagedCluster}.check(t, report(t, keyed...))
}

func TestClusterWithoutChecksums(t *testing.T) {
	testenv.NeedFUSE(t)
	dir := inMemory(t)
	pg := testenv.Postgres(t, 15, filepath.Join(dir, "main"))
	must(t, pg.Init("--no-sync", "--wal-segsize=1"))
	_, err := pg.Run("pg_checksums", "--disable", "--no-sync")
	must(t, err)
	v := testenv.NewVolumeAt(t, filepath.Join(dir, "store"))
	testenv.Tdefs(t, "import", "--key-file", v.KeyFile, pg.Data, v.Store)
	text := testenv.Tdefs(t, "check", "--key-file", v.KeyFile, v.Store)
	if !strings.Contains(text, "are not verified: the cluster has no checksums") {
		t.Errorf("got\n%s", text)
	}
	for _, text := range []string{text, testenv.Tdefs(t, "check", v.Store)} {
		if strings.Contains(text, "no problems") || !strings.Contains(text, "the pages of 1 cluster were not verified") {
			t.Errorf("the verdict hides that pages were skipped:\n%s", text)
		}
	}
}

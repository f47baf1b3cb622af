package transfer

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/pgcluster"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// fails runs tdefs and checks its exit code and its message.
func fails(t *testing.T, code int, words string, args ...string) {
	t.Helper()
	if r := testenv.TryTdefs(t, args...); r.Code != code || !strings.Contains(r.Stderr, words) {
		t.Fatalf("tdefs %v: got %+v, want code %d and %q", args, r, code, words)
	}
}

// A real cluster goes in and out through the real command, on a disk with less free space than it takes.
func TestClusterMovesInAndOut(t *testing.T) {
	testenv.NeedFUSE(t)
	const marker, query = "a row that must not show", "select count(*), md5(string_agg(note, '' order by id)) from secrets"
	disk := testenv.LoopFS(t, loopfs.Ext4, 256<<20, "-m0", "-b4096")
	source := filepath.Join(disk.Dir, "main")
	pg := testenv.Postgres(t, 15, source)
	must(t, pg.Init("--no-sync", "--wal-segsize=1"))
	must(t, pg.Start("fsync=off"))
	testenv.SQL(t, pg, "create table secrets as select id, '"+marker+"' || id as note from generate_series(1, 20000) id")
	rows := testenv.SQL(t, pg, query)

	v := testenv.NewVolumeAt(t, filepath.Join(disk.Dir, "store"))
	move := []string{"import", "--key-file", v.KeyFile, "--move", source, v.Store}
	fails(t, 4, "PostgreSQL is running", move...)
	must(t, pg.Stop())
	want := plainState(t, source)
	fails(t, 3, "secret", "import", "--key-file", testenv.NewKeyFile(t), source, v.Store)
	fails(t, 2, "missing STORE", "import", source)
	fails(t, 1, "does not exist", "import", "--key-file", v.KeyFile, source+"x", v.Store)
	fill(t, disk, 12<<20)

	// The command is killed once the control file has left, and hundreds of files are still to go.
	process := testenv.Start(t, exec.Command(testenv.Binary(t), move...))
	testenv.Eventually(t, "the control file leaves", func() bool { return !exists(filepath.Join(source, controlFile)) })
	must(t, process.Kill())
	if exists(filepath.Join(v.Store, "import")) {
		fails(t, 1, "has not finished", "mount", "--key-file", v.KeyFile, v.Store, v.Dir)
		fails(t, 5, "problem", "check", v.Store)
		mustNotStart(t, pg)
		r := testenv.TryTdefs(t, move...)
		if r.Code != 0 || !strings.HasPrefix(r.Stdout, "resumed") || !strings.Contains(r.Stderr, "plaintext may remain") {
			t.Fatalf("got %+v", r)
		}
	} else {
		t.Log("the move ended before it could be killed")
	}
	if found := testenv.FindMarker(t, disk.Dir, marker); len(found) > 0 {
		t.Errorf("plaintext in %v", found)
	}

	v.Mount()
	want.check(t, "mount", plainState(t, v.Dir))
	out := filepath.Join(scratch(t), "out")
	export := []string{"export", "--key-file", v.KeyFile, v.Store, out}
	fails(t, 4, "mounted", export...)
	v.Unmount()
	testenv.Tdefs(t, export...)
	want.check(t, "export", plainState(t, out))
	fails(t, 1, "not empty", export...)

	pg.Data = out
	must(t, pg.Checksums())
	must(t, pg.Start("fsync=off"))
	if got := testenv.SQL(t, pg, query); got != rows {
		t.Errorf("got rows %s, want %s", got, rows)
	}
	fails(t, 4, "PostgreSQL is running", export...)
}

func mustNotStart(t *testing.T, pg *pgcluster.Cluster) {
	t.Helper()
	if err := pg.Start(); err == nil {
		t.Fatalf("PostgreSQL started in %s", pg.Data)
	}
}

func TestHalfDoneClusterCannotStart(t *testing.T) {
	testenv.NeedRoot(t)
	dir := scratch(t)
	k := newTask(t, "move", dir, dir)
	pg := testenv.Postgres(t, 15, k.Plain)
	must(t, pg.Init("--no-sync", "--wal-segsize=1"))
	uid, gid, err := pgcluster.Owner()
	must(t, err)

	// A crashed cluster moves too, and recovers afterwards.
	must(t, pg.Start("fsync=off"))
	testenv.SQL(t, pg, "create table t as select 42 as answer")
	must(t, pg.Kill())

	for _, k.Op = range []string{"move", "export"} {
		k.interrupt(t, "published", 300)
		mustNotStart(t, pg)
		// Not even after the chown with which a container's entry point begins.
		must(t, filepath.Walk(k.Plain, func(path string, _ os.FileInfo, err error) error {
			if strings.Contains(path, exportJournal) {
				return err
			}
			return errors.Join(err, os.Lchown(path, uid, gid))
		}))
		mustNotStart(t, pg)
		if _, err := pg.Run("initdb", "--no-sync"); err == nil {
			t.Fatal("initdb took the half-filled directory")
		}
		must(t, k.run(Options{batchFiles: batchFiles}))
	}
	must(t, pg.Start("fsync=off"))
	if got := testenv.SQL(t, pg, "select answer from t"); got != "42" {
		t.Errorf("got %q", got)
	}
}

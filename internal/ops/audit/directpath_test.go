package audit

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/lease"
)

func TestDirectPath(t *testing.T) {
	if !blockcipher.Hardware() {
		testenv.Missing(t, "the direct path needs hardware AES")
	}
	library := filepath.Join(testenv.TempDir(t), lease.Library)
	testenv.Run(t, "cp", testenv.Library(t), library)
	v := testenv.MountedVolume(t, "--owner", "postgres")
	archive := testenv.MountedVolume(t, "--owner", "postgres") // it gains nothing from the direct path
	pg := testenv.Postgres(t, 15, v.Path("pg"))
	testenv.Must(t, pg.Init("--no-sync", "--wal-segsize=1"))
	configure(t, filepath.Join(pg.Data, "postgresql.conf"), "archive_mode = on", "archive_command = 'cp %p "+archive.Dir+"/%f'")

	check := func(want ...string) {
		t.Helper()
		report, err := Run(t.Context(), Options{DataDir: pg.Data})
		testenv.Must(t, err)
		got := slices.DeleteFunc(report.Findings, func(f Finding) bool { return f.Check != directCheck })
		if !slices.EqualFunc(got, want, func(f Finding, text string) bool { return strings.Contains(string(f.Level)+" "+f.Message, text) }) {
			t.Errorf("got %+v, want %q", got, want)
		}
	}
	restart := func(env ...string) {
		if pg.Running() {
			testenv.Must(t, pg.Stop())
		}
		pg.ServerEnv = env
		testenv.Must(t, pg.Start())
	}
	withoutFlag := "warning " + v.Dir + " is mounted without --preload"
	const withoutLibrary = "warning the server has not loaded"

	check() // it is stopped
	restart()
	check(withoutFlag, withoutLibrary)
	restart("LD_PRELOAD=" + library)
	check(withoutFlag)

	testenv.Must(t, pg.Stop())
	v.Unmount()
	v.Mount("--preload")
	restart()
	check(withoutLibrary)
	restart("LD_PRELOAD=" + library)
	check("ok the direct path is set up")
	testenv.Must(t, os.Remove(library))
	check("has since been replaced")
}

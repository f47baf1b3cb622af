package audit

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/pgcluster"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// checkAdviceOnRestarts asks a running server which settings need a restart.
func checkAdviceOnRestarts(t *testing.T, pg *pgcluster.Cluster) {
	t.Helper()
	for _, rule := range rules {
		context := testenv.SQL(t, pg, "SELECT context FROM pg_settings WHERE name = '"+rule.name+"'")
		if context == "" || (context == "postmaster") != (rule.apply == restart) {
			t.Errorf("the audit says to %s for %s, whose context is %q", rule.apply, rule.name, context)
		}
	}
}

func TestReportAndOldArchives(t *testing.T) {
	disk, farDisk := plainDisk(t), plainDisk(t)
	v := volumeOn(t, disk)
	pg := testenv.Postgres(t, 15, v.Path("pg"))
	testenv.Must(t, pg.Init("--no-sync", "--wal-segsize=1"))
	conf := filepath.Join(pg.Data, "postgresql.conf")
	configure(t, conf, "logging_collector = on")

	t.Run("report", func(t *testing.T) {
		report := audit(t, pg.Data)
		expect(t, report)
		if len(report.Volumes) != 1 || report.Host == "" || report.Time.IsZero() || len(report.Limits) == 0 {
			t.Fatalf("incomplete: %+v", report)
		}
		if got := report.Volumes[0]; got.Store != v.Store || got.KeyCreated.IsZero() || !got.LastRotation.IsZero() ||
			!slices.Equal(got.Holds, []string{"the data directory", "the WAL", "the log directory"}) {
			t.Errorf("a new volume: %+v", got)
		}

		testenv.Tdefs(t, "key", "add", "--key-file", v.KeyFile, "--recovery", "--name", "paper", v.Store)
		testenv.Tdefs(t, "key", "rotate", "--key-file", v.KeyFile, v.Store)
		got := audit(t, pg.Data).Volumes[0]
		if len(got.Slots) != 2 || len(got.Generations) != 2 || got.Generations[0].Files < 500 || !got.LastRotation.Equal(got.Generations[1].Created) {
			t.Errorf("after a rotation: %+v", got)
		}
		text := testenv.TryTdefs(t, "audit", pg.Data).Stdout
		for _, want := range []string{"aes-256-xts", "paper (recovery)", "(retired)", "0 days ago", "are stored in the clear", "unsafe settings: 0"} {
			if !strings.Contains(text, want) {
				t.Errorf("the text lacks %q:\n%s", want, text)
			}
		}
	})

	t.Run("old archives", func(t *testing.T) {
		const name = "000000010000000000000001"
		segments, _ := filepath.Glob(filepath.Join(pg.Data, "pg_wal", "0*"))
		archive := func(script string, dir ...string) string {
			path := mkdir(t, dir...)
			testenv.Run(t, "sh", "-ec", script, "sh", segments[0], filepath.Join(path, name))
			return path
		}
		const plain, zipped = `cp "$1" "$2"`, `gzip <"$1" >"$2.gz"`
		const stranger = plain + `; printf stranger | dd of="$2" bs=1 seek=24 conv=notrunc`
		overridden, commented, restored := archive(plain, farDisk, "old wal"), archive(zipped, farDisk, "older"), archive(stranger, farDisk, "upgraded")
		encrypted := archive(`openssl enc -aes-256-ctr -k secret -in "$1" -out "$2"`, farDisk, "encrypted")
		beside := archive(zipped, mkdir(t, disk, "backups"), "wal")
		archive(stranger, disk, "another cluster")
		archive(plain, v.Dir, "safe")
		configure(t, conf, "archive_mode = on", `archive_command = 'cp %p "`+overridden+`/%f"'`,
			"#archive_command = 'gzip <%p >"+commented+"/%f.gz'", "#archive_command = 'encrypt %p "+encrypted+"/%f'", "include_dir 'conf.d'")
		testenv.Must(t, os.WriteFile(filepath.Join(mkdir(t, pg.Data, "conf.d"), "tdefs.conf"),
			[]byte("archive_command = 'cp %p "+v.Path("safe")+"/%f'\r\nRestore_Command 'cp "+restored+"/%f $TARGET'"), 0o644))

		leaks := []string{"leak old_archive " + overridden, "leak old_archive " + commented, "leak old_archive " + restored, "leak old_archive " + beside}
		expect(t, audit(t, pg.Data), leaks...)
		configure(t, conf, "archive_mode = off")
		expect(t, audit(t, pg.Data), leaks...)

		for _, dir := range []string{overridden, commented, restored, beside} {
			testenv.Run(t, "find", dir, "-type", "f", "-delete")
		}
		expect(t, audit(t, pg.Data))
	})
}

// With the earlier key gone, only the key log knows of the rotation.
func TestRotationIsReportedAfterAPrune(t *testing.T) {
	v := testenv.NewVolume(t)
	testenv.Tdefs(t, "key", "rotate", "--key-file", v.KeyFile, v.Store)
	testenv.Tdefs(t, "key", "prune", "--yes", "--key-file", v.KeyFile, v.Store)
	testenv.TryTdefs(t, "key", "rotate", "--key-file", testenv.NewKeyFile(t), v.Store)
	got := new(auditor).describeVolume(t.Context(), v.Store)
	if len(got.Generations) != 1 || got.LastRotation.IsZero() || got.RotatedBy == "" || got.KeyLog.FailedUnlocks != 1 {
		t.Errorf("got %+v", got)
	}
}

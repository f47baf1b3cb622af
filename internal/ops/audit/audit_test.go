package audit

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/pgcluster"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// audit runs the command, checks that its exit code fits its report, and
// returns the report without what depends on the machine, such as the direct
// path, which needs hardware AES and has a test of its own.
func audit(t *testing.T, args ...string) Report {
	t.Helper()
	result := testenv.TryTdefs(t, append([]string{"audit", "--json"}, args...)...)
	var report Report
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		t.Fatalf("%v in:\n%s", err, result.Output())
	}
	want := 0
	if report.Count(Leak)+report.Count(Unsafe) > 0 {
		want = 5
	}
	if result.Code != want {
		t.Errorf("exit code %d, want %d for:\n%s", result.Code, want, result.Output())
	}
	for _, f := range report.Findings {
		if (f.Fix == "") != (f.Level == OK) {
			t.Errorf("every finding but a good one must say how to fix it: %+v", f)
		}
	}
	report.Findings = slices.DeleteFunc(report.Findings, func(f Finding) bool {
		return f.Check == "swap" || f.Check == "core_dump" || f.Check == directCheck
	})
	return report
}

// expect checks that the findings other than good ones are exactly want, each
// given as "level check" or "level check path".
func expect(t *testing.T, report Report, want ...string) {
	t.Helper()
	var got []string
	for _, f := range report.Findings {
		if f.Level != OK {
			got = append(got, strings.TrimSpace(fmt.Sprint(f.Level, " ", f.Check, " ", f.Path)))
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("findings:\n%s\nwant:\n%s\nreport: %+v", strings.Join(got, "\n"), strings.Join(want, "\n"), report)
	}
}

// plainDisk returns a directory that is certainly not encrypted, whatever the
// machine's own disks are.
func plainDisk(t *testing.T) string { return testenv.LoopFS(t, loopfs.Ext4, 512<<20).Dir }

func volumeOn(t *testing.T, disk string) *testenv.Volume {
	v := testenv.NewVolumeAt(t, filepath.Join(disk, "store"), "--owner", "postgres")
	v.Mount()
	return v
}

func mkdir(t *testing.T, parts ...string) string {
	dir := filepath.Join(parts...)
	testenv.Must(t, pgcluster.Mkdir(dir))
	return dir
}

func configure(t *testing.T, file string, settings ...string) {
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_APPEND, 0)
	testenv.Must(t, err)
	_, err = fmt.Fprintln(f, strings.Join(settings, "\n"))
	testenv.Must(t, err)
	testenv.Must(t, f.Close())
}

// Rows turn up in the clear in a linked pg_wal, a tablespace, the WAL archive
// and the server log. The audit must name each place; once its advice has been
// followed, it must find nothing, and the disk must hold no row.
func TestEveryLeakIsFoundAndCanBeFixed(t *testing.T) {
	const marker = "a-row-that-must-stay-secret"
	disk := plainDisk(t)
	v := volumeOn(t, disk)
	wal, space, archive, logs := mkdir(t, disk, "wal"), mkdir(t, disk, "space"), mkdir(t, disk, "wal archive"), mkdir(t, disk, "logs")
	pg := testenv.Postgres(t, 15, v.Path("pg"))
	testenv.Must(t, pg.Init("--no-sync", "--wal-segsize=1", "--waldir", wal))
	conf := filepath.Join(pg.Data, "postgresql.conf")
	configure(t, conf, "logging_collector = on", "log_directory = '"+logs+"'",
		"archive_mode = on", `archive_command = 'cp %p "`+archive+`/%f"'`)

	writeRows := func() {
		testenv.SQL(t, pg, "INSERT INTO secrets VALUES ('"+marker+"'); CHECKPOINT")
		if _, err := pg.SQL("SELECT '" + marker + "'::int"); err == nil {
			t.Fatal("the statement that is to be logged did not fail")
		}
		segment := testenv.SQL(t, pg, "SELECT pg_walfile_name(pg_switch_wal())")
		testenv.Eventually(t, "the archiving of "+segment, func() bool {
			return testenv.SQL(t, pg, "SELECT last_archived_wal >= '"+segment+"' FROM pg_stat_archiver") == "t"
		})
	}
	testenv.Must(t, pg.Start())
	testenv.SQL(t, pg, "CREATE TABLESPACE space LOCATION '"+space+"'; CREATE TABLE secrets (row text) TABLESPACE space")
	link := filepath.Join(pg.Data, "pg_tblspc", testenv.SQL(t, pg, "SELECT oid FROM pg_tablespace WHERE spcname = 'space'"))
	writeRows()
	for _, dir := range []string{wal, space, archive, logs} {
		testenv.Eventually(t, "a row in the clear in "+dir, func() bool { return len(testenv.FindMarker(t, dir, marker)) > 0 })
	}
	leaks := []string{"leak pg_wal " + wal, "leak tablespace " + space, "leak archive " + archive, "leak log " + logs}
	running := audit(t, pg.Data)
	expect(t, running, leaks...)
	testenv.Must(t, pg.Stop())
	stopped := audit(t, pg.Data)
	expect(t, stopped, leaks...)
	if !running.Running || stopped.Running || stopped.Version != "15" {
		t.Errorf("wrong state in %+v or %+v", running, stopped)
	}
	text := testenv.TryTdefs(t, "audit", pg.Data)
	if text.Code != 5 || !strings.Contains(text.Stdout, "leak     the WAL, "+wal+", is not on a tdefs mount\n         fix: ") {
		t.Errorf("exit code %d with:\n%s", text.Code, text.Output())
	}

	for from, link := range map[string]string{wal: filepath.Join(pg.Data, "pg_wal"), space: link} {
		testenv.Run(t, "mv", from, v.Dir)
		testenv.Run(t, "ln", "-sfn", v.Path(filepath.Base(from)), link)
	}
	testenv.Run(t, "rm", "-r", archive, logs)
	configure(t, conf, "log_directory = 'log'", "archive_command = 'cp %p "+mkdir(t, v.Dir, "archive")+"/%f'")
	testenv.Must(t, pg.Start())
	writeRows()
	expect(t, audit(t, pg.Data))
	testenv.Must(t, pg.Stop())
	if found := testenv.FindMarker(t, disk, marker); len(found) > 0 {
		t.Errorf("the audit found nothing, but rows are in the clear in %q", found)
	}

	t.Run("links and mounts made by hand", func(t *testing.T) {
		temp, stats := mkdir(t, disk, "temp"), filepath.Join(pg.Data, "pg_stat_tmp")
		testenv.Run(t, "ln", "-sfn", temp, filepath.Join(pg.Data, "base", "pgsql_tmp"))
		testenv.Must(t, os.Symlink(pg.Data, filepath.Join(pg.Data, "base", "loop")))
		testenv.Must(t, os.Symlink("/etc/passwd", filepath.Join(pg.Data, "server.crt")))
		testenv.Run(t, "mount", "-t", "tmpfs", "tmpfs", stats)
		configure(t, conf, "archive_command = 'upload --password=hunter2 %p'", "log_destination = 'stderr, syslog'")
		report := audit(t, pg.Data)
		expect(t, report, "leak link "+temp, "warning link "+stats, "warning archive", "warning log")
		if strings.Contains(fmt.Sprint(report), "hunter2") {
			t.Error("the report quotes archive_command")
		}
	})
}

func TestUnsafeSettings(t *testing.T) {
	for _, major := range []int{15, 18} {
		t.Run(fmt.Sprint(major), func(t *testing.T) {
			pg := testenv.Postgres(t, major, filepath.Join(plainDisk(t), "pg"))
			testenv.Must(t, pg.Init("--no-sync"))
			_, err := pg.Run("pg_checksums", "--disable", "--no-sync")
			testenv.Must(t, err)
			configure(t, filepath.Join(pg.Data, "postgresql.conf"), "Full_Page_Writes = 'No'", "logging_collector = on")
			configure(t, filepath.Join(pg.Data, "postgresql.auto.conf"), "recovery_init_sync_method = SYNCFS")
			always := []string{
				"leak data_directory " + pg.Data, "leak pg_wal " + pg.Data + "/pg_wal", "leak log " + pg.Data + "/log",
				"unsafe full_page_writes", "unsafe recovery_init_sync_method", "unsafe data_checksums",
			}
			expect(t, audit(t, "--bindir", pg.Bin, pg.Data), always...)

			// A running server shows where its programs are, and its command line counts.
			testenv.Must(t, pg.Start("fsync=off"))
			expect(t, audit(t, pg.Data), append(always, "unsafe fsync")...)
			checkAdviceOnRestarts(t, pg)

			// After a crash, postmaster.pid remains.
			testenv.Must(t, pg.Kill())
			configure(t, filepath.Join(pg.Data, "postgresql.conf"), "this is no setting")
			if report := audit(t, pg.Data); report.Running || !slices.ContainsFunc(report.Findings, func(f Finding) bool {
				return f.Level == Warning && f.Check == "settings"
			}) {
				t.Errorf("want a stopped cluster whose settings are unknown, got %+v", report)
			}
		})
	}
}

func TestDebianLayout(t *testing.T) {
	testenv.NeedProgram(t, "pg_createcluster")
	disk := plainDisk(t)
	v := volumeOn(t, disk)
	root, logs, sockets := mkdir(t, disk, "etc"), mkdir(t, disk, "logs"), mkdir(t, disk, "run")
	// pg_ctlcluster uses these whatever it is told; the test has a mount namespace of its own.
	for _, dir := range []string{"/run", "/var/log"} {
		testenv.Run(t, "mount", "-t", "tmpfs", "tmpfs", dir)
		t.Cleanup(func() { testenv.Run(t, "umount", "--lazy", dir) })
	}
	t.Setenv("PG_CLUSTER_CONF_ROOT", root)
	t.Setenv("LC_ALL", "C")
	data, log, conf := v.Path("pg"), filepath.Join(logs, "server.log"), filepath.Join(root, "15", "shop", "postgresql.conf")
	testenv.Run(t, "pg_createcluster", "15", "shop", "--datadir", data, "--logfile", log, "--socketdir", sockets,
		"--port", "5432", "--pgoption", "listen_addresses=", "--pgoption", "ssl=off", "--", "--data-checksums", "--no-sync")
	// Another cluster's configuration, which sorts first.
	other := filepath.Join(mkdir(t, root, "15", "other"), "postgresql.conf")
	testenv.Must(t, os.WriteFile(other, []byte("fsync = off\ndata_directory = '"+logs+"'\n"), 0o644))

	report := audit(t, data)
	expect(t, report, "leak log "+log)
	if report.ConfigFile != conf {
		t.Errorf("found %s, want %s", report.ConfigFile, conf)
	}

	testenv.Run(t, "pg_ctlcluster", "15", "shop", "start")
	t.Cleanup(func() { testenv.Try(t, "pg_ctlcluster", "--mode", "immediate", "15", "shop", "stop") })
	expect(t, audit(t, data), "leak log "+log)
	testenv.Run(t, "pg_conftool", "15", "shop", "set", "logging_collector", "on")
	expect(t, audit(t, data), "leak log "+log) // until the restart
	testenv.Run(t, "pg_ctlcluster", "15", "shop", "restart")
	expect(t, audit(t, data))
	testenv.Run(t, "pg_ctlcluster", "15", "shop", "stop")

	t.Setenv("PG_CLUSTER_CONF_ROOT", logs)
	expect(t, audit(t, data)) // by postmaster.opts
	testenv.Must(t, os.Remove(filepath.Join(data, "postmaster.opts")))
	expect(t, audit(t, data), "warning settings")
	expect(t, audit(t, "--config-file", conf, data))

	t.Run("bad input", func(t *testing.T) {
		for want, args := range map[string][]string{
			"this is a configuration directory": {filepath.Dir(conf)},
			"this is a store":                   {v.Store},
			"mount that first":                  {sockets},
			"no such directory":                 {filepath.Join(disk, "absent")},
			"not a directory":                   {conf},
			"configures the cluster in " + logs: {"--config-file", other, data},
			"absent.conf":                       {"--config-file", "absent.conf", data},
			"no postgres of PostgreSQL 15":      {"--bindir", logs, data},
		} {
			if r := testenv.TryTdefs(t, append([]string{"audit"}, args...)...); r.Code != 1 || !strings.Contains(r.Stderr, want) {
				t.Errorf("audit %q: exit code %d, want 1 and %q in:\n%s", args, r.Code, want, r.Output())
			}
		}
	})
}

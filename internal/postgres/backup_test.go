package postgres

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestLeftOut(t *testing.T) {
	for name, want := range map[string]bool{
		"v/pg/postmaster.pid": true, "v/pg/backup_label": true, "v/pg/pg_wal/00000001": true, "v/pg/pg_replslot/a": true,
		"v/pg/base/pgsql_tmp": true, "v/space/PG_15_202209061/pgsql_tmp": true, "v/pg/base/5/pg_internal.init.812": true,

		"v/pg": false, "v/pg/pg_wal": false, "v/pg/base/5/1259": false, "v/pg/pg_xact/0000": false, "v/pg/backup_label.old": false,
		"v/archive/pg_wal/00000001": false, "v/other/postmaster.pid": false, "v/pg/log/postmaster.pid": false, "v/pgsql_tmp": false,
	} {
		if got := LeftOut("v/pg", name); got != want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestIsRelation(t *testing.T) {
	for name, want := range map[string]bool{
		"pg/base/5/16384": true, "pg/base/5/16384.12": true, "pg/global/1260_vm": true, "s/PG_18_202506291/5/16390_fsm": true,
		"pg/pg_xact/0000": false, "pg/pg_multixact/members/0000": false, "pg/global/pg_control": false, "pg/base/5/pg_filenode.map": false,
	} {
		if got := IsRelation(name); got != want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestTablespaceMap(t *testing.T) {
	const text = "16384 /a b\n16385 /c\\\\d\\\ne\\\r\xff\\\\\n"
	want := []Tablespace{{"16384", "/a b"}, {"16385", "/c\\d\ne\r\xff\\"}}
	if got, err := ParseMap(text); err != nil || !slices.Equal(got, want) || FormatMap(got) != text {
		t.Errorf("got %q, %v", got, err)
	}
	for _, bad := range []string{"16384 /cut short", "../x /a\n", "16384\n", "16384 /a\\\n"} {
		if got, err := ParseMap(bad); err == nil {
			t.Errorf("%q gives %q", bad, got)
		}
	}
}

func TestArchived(t *testing.T) {
	const earlier, last, later = "000000010000000000000008", "000000010000000000000009", "00000001000000000000000A"
	for names, want := range map[string]bool{
		"":                           true, // archived, and then removed
		last:                         false,
		last + " " + last + ".ready": false,
		last + " " + last + ".done " + later + ".ready":                true,
		last + " " + last + ".done " + earlier + ".ready":              false,
		last + " " + last + ".done " + last + ".00000028.backup.ready": false,
	} {
		dir := t.TempDir()
		err := os.Mkdir(dir+"/archive_status", 0o700)
		for name := range strings.FieldsSeq(names) {
			if name != last {
				name = "archive_status/" + name
			}
			err = errors.Join(err, os.WriteFile(dir+"/"+name, nil, 0o600))
		}
		if got, gotErr := archived(dir, last); got != want || err != nil || gotErr != nil {
			t.Errorf("%s: got %v, %v, %v", names, got, err, gotErr)
		}
	}
	if done, err := archived(t.TempDir(), last); done || err == nil {
		t.Errorf("an unmounted volume gives %v, %v", done, err)
	}
}

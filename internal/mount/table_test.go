package mount

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	table, err := Parse(`20 1 8:1 / /srv rw shared:1 master:2 - tmpfs  rw
31 20 0:52 /sub /srv/a\040-\040b\012c ro,nosuid - fuse.tdefs /st\134040ore` + "\u00a0" + `x rw,user_id=0
32 31 0:53 / /srv/a\040-\040b\012c rw - ext4 /dev/top rw
33 20 0:54 / ` + strings.Repeat("/deep", 20000) + ` rw - tmpfs none rw
`)
	if err != nil {
		t.Fatal(err)
	}
	want := Entry{
		ID: 31, Minor: 52, Root: "/sub", Point: "/srv/a - b\nc", Options: []string{"ro", "nosuid"},
		Type: Type, Source: "/st\\040ore\u00a0x", SuperOptions: []string{"rw", "user_id=0"},
	}
	if got := table.OfStore(want.Source); !reflect.DeepEqual(got, Table{want}) || !want.ReadOnly() {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if top, _ := table.At(want.Point); top.ID != 32 {
		t.Errorf("the topmost mount is %d, want 32", top.ID)
	}
	if _, err := Parse("20 1 8:1 / /srv rw\n"); err == nil {
		t.Error("a line without a type was accepted")
	}
}

func TestPeers(t *testing.T) {
	table, err := Parse(`1 0 8:1 / /a rw shared:7 - ext4 /dev/a rw
2 0 8:1 / /peer rw master:3 shared:7 - ext4 /dev/a rw
3 0 8:1 / /slave rw master:7 - ext4 /dev/a rw
4 0 8:1 / /other rw shared:70 - ext4 /dev/a rw
5 0 8:1 / /private rw - ext4 /dev/a rw
`)
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range table[1:] {
		if got := table[0].IsPeer(m); got != (m.Point == "/peer") {
			t.Errorf("IsPeer of %s is %t", m.Point, got)
		}
	}
	if table[2].IsPeer(table[4]) {
		t.Error("two mounts with no peer group are peers")
	}
}

func TestContainingFollowsLinks(t *testing.T) {
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink("/proc/self", link); err != nil {
		t.Fatal(err)
	}
	if m, err := Containing(link + "/status"); err != nil || m.Type != "proc" {
		t.Errorf("got %+v, %v; want proc", m, err)
	}
}

func TestWithin(t *testing.T) {
	for paths, want := range map[[2]string]bool{
		{"/a", "/a"}: true, {"/a/b", "/a"}: true, {"/a", "/"}: true, {"/ab", "/a"}: false, {"/a", "/a/b"}: false,
	} {
		if Within(paths[0], paths[1]) != want {
			t.Errorf("Within%q is not %t", paths, want)
		}
	}
}

package audit

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestArchiveDestinations(t *testing.T) {
	for _, c := range []struct {
		script     string
		dirs       []string
		understood bool
	}{
		{"", nil, true},
		{"/bin/true", nil, true},
		{"cp %p /dev/null", nil, true},
		{"cp %p /a/%f", []string{"/a"}, true},
		{"cp %p /a/", []string{"/a"}, true},
		{"cp -t /a %p", []string{"/a"}, true},
		{"cp %p ../a/wal-%f", []string{"../a"}, true},
		{`test ! -f '/a b/%f' && cp "%p" /a\ b/%f`, []string{"/a b"}, true},
		{"cp %p /100%%/%f 2>/tmp/errors", []string{"/100%"}, true},
		{"cp %p /a/%f >/dev/null 2>&1; cp %p /b/%f", []string{"/a", "/b"}, true},
		{"mountpoint -q /a && cp %p /a/%f.tmp && sync /a/%f.tmp && mv /a/%f.tmp /a/%f || exit 1", []string{"/a"}, true},
		{"gzip <%p >/a/%f.gz", []string{"/a"}, true},
		{"cat %p | xz > /a/%f.xz", []string{"/a"}, true},
		{"zstd -q %p -o /a/%f.zst", []string{"/a"}, true},
		{"lz4 -q %p /a/%f.lz4", []string{"/a"}, true},
		{"dd if=%p of=/a/%f conv=fsync", []string{"/a"}, true},
		{"rsync -a %p /a:b/%f", []string{"/a:b"}, true},
		{"tdefs-archive-wal %p /a", []string{"/a"}, true},

		{"rsync -a %p backup:/a/%f", nil, false},
		{"gzip < %p | age -r key > /a/%f", nil, false},
		{"age -r key %p | gzip > /a/%f", nil, false},
		{"pgbackrest --stanza=main archive-push %p", nil, false},
		{"cp %p /a/%f && upload %p", []string{"/a"}, false},
		{"cd /a && cp /pg/%p %f", nil, false},
		{"cp %p $ARCHIVE/%f", nil, false},
		{`cp %p "/a/$(date +%%F)"`, nil, false},
		{"cp %p ~/a/%f", nil, false},
		{"cp %p '/a/%f", nil, false},
	} {
		dirs, understood := archiveDestinations(c.script)
		if !slices.Equal(dirs, c.dirs) || understood != c.understood {
			t.Errorf("%s: got %q, %v; want %q, %v", c.script, dirs, understood, c.dirs, c.understood)
		}
	}
}

func FuzzArchiveDestinations(f *testing.F) {
	f.Add(`test ! -f '/a b/%f' && gzip <"%p" 2>&1 | dd of=/a\ b/%f`)
	f.Fuzz(func(t *testing.T, script string) {
		if dirs, _ := archiveDestinations(script); slices.Contains(dirs, "") {
			t.Errorf("%q gives an empty destination", script)
		}
	})
}

// Swap belongs to the whole machine, so these tests describe it rather than
// turn it on.
func TestSwap(t *testing.T) {
	file := filepath.Join(t.TempDir(), "swap file")
	testenv.Must(t, os.WriteFile(file, nil, 0o600))
	var stat unix.Statx_t
	testenv.Must(t, unix.Statx(unix.AT_FDCWD, file, 0, 0, &stat))
	disk, listed := devicePath(stat.Dev_major, stat.Dev_minor), strings.ReplaceAll(file, " ", `\040`)

	for name, c := range map[string]struct {
		area  string
		files map[string]string
		want  Level
	}{
		"none":            {"", nil, OK},
		"plain disk":      {listed, map[string]string{disk + "/dev": ""}, Leak},
		"LUKS":            {listed, map[string]string{disk + "/dm/uuid": "CRYPT-LUKS2-1-root\n"}, OK},
		"random key":      {listed, map[string]string{disk + "/dm/uuid": "CRYPT-PLAIN-swap\n"}, OK},
		"integrity alone": {listed, map[string]string{disk + "/dm/uuid": "CRYPT-INTEGRITY-swap\n"}, Leak},
		"LVM on LUKS":     {listed, map[string]string{disk + "/dm/uuid": "LVM-1", disk + "/slaves/dm-0/dm/uuid": "CRYPT-LUKS2-1"}, OK},
		"half on LUKS":    {listed, map[string]string{disk + "/slaves/dm-0/dm/uuid": "CRYPT-LUKS2-1", disk + "/slaves/sdb/dev": ""}, Leak},
		"unknown device":  {listed, nil, Warning},
		"out of sight":    {listed + "-absent", nil, Warning},
		"zram":            {"/dev/zram0", map[string]string{"sys/block/zram0/backing_dev": "none\n"}, OK},
		"zram on a disk":  {"/dev/zram0", map[string]string{"sys/block/zram0/backing_dev": "/dev/sdb\n"}, Warning},
	} {
		table := "Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n"
		if c.area != "" {
			table += c.area + "   file\t\t1024\t\t0\t\t-2\n"
		}
		a := auditor{system: systemWith(c.files, "proc/swaps", table)}
		a.checkSwap()
		if len(a.findings) != 1 || a.findings[0].Level != c.want {
			t.Errorf("%s: got %+v, want one finding of level %s", name, a.findings, c.want)
		}
	}
}

func systemWith(files map[string]string, name, text string) fs.FS {
	system := fstest.MapFS{name: {Data: []byte(text)}}
	for name, text := range files {
		system[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return system
}

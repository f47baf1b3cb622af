package enginetest

import (
	"archive/tar"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

const (
	image    = "localhost/tdefs-postgres"
	dataDir  = "/var/lib/postgresql/data"
	debianPG = "/usr/lib/postgresql/15"
)

// imageSettings are the arguments that give the imported archive the official image's settings.
var imageSettings = []string{
	"--change", "ENV PATH=" + debianPG + "/bin:/usr/bin:/bin",
	"--change", "ENV PGDATA=" + dataDir,
	"--change", `ENTRYPOINT ["/entrypoint.sh"]`,
	"--change", `CMD ["postgres"]`,
}

// buildImage writes the root file system of a PostgreSQL image as a tar archive.
func buildImage(t *testing.T, path string) {
	testenv.NeedPostgres(t, 15)
	programs := []string{
		"/bin/sh", "/bin/chmod", "/bin/chown", "/bin/mkdir", "/bin/cat", "/bin/sleep",
		"/usr/bin/find", "/usr/bin/id", "/usr/bin/locale", "/usr/bin/setpriv", "/usr/bin/stat",
		debianPG + "/bin/postgres", debianPG + "/bin/initdb", debianPG + "/bin/psql",
		debianPG + "/lib/plpgsql.so", debianPG + "/lib/dict_snowball.so",
	}
	files := slices.Clone(programs)
	for _, match := range regexp.MustCompile(`(/\S+) \(0x`).FindAllStringSubmatch(testenv.Run(t, "ldd", append(programs, testenv.Library(t))...), -1) {
		files = append(files, match[1])
	}
	shared := testenv.Run(t, "find", "/usr/share/postgresql/15", "-name", "man", "-prune", "-o", "-xtype", "f", "-print")
	files = append(files, strings.Fields(shared)...)
	if _, err := os.Stat("/usr/share/zoneinfo/UTC"); err == nil {
		files = append(files, "/usr/share/zoneinfo/UTC")
	}
	slices.Sort(files)

	out, err := os.Create(path)
	testenv.Must(t, err)
	archive := imageArchive{t, tar.NewWriter(out), map[string]bool{"/": true}}
	for _, file := range slices.Compact(files) {
		archive.copy(file, file)
	}
	archive.copy("/entrypoint.sh", "testdata/entrypoint.sh")
	archive.file("/etc/passwd", []byte("root:x:0:0::/root:/bin/sh\npostgres:x:999:999::/var/lib/postgresql:/bin/sh\n"))
	archive.file("/etc/group", []byte("root:x:0:\npostgres:x:999:\n"))
	archive.dir("/var/run/postgresql", 0o1777, 999)
	archive.dir(dataDir, 0o1777, 999)
	testenv.Must(t, archive.w.Close())
	testenv.Must(t, out.Close())
}

type imageArchive struct {
	t    *testing.T
	w    *tar.Writer
	dirs map[string]bool // those already written
}

func (a imageArchive) dir(path string, mode int64, owner int) {
	if a.dirs[path] {
		return
	}
	a.dirs[path] = true
	a.dir(filepath.Dir(path), 0o755, 0)
	testenv.Must(a.t, a.w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: path[1:], Mode: mode, Uid: owner, Gid: owner}))
}

func (a imageArchive) file(path string, content []byte) {
	a.dir(filepath.Dir(path), 0o755, 0)
	testenv.Must(a.t, a.w.WriteHeader(&tar.Header{Name: path[1:], Mode: 0o755, Size: int64(len(content))}))
	_, err := a.w.Write(content)
	testenv.Must(a.t, err)
}

func (a imageArchive) copy(path, from string) {
	content, err := os.ReadFile(from)
	testenv.Must(a.t, err)
	a.file(path, content)
}

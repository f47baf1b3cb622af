package backup

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/progress"
)

// A changingFile answers its reads from content.
type changingFile struct {
	cryptfile.Backing
	content reads
}

func (f *changingFile) ReadAt(p []byte, offset int64) (int, error) {
	return f.content.ReadAt(p, offset)
}
func (f *changingFile) Size() (int64, error) { return 0, nil }

func TestTornReadOfATableWithoutChecksumsIsRepeated(t *testing.T) {
	const table = "base/5/16384"
	dir := t.TempDir()
	root, err := os.OpenRoot(dir)
	testenv.Must(t, err)
	defer root.Close() //nolint:errcheck // only a directory
	testenv.Must(t, root.MkdirAll("store/data/base/5", 0o700))
	c := &creation{CreateOptions: CreateOptions{Meter: new(progress.Meter), Warn: func(string) {}}, out: &output{Root: root, anyOwner: true}}
	sc := &storeCopy{creation: c, source: &source{dir: "store"}}
	e := &entry{Path: Name(sc.source.data(table)), Type: regular, Mode: 0o600}
	testenv.Must(t, sc.copyFile(t.Context(), e, &changingFile{content: reads{"new old", "new new"}}, &unix.Stat_t{Size: 7}))
	if got, err := root.ReadFile(string(e.Path)); err != nil || string(got) != "new new" {
		t.Errorf("the copy holds %q, %v", got, err)
	}
}

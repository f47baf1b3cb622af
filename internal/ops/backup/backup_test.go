package backup

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/daemon/attest"
	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/store"
)

// The commands themselves are tested with PostgreSQL, in internal/dev/e2e.
func TestMain(m *testing.M) { testenv.Main(m) }

func sampleManifest(t testing.TB) (*manifest, []byte) {
	m := &manifest{header: header{Volumes: []Volume{{Store: "/srv/a b"}}, DataDir: "."}, entries: []*entry{
		{Path: "store", Type: directory, Mode: 0o700},
		{Path: "store/\xff\n%2F\"", Type: regular, Size: 1 << 40, SHA256: digest{1}, UID: 1<<32 - 2, Modified: -1},
		{Path: "store/link", Type: symlink, Target: "../\x01"},
	}}
	var text bytes.Buffer
	testenv.Must(t, m.write(&text, func(digest) (attest.Seal, error) { return attest.Seal{MAC: "00"}, nil }))
	return m, text.Bytes()
}

func TestManifestShowsAnyDamage(t *testing.T) {
	m, text := sampleManifest(t)
	if got, err := parseManifest(bytes.NewReader(text)); err != nil || !reflect.DeepEqual(got, m) {
		t.Fatalf("got %+v, %v from\n%s", got, err, text)
	}
	for i := range text {
		flipped := bytes.Clone(text)
		flipped[i] ^= 1 << (i % 8)
		for _, damaged := range [][]byte{flipped, text[:i], append(bytes.Clone(text), text[i:]...)} {
			if _, err := parseManifest(bytes.NewReader(damaged)); err == nil {
				t.Fatalf("this passes:\n%s", damaged)
			}
		}
	}
}

func TestManifestRefusals(t *testing.T) {
	_, text := sampleManifest(t)
	for _, c := range [][3]string{
		{`"store/link"`, `"store/../../etc"`, "outside the backup"},
		{`"store/link"`, `"%2Fetc"`, "outside the backup"},
		{`"store/link"`, `"` + strings.Repeat("a", maxLine) + `"`, "longer than"},
		{`"cluster_volume":0`, `"cluster_volume":1`, "not the header"},
		{`"entries":3`, `"entries":10000001`, "not the header"},
		{`"tdefs_backup":1`, `"tdefs_backup":2`, "later release"},
	} {
		_, err := parseManifest(strings.NewReader(strings.Replace(string(text), c[0], c[1], 1)))
		if err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%.40s: got %v, want %q", c[1], err, c[2])
		}
	}
}

// reads gives another content to each read, and then keeps to the last.
type reads []string

func (r *reads) ReadAt(p []byte, offset int64) (int, error) {
	content := (*r)[0]
	if len(*r) > 1 {
		*r = (*r)[1:]
	}
	return strings.NewReader(content).ReadAt(p, offset)
}

func TestCopyOfAChangingFile(t *testing.T) {
	whole := strings.Repeat("a", chunkSize)
	for name, c := range map[string]struct {
		from  io.ReaderAt
		limit int
		want  string
	}{
		"torn by a write": {steadyReader{&reads{"new old", "new new"}}, 7, "new new"},
		"grown":           {&reads{whole, whole + "bcd"}, chunkSize + 1, whole + "b"},
		"cut, then grown": {&reads{"abc", whole + whole}, 2 * chunkSize, "abc"},
	} {
		var got []byte
		size, _, err := stream(t.Context(), c.from, int64(c.limit), func(piece []byte, _ int64) error {
			got = append(got, piece...)
			return nil
		})
		if err != nil || string(got) != c.want || size != int64(len(got)) {
			t.Errorf("%s: got %d bytes, %.20q, %v", name, size, got, err)
		}
	}
}

// As in a re-key, each file is replaced once, while the directory is walked again and again.
func TestWalkMeetsEachReplacedFileOnce(t *testing.T) {
	const files = 1500
	dir := testenv.LoopFS(t, loopfs.Btrfs, 128<<20).Dir
	testenv.Must(t, os.Mkdir(dir+"/data", 0o700))
	replaceAll := func() (err error) {
		for i := files; i > 0 && err == nil; i-- {
			err = errors.Join(os.WriteFile(dir+"/copy", nil, 0o600), os.Rename(dir+"/copy", fmt.Sprint(dir, "/data/", i)))
		}
		return err
	}
	testenv.Must(t, replaceAll())
	data, err := os.Open(dir + "/data")
	testenv.Must(t, err)
	defer data.Close() //nolint:errcheck // only read

	done := make(chan error, 1)
	go func() { done <- replaceAll() }()
	for len(done) == 0 {
		met := 0
		if err := walk(t.Context(), data, "", func(*store.Entry) error { met++; return nil }); err != nil || met != files {
			t.Errorf("met %d of %d files: %v", met, files, err)
		}
	}
	testenv.Must(t, <-done)
}

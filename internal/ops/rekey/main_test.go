package rekey_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/keys"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var must = testenv.Must

func pattern(seed byte, n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(p)
	return p
}

// command spells a tdefs command on the volume.
func command(v *testenv.Volume, words string) []string {
	return slices.Concat(strings.Fields(words), []string{"--key-file", v.KeyFile, v.Store})
}

// run runs a command on the volume, checks its exit code and returns its output.
func run(t *testing.T, v *testenv.Volume, code int, words string) string {
	t.Helper()
	result := testenv.TryTdefs(t, command(v, words)...)
	if result.Code != code {
		t.Fatalf("tdefs %s exited with %d, want %d:\n%s", words, result.Code, code, result.Output())
	}
	return result.Output()
}

func wantText(t *testing.T, output string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(output, part) {
			t.Errorf("the output lacks %q:\n%s", part, output)
		}
	}
}

type files map[string][]byte

func (f files) write(t *testing.T, v *testenv.Volume) {
	t.Helper()
	for name, content := range f {
		must(t, os.MkdirAll(filepath.Dir(v.Path(name)), 0o755))
		must(t, os.WriteFile(v.Path(name), content, 0o644))
	}
}

func (f files) check(t *testing.T, v *testenv.Volume) {
	t.Helper()
	for name, want := range f {
		if got, err := os.ReadFile(v.Path(name)); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("%s: read %d bytes, %v; want %d others", name, len(got), err, len(want))
		}
	}
}

func keyring(t *testing.T, v *testenv.Volume) *keys.Keyring {
	t.Helper()
	k, err := keys.Load(v.Store + "/keyring.json")
	must(t, err)
	return k
}

// generation returns that of a stored file, or the zero id if it has no header.
func generation(t *testing.T, v *testenv.Volume, name string) keys.ID {
	t.Helper()
	f, err := os.Open(v.Backing(name))
	must(t, err)
	defer func() { must(t, f.Close()) }()
	report, err := cryptfile.Inspect(cryptfile.OS(f), nil)
	must(t, err)
	return report.Header.Generation
}

func (f files) checkCurrent(t *testing.T, v *testenv.Volume) {
	t.Helper()
	current := keyring(t, v).Current()
	for name, content := range f {
		if got := generation(t, v, name); got != current && (len(content) > 0 || got != keys.ID{}) {
			t.Errorf("%s is under generation %s, not %s", name, got, current)
		}
	}
}

func stat(t *testing.T, path string) unix.Stat_t {
	t.Helper()
	var st unix.Stat_t
	must(t, unix.Lstat(path, &st))
	return st
}

func open(t *testing.T, path string) *os.File {
	t.Helper()
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o644)
	must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func remount(v *testenv.Volume) {
	v.Unmount()
	v.Mount()
}

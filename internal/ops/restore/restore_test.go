package restore_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// fixture is a volume with the file "old", and a backup of its keyring.
type fixture struct {
	*testenv.Volume
	t               *testing.T
	keyring, backup string
}

func newFixture(t *testing.T) fixture {
	v := testenv.MountedVolume(t)
	f := fixture{v, t, filepath.Join(v.Store, "keyring.json"), filepath.Join(t.TempDir(), "backup")}
	f.write("old")
	testenv.Tdefs(t, "key", "backup", v.Store, f.backup)
	return f
}

func (f fixture) write(name string) {
	testenv.Must(f.t, os.WriteFile(f.Path(name), []byte(name), 0o600))
}

func (f fixture) key(args ...string) {
	f.t.Helper()
	testenv.Tdefs(f.t, append(append([]string{"key"}, args...), "--key-file", f.KeyFile, f.Store)...)
}

// restore checks the outcome, and that the keyring is then the backup or untouched.
func (f fixture) restore(code int, texts ...string) string {
	f.t.Helper()
	want, _ := os.ReadFile(f.keyring)
	r := testenv.TryTdefs(f.t, "key", "restore", "--key-file", f.KeyFile, f.backup, f.Store)
	for _, text := range append(texts, "") {
		if r.Code != code || !strings.Contains(r.Stderr, text) {
			f.t.Fatalf("exit code %d, want %d with %q\n%s", r.Code, code, text, r.Output())
		}
	}
	if code == 0 {
		want, _ = os.ReadFile(f.backup)
	}
	if got, _ := os.ReadFile(f.keyring); !bytes.Equal(got, want) {
		f.t.Fatalf("the wrong keyring is in place after: %s", r.Output())
	}
	return r.Stderr
}

func (f fixture) checkOldReads() {
	f.t.Helper()
	f.Mount()
	if got, err := os.ReadFile(f.Path("old")); string(got) != "old" {
		f.t.Errorf("read %q, %v", got, err)
	}
	f.Unmount()
}

func TestMissingOrDamagedKeyring(t *testing.T) {
	f := newFixture(t)
	testenv.Must(t, os.Remove(f.keyring))
	f.restore(0, "missing or damaged")
	f.Unmount()
	testenv.Must(t, os.Truncate(f.keyring, 1000))
	// Files that no keyring opens are no reason to refuse.
	testenv.Must(t, os.WriteFile(f.Backing("plain"), bytes.Repeat([]byte("plain"), 4000), 0o600))
	f.restore(0, "missing or damaged")
	f.checkOldReads()
}

func TestRevivedSlotWarns(t *testing.T) {
	f := newFixture(t)
	if warnings := f.restore(0); warnings != "" {
		t.Errorf("an up-to-date backup gave %s", warnings)
	}
	f.key("add", "--name", "later", "--new-key-file", testenv.NewKeyFile(t))
	f.key("remove", "--name", "default")
	f.restore(0, `revives slot "default"`, `slot "later" was added`)
	f.key("change", "--new-key-file", testenv.NewKeyFile(t))
	f.restore(0, `revives slot "default"`)
}

func TestGenerationInUseIsNotDropped(t *testing.T) {
	f := newFixture(t)
	f.key("rotate")
	f.restore(4, "using for new files")
	rotated, err := os.ReadFile(f.keyring)
	testenv.Must(t, err)
	testenv.Must(t, os.Remove(f.keyring))
	f.restore(4, "using for new files")
	testenv.Must(t, os.WriteFile(f.keyring, rotated, 0o600))

	testenv.Must(t, os.Mkdir(f.Path("dir"), 0o700))
	f.write("dir/new")
	f.restore(1, "in use by dir/new")
	testenv.Must(t, os.Truncate(f.Path("dir/new"), 0))
	f.Unmount()
	f.restore(1, "in use by dir/new")
	testenv.Must(t, os.WriteFile(f.keyring, rotated[:len(rotated)-9], 0o600))
	f.restore(1, "in use by dir/new")

	testenv.Must(t, os.WriteFile(f.keyring, rotated, 0o600))
	testenv.Must(t, os.Remove(f.Backing("dir/new")))
	f.restore(0, "which no file uses, is not in the backup")
	f.checkOldReads()
}

func TestWrongBackupOrSecret(t *testing.T) {
	f := newFixture(t)
	f.Unmount()
	other := testenv.NewVolume(t)
	f.KeyFile = other.KeyFile
	f.restore(3, "wrong secret")
	testenv.Must(t, os.Truncate(f.backup, 1000))
	f.restore(5, "damaged keyring "+f.backup)

	// Each of three things can show that a backup is another volume's.
	f.backup = filepath.Join(other.Store, "keyring.json")
	f.restore(1, "belongs to volume")
	id := filepath.Join(f.Store, "volume-id")
	testenv.Must(t, os.Remove(id))
	f.restore(1, "belongs to volume")
	testenv.Must(t, os.Truncate(f.keyring, 0))
	f.restore(1, "the store's files do not")
}

func (f fixture) kept() []string {
	paths, err := filepath.Glob(f.keyring + ".replaced-*")
	testenv.Must(f.t, err)
	return paths
}

func TestRestoreDestroysNoGeneration(t *testing.T) {
	f := newFixture(t)
	f.key("add", "--name", "later", "--new-key-file", testenv.NewKeyFile(t))
	if f.restore(0); len(f.kept()) > 0 {
		t.Errorf("no generation was dropped, yet %q was kept", f.kept())
	}
	f.key("rotate")
	f.write("new")
	f.Unmount()
	// As if a snapshot were the only one to have the file.
	snapshot := filepath.Join(f.Store, "snapshot")
	testenv.Must(t, os.Rename(f.Backing("new"), snapshot))
	warnings := f.restore(0)
	kept := f.kept()
	if len(kept) != 1 || !strings.Contains(warnings, kept[0]) {
		t.Fatalf("kept %q, and said: %s", kept, warnings)
	}
	testenv.Must(t, os.Rename(snapshot, f.Backing("new")))
	f.Mount("--read-only", "--keyring", kept[0])
	if got, err := os.ReadFile(f.Path("new")); string(got) != "new" {
		t.Errorf("read %q, %v", got, err)
	}
	f.Unmount()
	testenv.Must(t, os.Remove(f.Backing("new")))

	// Neither a prune nor a revocation reaches the copy, and both say so.
	for _, args := range [][]string{{"prune"}, {"change", "--new-key-file", testenv.NewKeyFile(t)}} {
		r := testenv.TryTdefs(t, append(append([]string{"key"}, args...), "--key-file", f.KeyFile, f.Store)...)
		if r.Code != 0 || !strings.Contains(r.Stderr, kept[0]) {
			t.Errorf("key %s exited with %d and said: %s", args[0], r.Code, r.Output())
		}
	}
}

// One wrong byte can be repaired, and the rest may hold the last copy of a generation.
func TestDamagedKeyringIsKept(t *testing.T) {
	f := newFixture(t)
	testenv.Must(t, os.Truncate(f.keyring, 1000))
	want, err := os.ReadFile(f.keyring)
	testenv.Must(t, err)
	f.restore(0, ".replaced-")
	if got, err := os.ReadFile(f.kept()[0]); !bytes.Equal(got, want) {
		t.Errorf("kept %d bytes, %v", len(got), err)
	}
}

func TestOversizedKeyringIsReplacedAndKept(t *testing.T) {
	f := newFixture(t)
	f.Unmount()
	const size = 1 << 40 // a hole, which must not be read
	testenv.Must(t, os.Truncate(f.keyring, size))
	testenv.Tdefs(t, "key", "restore", "--key-file", f.KeyFile, f.backup, f.Store)
	kept, err := filepath.Glob(f.keyring + ".replaced-*")
	if testenv.Must(t, err); len(kept) != 1 {
		t.Fatalf("kept %q", kept)
	}
	if info, err := os.Stat(kept[0]); err != nil || info.Size() != size {
		t.Errorf("the old file was not kept whole: %v", err)
	}
	f.checkOldReads()
}
